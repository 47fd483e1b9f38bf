"""The life of a turn: its beginning, its saves in order and safe from cancellation, and its end.

A step begins only when `_last_step` is done, and `replica.saves` holds each until then, so that closing waits for it.
A step that ends the turn frees the lock, whatever it raises; but after `StaleError` the turn stays open, to run again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self, TypeVar

from gridctx.chain.commit import Commit
from gridctx.chain.keys import describe
from gridctx.errors import ConflictError, GridctxError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.runtime.cancellation import shielded
from gridctx.runtime.tracing import Span, start_span
from gridctx.settings import TurnOptions, read_options
from gridctx.turns.draft import Draft
from gridctx.turns.opening import Opening
from gridctx.turns.replica import Replica
from gridctx.turns.rules import StaleError
from gridctx.turns.working_copy import WorkingCopy
from gridctx.values.workspace import Workspace

T = TypeVar("T")

log = logging.getLogger("gridctx")


class _EndedError(InvalidError):
    pass


class Turn(WorkingCopy):
    """Its steps run one at a time, each in a task of its own, so that cancelling the caller never cuts one short.

    Only its last commit begins in the caller's task, since that is usually all there is to do. If the caller is
    cancelled, a task of its own goes on with it.
    """

    is_open = True
    _is_reported = False
    _span: Span | None = None
    _last_step: "asyncio.Future[Any] | None" = None

    @classmethod
    async def begin(
        cls,
        replica: Replica,
        key: str,
        owner: str | None,
        options: TurnOptions,
        *,
        reads: bool,
        minted: bool,
        reply: bytes = b"",
    ) -> Self:
        if replica.is_exiting:
            await replica.wait_for_exit()
        started = replica.time()
        trace = options.caller and options.caller.trace
        span = start_span("gridctx.turn", key, trace)
        opening = Opening(replica, key, owner, options, reply)
        try:
            opened = await opening.run(reads=reads, is_new=minted)
        except BaseException as error:
            if isinstance(error, ConflictError):
                replica.metrics.conflicts.inc()
            if opening.lock:
                replica.saves.spawn(opening.lock.release())
            if span:
                span.fail(error)
                span.end()
            raise
        turn = cls(replica, key, owner, options, opening.lock, opened, span.trace if span else trace)
        turn._span = span
        turn._time_spent, turn._time_waited = replica.time() - started, opening.waited
        return turn

    def is_on(self, replica: Replica, key: str) -> bool:
        return self._replica is replica and self.key == key

    async def save(self, *, diverge: bool = False, **options: Any) -> None:
        """Those `options` that are not None hold for this one save."""
        given = {name: value for name, value in options.items() if value is not None}
        await self._shielded(lambda: self._save(read_options(given, self._options), diverges=diverge))

    async def call_out(self) -> dict[str, str]:
        """Save, and return the headers for one call to another service."""
        return await self._shielded(self._call_out)

    async def refresh(self) -> None:
        await self._shielded(self._refresh)

    async def finish(
        self, draft: Draft | None = None, meta: dict[str, Any] | None = None, *, reruns: bool = False
    ) -> Commit | None:
        """Commit the workspace's changes, or else `draft`, and end the turn. Return what is stored.

        With `reruns`, any other writer's commit raises `StaleError` and leaves the turn open, to `restart`.
        """
        replica, last = self._replica, self._last_step
        is_idle = self.is_open and (last is None or last.done()) and not (self._unsettled or self._broken)
        commit = partial(self._commit, 0, draft, meta or {}, reruns)
        if not (is_idle and replica.is_open) or replica.is_exiting:
            return await self._shielded(commit, ends=True)
        self._last_step = step = replica.saves.enter()
        started = replica.time()
        try:
            return await self._run(commit, True, started)
        except asyncio.CancelledError:
            if self.is_open and replica.is_open:
                self._last_step = task = replica.saves.spawn(self._run(self._retry_unknown_save, True, started))
                task.add_done_callback(self._log_outcome)
            raise
        finally:
            replica.saves.leave(step)

    async def finish_early(self) -> None:
        """Commit as `finish` does and free the lock, but stay open for later edits."""

        async def work() -> None:
            started, self._stays_open_after_finish = self._replica.time(), True
            await self._commit(0, None, {}, reruns=False)
            await self._free_lock(waits=True)
            self._report(started)
            self._begin_anew()

        await self._shielded(work)

    async def restart(self) -> None:
        """Drop the changes, and start again from the present head."""
        self.workspace = Workspace(self.state.document, self.state.plan, self.state.layouts)
        self.forgets_history = False
        await self.refresh()

    async def abandon(self, error: BaseException, *, may_save: bool = True) -> None:
        """End the turn after an exception, keeping its changes only if its options say so."""

        async def work() -> None:
            if self._span:
                self._span.fail(error)
            if may_save and self._options.on_error == "save":
                await self._save()
            else:
                self._replica.metrics.discarded_turns.inc()

        try:
            await self._shielded(work, ends=True)
        except _EndedError:
            return
        except GridctxError as failure:
            if isinstance(error, Exception):
                raise
            self._log_unseen(failure)  # a cancellation has to go on as one

    async def _shielded(self, work: Callable[[], Awaitable[T]], *, ends: bool = False) -> T:
        if self._replica.is_exiting:
            await self._replica.wait_for_exit()
        if not self._replica.is_open:  # its event loop may be gone too
            return await self._after(None, work, ends)
        self._last_step = task = self._replica.saves.spawn(self._after(self._last_step, work, ends))
        return await self._watch(task)

    async def _watch(self, task: "asyncio.Task[T]") -> T:
        try:
            return await shielded(task)
        except asyncio.CancelledError:
            task.add_done_callback(self._log_outcome)
            raise

    async def _after(self, step: "asyncio.Future[Any] | None", work: Callable[[], Awaitable[T]], ends: bool) -> T:
        if step and not step.done():
            await asyncio.wait([step])
        if not self.is_open:
            raise _EndedError(f"this turn on {describe(self.key)} has ended; open another")
        if not self._replica.is_open:
            raise self._closed()
        return await self._run(work, ends, self._replica.time())

    async def _run(self, work: Callable[[], Awaitable[T]], ends: bool, started: float) -> T:
        tier_has_failed = False
        try:
            return await work()
        except (StaleError, asyncio.CancelledError):
            ends = False
            raise
        except GridctxError as error:
            tier_has_failed = isinstance(error, UnavailableError | OutcomeUnknownError)
            if isinstance(error, ConflictError):
                self._replica.metrics.conflicts.inc()
            if ends and self._span:
                self._span.fail(error)
            raise
        finally:
            if ends:
                self.is_open = self.takes_edits = False
                try:
                    await self._free_lock(
                        waits=not tier_has_failed
                    )  # or the caller has waited out one deadline already
                    if self.attachments and not (tier_has_failed or self._unsettled or self.last_tries.in_doubt):
                        await self.attachments.end()
                finally:
                    self._report(started)
            else:
                self._time_spent += self._replica.time() - started

    async def _free_lock(self, *, waits: bool) -> None:
        lock, self._lock = self._lock, None
        if lock and lock.forget(self._stored):
            freeing = self._replica.saves.spawn(lock.free(self._stored))
            if waits:
                await shielded(freeing)

    def _report(self, started: float) -> None:
        """Once: what follows `finish_early` is no part of the turn that its caller waited for."""
        if self._is_reported:
            return
        self._is_reported = True
        self._replica.metrics.turn.observe(self._time_spent + self._replica.time() - started)
        if self._span:
            self._span.end(version=self.head.version, segment=self._calls.name(self.turn_key.hash))
            self._span = None

    def _closed(self) -> UnavailableError:
        return UnavailableError(f"the store was closed, or its process forked, during a turn on {describe(self.key)}")

    def _log_outcome(self, task: "asyncio.Task[Any]") -> None:
        self._log_unseen(None if task.cancelled() else task.exception())

    def _log_unseen(self, error: BaseException | None) -> None:
        if error and not isinstance(error, StaleError | _EndedError):
            log.warning("A cancelled turn on %s was not saved: %s", describe(self.key), type(error).__name__)
