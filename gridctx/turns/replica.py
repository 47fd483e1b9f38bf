"""A replica: all that a store runs on one event loop, wired together."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from gridctx.backends.objects import Objects
from gridctx.chain.head import Head
from gridctx.chain.keys import describe, gone
from gridctx.chain.state import State
from gridctx.errors import CorruptError, GridctxError, OutcomeUnknownError, UnavailableError
from gridctx.flush.backlog import BacklogError
from gridctx.flush.flusher import Flusher
from gridctx.runtime.pacing import Pacer
from gridctx.runtime.tasks import Tasks
from gridctx.tiers.blocks import Blocks, MissingBlockError
from gridctx.tiers.heads import Heads, StoredHead
from gridctx.tiers.local import LocalTier
from gridctx.tiers.reader import ARCHIVE, GRID, LOCAL, Reader
from gridctx.tiers.tiers import Tiers
from gridctx.turns.write_queue import WriteQueue

T = TypeVar("T")

log = logging.getLogger("gridctx")

_LONGEST_GOODBYE = 2.0
_MOST_MISSES = 2  # of one block, each followed by a flush; a grid fault can undo one flush


class FetchError(GridctxError):
    """A context could not be fetched from the old store. It is not tried again within the call."""


class ReplyWriter(Protocol):
    shown: dict[int, bytes]
    generation: int

    async def interrupt(self) -> None: ...


class AttachmentUpkeep(Protocol):
    async def before_tombstone(self, key: str, marked: Head) -> None: ...

    async def after_damage(self, key: str, owner: str | None) -> None: ...

    async def clear_up(self, key: str, head: Head) -> None: ...

    async def settle_overdue(self, key: str, head: Head) -> None: ...


class Replica:
    recover_reply: Callable[[str, bytes, Head], Awaitable[None]]
    """Ends a live reply whose lock has run out, before a turn takes the lock. Whoever starts the replica sets it."""
    remove_ended: Callable[[str], Awaitable[None]]
    """Deletes a context that has expired, before a turn begins it anew. Whoever starts the replica sets it."""
    forget_history: Callable[[str], Awaitable[None]]
    """Trims a context as a commit has asked. It is set likewise."""
    fetch: Callable[[str, Head], Awaitable[bool]]
    """During a move, looks in the old store for a context that has never been here, and says whether it did."""
    attachments: AttachmentUpkeep

    def __init__(self, tiers: Tiers) -> None:
        self.tiers = tiers
        self.settings, self.metrics, self.runtime = tiers.settings, tiers.metrics, tiers.runtime
        self.time = tiers.time
        self.is_durable = tiers.settings.durability == "archive"
        self.is_open = False
        self.is_exiting = False
        self._exit = asyncio.Event()  # it is never set: the process ends first
        self._pacer = Pacer(tiers.loop)
        self.saves = Tasks(tiers.loop)
        self.chores = Tasks(tiers.loop)
        """The janitor's."""
        self.held_locks: dict[tuple[str, bytes], Callable[[], Awaitable[None]]] = {}
        """The way to release each, by the context's key and the token."""
        self.replies: dict[tuple[str, bytes], ReplyWriter] = {}  # by the context's key and the reply's id
        self.takes_replies = True
        self.followers = Counter[tuple[str, bytes]]()
        url = tiers.settings.attachments_url
        self.objects = Objects(url, tiers.settings.timeout) if url else None
        """Where new attachments go, if not to the archive."""
        self.local = LocalTier(tiers.settings, tiers.time)
        self.heads = Heads(tiers)
        self.blocks = Blocks(tiers, self.heads)
        self.flusher = Flusher(tiers, self.heads, self.blocks, self.local)
        self.writes = WriteQueue(tiers, self.heads, self.blocks, self.local, self.flusher)

    async def open(self) -> None:
        """Connect within one deadline, or leave nothing behind."""
        tiers = self.tiers
        try:
            async with tiers.deadline():
                await tiers.open()
        except BaseException as error:
            await self._disconnect()
            if isinstance(error, TimeoutError):
                text = f"the archive at {tiers.archive.address} did not answer in {self.settings.timeout:g} s"
                raise UnavailableError(text) from None
            raise
        self.is_open = True
        self.flusher.start()

    async def flush(self) -> None:
        await self.with_retries(None, self.flusher.flush_all)

    async def close(self) -> None:
        """Finish the saves that are under way, free the locks, flush, and disconnect."""
        try:
            await self._leave()
        finally:
            self.is_open = False
            await self._disconnect()

    async def prepare_to_exit(self) -> None:
        """The process is about to end. Turns that come now wait for that, instead of failing."""
        await self.interrupt_replies()
        self.is_exiting = True
        await self._leave()

    async def interrupt_replies(self) -> None:
        """Store the live replies as far as they have come, and begin no more."""
        self.takes_replies = False
        while self.replies and not self.is_exiting:
            await asyncio.gather(*(writer.interrupt() for writer in list(self.replies.values())))

    async def wait_for_exit(self) -> None:
        """What a turn or a save does, if `is_exiting`, instead of beginning."""
        await self._exit.wait()

    async def with_retries(self, key: str | None, attempt: Callable[[], Awaitable[T]], extra: float = 0) -> T:
        """Repeat `attempt` while tiers fail, until the deadline. It has to be harmless to repeat."""
        if not self._pacer.admits():
            await self._pacer.wait()
        failure: GridctxError | None = None
        missed: MissingBlockError | None = None
        misses: list[str] = []
        failures = 0
        try:
            async with self.tiers.deadline(extra) as deadline:
                while True:
                    try:
                        if key and missed:
                            await self._catch_up_with_blocks(key, missed)
                            missed = None
                        return await attempt()
                    except MissingBlockError as error:
                        if missed or not key or misses.count(error.piece) == _MOST_MISSES:
                            raise
                        missed = error
                        misses.append(error.piece)
                    except (BacklogError, FetchError) as error:
                        raise UnavailableError(str(error)) from error.__cause__
                    except (UnavailableError, OutcomeUnknownError) as error:
                        if self.tiers.is_closed:
                            raise UnavailableError("the store is closed") from error
                        failure, missed, misses = error, None, []
                        await self.runtime.back_off(failures)
                        failures += 1
        except TimeoutError:
            if not deadline.expired():
                raise
        except CorruptError as error:
            raise CorruptError(f"{describe(key)}: {error}" if key else str(error)) from None
        self.metrics.timeouts.inc()
        about = f"{describe(key)}: " if key else ""
        cause = failure or f"the archive at {self.tiers.archive.address} is slow or silent"
        raise UnavailableError(f"{about}gave up after {self.settings.timeout:g} s: {cause}") from failure

    def reader(self, key: str, stored: StoredHead) -> Reader:
        return Reader(self.blocks, key, stored.head, is_cold=stored.is_cold)

    def passing_reader(self, key: str, head: Head, *, is_cold: bool) -> Reader:
        """Return a reader that leaves no copies in the grid, for a look at a context that is not in use."""
        return Reader(Blocks(self.tiers, self.heads, caches=False), key, head, is_cold=is_cold)

    async def head(self, key: str, *, needs_fresh_trust: bool = True, fetches: bool = True) -> StoredHead:
        """Read a head on a caller's behalf."""
        stored = await self.flusher.read(key, needs_fresh_trust=needs_fresh_trust)
        if fetches and self.tiers.trust.move and await self.fetch(key, stored.head):
            stored = await self.flusher.read(key, needs_fresh_trust=needs_fresh_trust)
        return stored

    async def state(self, key: str, stored: StoredHead, fallback: State | None = None) -> State:
        if not fallback and (found := self.local.state_at_once(key, stored.head)):
            state, was_local = found
            depth = LOCAL if was_local else ARCHIVE if stored.is_cold else GRID
        else:
            reader = self.reader(key, stored)
            state, depth = await self.local.state(key, reader, fallback), reader.depth
        if state.version:
            self.metrics.reads[depth].inc()
        return state

    async def bring_grid_to(self, key: str, generation: int) -> None:
        """Mend a head that is from before a delete which a turn has seen."""
        if (await self.flusher.flush(key)).archived.head.generation < generation:
            raise gone(key) from None  # its tombstone has been purged

    async def _leave(self) -> None:
        await self.interrupt_replies()
        await self.saves.wait()
        self.is_open = False
        await self.chores.cancel()
        await self.flusher.stop()
        try:
            await asyncio.gather(self.flush(), *(release() for release in list(self.held_locks.values())))
        except GridctxError as error:
            log.warning("Closed without a last flush; other replicas will flush what the grid holds: %s", error)
            return
        with suppress(GridctxError, TimeoutError):  # then it lapses
            async with asyncio.timeout(min(self.settings.timeout, _LONGEST_GOODBYE)):
                await self.tiers.signals.send_pending()
                await self.tiers.trust.leave()

    async def _catch_up_with_blocks(self, key: str, missed: MissingBlockError) -> None:
        """Bring the grid's head up to date, and raise if the block that was missed is still named."""
        if missed.piece in (await self.flusher.flush(key)).archived.head.piece_names():
            raise missed
        if self.tiers.grid.has_just_failed:  # a flush goes on without a grid that takes no writes
            raise UnavailableError(f"the grid at {self.tiers.grid.address} is failing")

    async def _disconnect(self) -> None:
        await self.chores.cancel()
        await self.flusher.stop()
        await self.saves.cancel()
        await self.flusher.sealer.tasks.cancel()
        await self.tiers.close()
