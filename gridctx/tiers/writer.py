"""Changing a head in the grid. Edits to one context from one replica queue up and share a compare-and-set.

The task at the front of a context's line leads a *round*: it applies every waiting edit to one head and
writes the result. What an edit returns or raises may rest on an old head or on its neighbours in the round,
so it counts only once the round has been written, or has been found to need no write on a head just read.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gridctx.chain.commit import Commit
from gridctx.chain.head import Head
from gridctx.chain.state import State
from gridctx.errors import CorruptError, UnavailableError
from gridctx.runtime.queues import Lines
from gridctx.tiers.blocks import Blocks
from gridctx.tiers.loader import Loader, Seen
from gridctx.tiers.local import Local
from gridctx.tiers.reader import Reader
from gridctx.tiers.shared import Tiers

T = TypeVar("T")

_TRIES_AT_ONCE = 3


class Round:
    """`head` is the head so far. An edit sets it last, when it can no longer fail."""

    def __init__(self, key: str, head: Head, blocks: Blocks, local: Local) -> None:
        self.head = self.written = head
        self.newest_state: State | None = None
        self._key, self._local = key, local
        self._reader = Reader(blocks, key, head)
        self._added: list[Commit] = []

    def reader(self) -> Reader:
        return self._reader.at(self.head)

    def add(self, commit: Commit, head: Head) -> None:
        self._added.append(commit)
        self.head = head

    async def state(self, base: State) -> State:
        """Return the state at `head`. `base` is one that the caller happens to have."""
        state = self.newest_state
        if state is None:
            written = self.written
            if base.tip == written.tip and base.generation == written.generation:
                state = base
            else:
                state = await self._local.state(self._key, self._reader, base)
        if lacking := self._added[state.version - self.written.version :]:
            state = state.advance(lacking, self.head.tip)
        self.newest_state = state
        return state


@dataclass(slots=True)
class Sending:
    """What has become of an edit, however often it is submitted."""

    on_doubt: Callable[[], None] = lambda: None
    """Called when a compare-and-set with the edit ends without an answer."""
    is_unconfirmed: bool = False
    """It was sent, and no later look at the head has shown whether it was applied."""


@dataclass(slots=True, eq=False)
class _Job:
    edit: Callable[[Round], Awaitable[Any]]
    sending: Sending
    has_seen: int  # a version
    outcome: Any = None
    error: Exception | None = None
    seen: Seen | None = None  # set once the outcome counts


@dataclass(slots=True)
class _Queue:
    jobs: dict[_Job, None] = field(default_factory=dict)
    seen: Seen | None = None  # what the last round wrote


class Writer:
    def __init__(self, tiers: Tiers, loader: Loader, blocks: Blocks, local: Local) -> None:
        self._tiers, self._loader, self._blocks, self._local = tiers, loader, blocks, local
        self._lines = Lines(_Queue)
        self._alone: dict[str, list[asyncio.Future[Seen | None]]] = {}  # lone writes under way, and who waits for each

    def is_idle(self, key: str) -> bool:
        return key not in self._alone and key not in self._lines

    async def replace_alone(self, key: str, old: Seen, head: Head) -> Seen | None:
        """Make one compare-and-set outside any round, on a context that `is_idle`. Return None if it is refused."""
        tiers = self._tiers
        data = head.encode(tiers.runtime.nonce())
        written = None
        self._alone[key] = []
        try:
            if await tiers.grid.replace_if_same(key, old.data, data):
                written = tuple.__new__(Seen, (data, head, old.loaded))
            else:
                tiers.metrics.retries.inc()
            return written
        finally:
            for waiter in self._alone.pop(key):
                if not waiter.done():
                    waiter.set_result(written)

    async def change(self, key: str, change: Callable[[Head], Head], guess: Seen | None = None) -> Seen:
        """Apply a change that is harmless to repeat, and return the head after it."""

        async def edit(round_: Round) -> None:
            round_.head = change(round_.head)

        return (await self.submit(key, edit, guess, Sending()))[1]

    async def submit(
        self, key: str, edit: Callable[[Round], Awaitable[T]], guess: Seen | None, sending: Sending
    ) -> tuple[T, Seen]:
        """Run `edit` until its round stands, and return its outcome with the head that was written.

        `guess` is tried before the grid is read. The caller sets the deadline, and retries if a tier fails.
        """
        job = _Job(edit, sending, guess.head.version if guess else 0)
        with self._lines.join(key) as line:
            queue = line.value
            queue.jobs[job] = None
            try:
                async with line.lock:
                    if key in self._alone:
                        self._alone[key].append(waiter := self._tiers.loop.create_future())
                        queue.seen, guess = await waiter, None
                    tries = 0
                    while job.seen is None:
                        if tries >= _TRIES_AT_ONCE:
                            await self._tiers.runtime.back_off(tries - _TRIES_AT_ONCE, longest=0.05)
                        await self._lead_round(key, queue, queue.seen or guess)
                        guess, tries = None, tries + 1
            finally:
                queue.jobs.pop(job, None)
        if job.error:
            raise job.error
        return job.outcome, job.seen

    async def _lead_round(self, key: str, queue: _Queue, guess: Seen | None) -> None:
        jobs = list(queue.jobs)  # before the read, so that each job gets a head read after it arrived
        queue.seen = None
        if guess and any(job.has_seen > guess.head.version for job in jobs):
            guess = None
        seen = guess or await self._loader.read(key)
        round_ = Round(key, seen.head, self._blocks, self._local)
        changed = []
        for job in jobs:
            before = round_.head
            try:
                job.outcome, job.error = await job.edit(round_), None
            except Exception as error:
                job.error = error
            if round_.head is not before:
                changed.append(job)
        if any(job not in queue.jobs for job in changed):
            return  # its caller has been told that nothing was written
        if changed:
            written = Seen(round_.head.encode(self._tiers.runtime.nonce()), round_.head, seen.loaded)
            if not await self._replace(key, seen, written, [job.sending for job in changed]):
                self._tiers.metrics.retries.inc()
                return
            queue.seen = seen = written
            if round_.newest_state:
                self._local.put(key, round_.newest_state, written.head)
        elif guess:
            return
        for job in jobs:
            job.seen = seen
            job.sending.is_unconfirmed &= isinstance(job.error, UnavailableError | CorruptError)  # it could not look
            queue.jobs.pop(job, None)

    async def _replace(self, key: str, old: Seen, new: Seen, edits: list[Sending]) -> bool:
        newly_sent = [edit for edit in edits if not edit.is_unconfirmed]
        for edit in newly_sent:
            edit.is_unconfirmed = True  # and stays so after False, which a request that ran twice also answers
        try:
            return await self._tiers.grid.replace_if_same(key, old.data, new.data)
        except UnavailableError:
            for edit in newly_sent:
                edit.is_unconfirmed = False
            raise
        except BaseException:
            for edit in edits:
                edit.on_doubt()
            raise
