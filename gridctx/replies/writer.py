"""The life of a reply on the replica that began it.

Three tasks run until the first reason to end: one takes the chunks from `generate`, one writes the log, and one watches
the head. Then the log is closed, and only then is the last commit made, so the log never has more than is stored.
"""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import AsyncIterable, Callable
from contextlib import suppress

from gridctx.chain.keys import describe
from gridctx.errors import (
    ConflictError,
    GridctxError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    TooLargeError,
    UnavailableError,
)
from gridctx.replies.last_commit import ReplyTurn, store_text
from gridctx.replies.log_writer import LogWriter, LostReplyError
from gridctx.replies.logs import Log, Logs
from gridctx.replies.outcome import Outcome
from gridctx.replies.recovery import recover
from gridctx.runtime.cancellation import cancel_and_wait, has_failed
from gridctx.turns.replica import Replica

log = logging.getLogger("gridctx")

Source = Callable[[ReplyTurn], AsyncIterable[object]]

_LOOK_EVERY = 1.0
_POLL = 0.05  # where there are no signals
_AFTER_FAILURE = 0.25


class Writer:
    def __init__(self, replica: Replica, turn: ReplyTurn, entry: Log, *, saves_on_error: bool) -> None:
        self._replica, self._turn, self._key, self._saves_on_error = replica, turn, turn.key, saves_on_error
        self._logs = Logs(replica.tiers, turn.key)
        self._log = LogWriter(replica, self._logs, entry, self._look)
        self._log.locked_until = turn.head.lock.until if turn.head.lock else 0
        self.shown, self.generation = self._log.shown, entry.generation
        self._outcome = Outcome()
        self._has_begun = asyncio.Event()  # the first write of the log has been tried
        self._text: list[str] = []
        self._floor = entry.floor  # the last commit is after this version
        self._has_yielded = self._is_leaving = False

    # Its life

    async def start(self, source: Source) -> None:
        """`source` runs in a copy of the caller's context variables, as any task of the caller's would."""
        self._replica.replies[self._key, self._log.log.reply] = self
        self._replica.metrics.replies_under_way.inc()
        self._life = self._replica.tiers.background.spawn(self._live(source, contextvars.copy_context()))
        self._life.add_done_callback(lambda _: self._forget())
        await self._has_begun.wait()

    async def interrupt(self) -> None:
        """End the reply, because its replica is closing."""
        self._leave()
        await asyncio.wait([self._life])

    def _leave(self) -> None:
        self._is_leaving = True
        self._outcome.decide("interrupted")

    def _forget(self) -> None:
        self._has_begun.set()
        del self._replica.replies[self._key, self._log.log.reply]
        self._replica.metrics.replies_under_way.dec()
        self._replica.tiers.signals.announce(self._logs.signal(self._log.log.name))

    async def _live(self, source: Source, context: contextvars.Context) -> None:
        tiers = self._replica.tiers
        self._generating = tiers.loop.create_task(self._generate(source), context=context)
        self._generating.add_done_callback(has_failed)
        self._helpers = [tiers.background.spawn(self._watch()), tiers.background.spawn(self._write_log())]
        try:
            await self._run_to_the_end()
        except GridctxError as error:
            self._turn.lock.forget(None)  # it runs out, and then someone else stores the log
            log.error("The end of a reply on %s could not be stored: %s", describe(self._key), error)
        finally:
            for task in (self._generating, *self._helpers):
                task.cancel()
            self._turn.is_open = self._turn.takes_edits = False

    async def _run_to_the_end(self) -> None:
        try:
            await self._wait_for_outcome()
            await self._wind_up()
        except asyncio.CancelledError:
            if not self._replica.is_open:
                raise
            self._leave()  # `asyncio.run` is ending, and waits for this task
            await self._wind_up()

    async def _wait_for_outcome(self) -> None:
        longest = self._replica.settings.max_reply_seconds
        try:
            async with asyncio.timeout(longest):
                await self._outcome.decided.wait()
        except TimeoutError:
            self._fail(TooLargeError(f"a reply can take {longest:g} s (max_reply_seconds)"))

    def _fail(self, error: BaseException) -> None:
        """The text of an error that is not ours may quote the user, so only its place is logged."""
        cause = str(error) if isinstance(error, GridctxError) else "".join(traceback.format_tb(error.__traceback__))
        if not self._outcome.is_removed:
            log.error("A reply on %s failed with %s:\n%s", describe(self._key), type(error).__name__, cause.rstrip())
        self._outcome.decide("failed", keeps_edits=self._saves_on_error)

    # Its three tasks

    async def _generate(self, source: Source) -> None:
        try:
            chunks = aiter(source(self._turn))
            try:
                await self._take_all(chunks)
            finally:
                if close := getattr(chunks, "aclose", None):
                    await close()
            self._outcome.decide("finished")
        except Exception as error:
            self._fail(error)
        except asyncio.CancelledError as error:
            if (
                self._replica.is_open and not self._generating.cancelling()
            ):  # it has awaited something that was cancelled
                self._fail(error)
            raise
        finally:
            self._outcome.decide("interrupted")

    async def _take_all(self, chunks: AsyncIterable[object]) -> None:
        has_ended = self._outcome.decided.is_set
        async for chunk in chunks:
            if not (self._has_yielded or has_ended()):
                self._has_yielded = True
                await self._turn.save()  # an answer must not outlive its writer without what it answers
            if has_ended():
                return
            has_filled_page = self._log.add(chunk)
            self._replica.metrics.chunks.inc()
            if isinstance(chunk, str):
                self._text.append(chunk)
            if has_filled_page:
                await asyncio.sleep(0)  # in case `generate` never waits

    async def _save_question(self) -> None:
        """What `generate` has edited by its first wait must show after a reload, and outlast a model that fails."""
        if not (self._has_yielded or self._turn.is_edited_in_a_thread or self._outcome.decided.is_set()):
            with suppress(GridctxError):  # the next save meets it again
                await self._turn.save()

    async def _write_log(self) -> None:
        try:
            await asyncio.gather(self._save_question(), self._log.write())
            self._has_begun.set()
            await self._log.keep_writing()
        except LostReplyError:
            self._outcome.is_shut_out = True
            self._outcome.decide("interrupted")
        except GridctxError as error:
            self._fail(error)

    async def _watch(self) -> None:
        replica, trust = self._replica, self._replica.tiers.trust
        renewed_at, epoch = replica.time(), trust.record.epoch
        with suppress(LostReplyError), replica.tiers.signals.waiter(self._key) as waiter:
            while True:
                waiter.prepare()
                with suppress(GridctxError):  # the model goes on, and the last commit waits for the store
                    await self._look()
                if epoch != trust.record.epoch or replica.time() > renewed_at + self._logs.ttl / 3:
                    renewed_at, epoch = replica.time(), trust.record.epoch
                    self._log.renew()
                pause = waiter.pause(with_signals=_LOOK_EVERY, without=_POLL)
                await waiter.wait(min(pause, replica.settings.lock_lease / 3))

    async def _look(self) -> None:
        """End the reply if its head says so. Raise `LostReplyError` if nothing more may go into its log."""
        await self._replica.with_retries(self._key, self._obey_head)
        if not self._outcome.may_add_to_log:
            self._outcome.decide("interrupted")
            raise LostReplyError

    async def _obey_head(self) -> None:
        replica, turn, outcome = self._replica, self._turn, self._outcome
        stored = await replica.head(self._key, needs_fresh_trust=False, fetches=False)
        head = stored.head
        if head.has_ended(replica.runtime.now()) or not self._log.log.is_of(head):
            outcome.is_removed = True
        elif await replica.reader(self._key, stored).version_of(turn.turn_key.finishing_id, self._floor):
            outcome.is_shut_out = True
        elif not turn.lock.is_kept(head):
            outcome.decide("interrupted")
            outcome.keeps_edits = False
        elif head.lock is None:
            await turn.lock.renew()
        else:
            self._floor, self._log.locked_until = head.sealed, head.lock.until
            if head.lock.is_stopped:
                outcome.decide("stopped")

    # Its end

    async def _wind_up(self) -> None:
        await self._cancel_tasks()
        await self._close_log()
        self._has_begun.set()
        await self._store_through_outages()
        await self._turn.end()
        entry = self._log.log._replace(pages=len(self._log.pages))
        with suppress(UnavailableError, OutcomeUnknownError):
            await (self._logs.remove(entry) if self._outcome.is_removed else self._logs.note_end(entry))

    async def _cancel_tasks(self) -> None:
        self._generating.cancel()
        await asyncio.wait([self._generating], timeout=self._replica.settings.timeout / 4)
        self._turn.takes_edits = False
        await cancel_and_wait(self._helpers)

    async def _close_log(self) -> None:
        try:
            if self._outcome.may_add_to_log:
                await self._log.close()
        except LostReplyError:
            self._outcome.is_shut_out = True

    async def _store_through_outages(self) -> None:
        replica = self._replica
        deadline = replica.time() + replica.settings.max_reply_seconds
        while True:
            try:
                return await self._store()
            except NotFoundError:
                self._outcome.is_removed = True
                return self.shown.clear()
            except (UnavailableError, OutcomeUnknownError):
                if self._is_leaving or replica.time() > deadline:
                    raise
            await asyncio.sleep(_AFTER_FAILURE)

    async def _store(self) -> None:
        replica, turn, key, entry, outcome = self._replica, self._turn, self._key, self._log.log, self._outcome
        if outcome.is_removed:  # after a redaction, its end is still recorded
            self.shown.clear()
            return await store_text(replica, key, entry, "interrupted", "")
        if outcome.is_shut_out:
            return await replica.with_retries(key, lambda: recover(replica, key, entry.reply, turn.head))
        text = "".join(self._text)
        if outcome.keeps_edits:
            try:
                return await turn.conclude(entry, outcome.ending, text)
            except (ConflictError, InvalidError) as error:
                log.error("The edits of a reply on %s were not stored: %s", describe(key), error)
                outcome.ending, outcome.keeps_edits = "failed", False
        return await store_text(replica, key, entry, outcome.ending, text)
