"""A replica: all that a store runs on one event loop, wired together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from gridctx.chain.head import Head
from gridctx.chain.keys import describe, gone
from gridctx.chain.state import State
from gridctx.errors import CorruptError, GridctxError, OutcomeUnknownError, UnavailableError
from gridctx.flush.flush import Flush
from gridctx.flush.flusher import BacklogError, Flusher
from gridctx.lifecycle.janitor import Janitor
from gridctx.lifecycle.remover import Remover
from gridctx.lifecycle.rewrite import Rewrite
from gridctx.runtime.clock import Tasks
from gridctx.tiers.blocks import Blocks, MissingBlockError
from gridctx.tiers.loader import Loader, Seen
from gridctx.tiers.local import Local
from gridctx.tiers.reader import ARCHIVE, GRID, LOCAL, Reader
from gridctx.tiers.shared import Tiers
from gridctx.tiers.writer import Writer

T = TypeVar("T")
Fetch = Callable[[str, Head], Awaitable[bool]]

log = logging.getLogger("gridctx")


class FetchError(GridctxError):
    """A context could not be fetched from the old store. It is not tried again within the call."""


class Replica:
    def __init__(self, tiers: Tiers) -> None:
        self.tiers = tiers
        self.settings, self.metrics, self.runtime = tiers.settings, tiers.metrics, tiers.runtime
        self.time = tiers.time
        self.is_open = False
        self.is_dying = False
        self._death = asyncio.Event()  # it is never set: the process ends first
        self.saves = Tasks(tiers.loop)
        self.held_locks: dict[bytes, Callable[[], Awaitable[None]]] = {}  # by token, the way to release each
        self.local = Local(tiers.settings, tiers.time)
        self.loader = Loader(tiers)
        self.blocks = Blocks(tiers)
        self.writer = Writer(tiers, self.loader, self.blocks, self.local)
        self.flusher = Flusher(tiers, Flush(tiers, self.loader, self.blocks, self.local, self.writer))
        self.remover = Remover(tiers, self.blocks, self.local, self.writer, self.flusher)
        self.rewrite = partial(Rewrite, tiers, self.local, self.writer, self.flusher)
        self.janitor = Janitor(tiers, self.local, self.flusher, self.remover, self.rewrite)
        self.fetch: Fetch | None = None

    def fetch_with(self, fetch: Fetch) -> None:
        """Have `fetch` look in an old store for each context that has never been here."""
        self.fetch, self.remover.keeps_tombstones = fetch, True

    async def open(self) -> None:
        """Connect to both tiers within one deadline, or leave nothing behind."""
        tiers = self.tiers
        waiting_for = f"the grid at {tiers.grid.address}"
        try:
            with tiers.deadline():
                await tiers.grid.open()
                await self.patiently(None, self.janitor.sign_in)
                waiting_for = f"the archive at {tiers.archive.address}"
                await tiers.archive.open()
        except BaseException as error:
            await self._disconnect()
            if isinstance(error, TimeoutError):
                raise UnavailableError(f"{waiting_for} did not answer in {self.settings.timeout:g} s") from None
            raise
        self.is_open = True
        self.flusher.start()
        self.janitor.start()

    async def flush(self) -> None:
        await self.patiently(None, self.flusher.flush_all)

    async def close(self) -> None:
        """Finish the saves that are under way, free the locks, flush, and disconnect."""
        try:
            await self._leave()
        finally:
            self.is_open = False
            await self._disconnect()

    async def wind_down(self) -> None:
        """The process is about to end. Turns that come now wait for that, instead of failing."""
        self.is_dying = True
        await self._leave()

    async def await_death(self) -> None:
        """What a turn or a save does, if `is_dying`, instead of beginning."""
        await self._death.wait()

    async def _leave(self) -> None:
        await self.saves.wait()
        self.is_open = False
        await self.janitor.stop()
        await self.flusher.stop()
        try:
            await asyncio.gather(self.flush(), *(release() for release in list(self.held_locks.values())))
            await self.patiently(None, self.janitor.sign_out)
        except GridctxError as error:
            log.warning("Closed without a last flush; other replicas will flush what the grid holds: %s", error)

    async def patiently(self, key: str | None, attempt: Callable[[], Awaitable[T]], extra: float = 0) -> T:
        """Repeat `attempt` while tiers fail, until the deadline. It has to be harmless to repeat."""
        failure: GridctxError | None = None
        missed: MissingBlockError | None = None
        failures = 0
        try:
            with self.tiers.deadline(extra) as deadline:
                while True:
                    try:
                        if key and missed:
                            await self._catch_up_with_blocks(key, missed)
                            missed = None
                        return await attempt()
                    except MissingBlockError as error:
                        if missed or not key:
                            raise
                        missed = error
                    except (BacklogError, FetchError) as error:
                        raise UnavailableError(str(error)) from error.__cause__
                    except (UnavailableError, OutcomeUnknownError) as error:
                        if self.tiers.is_closed:
                            raise UnavailableError("the store is closed") from error
                        failure, missed = error, None
                        await self.runtime.back_off(failures)
                        failures += 1
        except TimeoutError:
            if not deadline.has_passed:
                raise
        except CorruptError as error:
            raise CorruptError(f"{describe(key)}: {error}" if key else str(error)) from None
        about = f"{describe(key)}: " if key else ""
        cause = failure or self.tiers.silence()
        raise UnavailableError(f"{about}gave up after {self.settings.timeout:g} s: {cause}") from failure

    def reader(self, key: str, seen: Seen) -> Reader:
        return Reader(self.blocks, key, seen.head, is_cold=seen.loaded)

    def passing_reader(self, key: str, head: Head, *, is_cold: bool) -> Reader:
        """Return a reader that leaves no copies in the grid, for a look at a context that is not in use."""
        return Reader(Blocks(self.tiers, caches=False), key, head, is_cold=is_cold)

    async def head(self, key: str, *, fetches: bool = True) -> Seen:
        """Read a head on a caller's behalf, which counts as a use of the context."""
        seen = await self.loader.read(key)
        if self.fetch and fetches and await self.fetch(key, seen.head):
            seen = await self.loader.read(key)
        local = self.local.get(key)
        if local and local.version > seen.head.version:
            seen = await self.loader.read(key)  # more likely overtaken by our own writer than rolled back
        self.flusher.note_use(key, seen.head)
        return seen

    async def state(self, key: str, seen: Seen, fallback: State | None = None) -> State:
        if not fallback and (found := self.local.state_at_once(key, seen.head)):
            state, was_local = found
            depth = ARCHIVE if seen.loaded else LOCAL if was_local else GRID
        else:
            reader = self.reader(key, seen)
            state, depth = await self.local.state(key, reader, fallback), reader.depth
        if state.version:
            self.metrics.reads[depth].inc()
        return state

    async def is_archived(self, key: str, head: Head, version: int, tip: bytes) -> bool:
        """Flush, and say whether the archive has this commit of this head at this place."""
        if version <= head.sealed:
            return True
        archived = (await self.flusher.flush(key)).archived
        reader = Reader(self.blocks, key, archived)
        return archived.generation == head.generation and await reader.tip_at(version) == tip

    async def bring_grid_to(self, key: str, generation: int) -> None:
        """Mend a grid that has gone back to before a delete which a turn has seen."""
        if (await self.flusher.flush(key)).archived.generation < generation:
            raise gone(key) from None  # its tombstone has been purged

    async def _catch_up_with_blocks(self, key: str, missed: MissingBlockError) -> None:
        """Bring the grid's list of blocks up to date, and raise if the block that was missed is still on it."""
        flushed = await self.flusher.flush(key)
        archived, head = flushed.archived, flushed.seen.head if flushed.seen else flushed.archived
        # A grid that has sealed as much as the archive must have its list, and no flush will change that.
        is_up_to_date = (head.generation, head.sealed) == (archived.generation, archived.sealed)
        named = archived.piece_names() | (head._replace(commits=()).piece_names() if is_up_to_date else set())
        if missed.piece in named:
            raise missed

    async def _disconnect(self) -> None:
        await self.janitor.stop()
        await self.flusher.stop()
        await self.saves.cancel()
        await self.tiers.close()
