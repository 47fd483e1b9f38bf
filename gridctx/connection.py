"""From a store's addresses to a running replica. Drivers belong to one event loop, so each loop gets its own."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry

from gridctx.admin.fetching import Fetcher, OldStore
from gridctx.attachments.claims import Upkeep
from gridctx.backends.addresses import tiers
from gridctx.backends.encrypted import EncryptedArchive, EncryptedGrid
from gridctx.chain.keys import split_key
from gridctx.errors import GridctxError, InvalidError, UnavailableError
from gridctx.lifecycle.janitor import Janitor
from gridctx.lifecycle.remover import remove_ended
from gridctx.lifecycle.rewrite import forget_history
from gridctx.names import names_within, split_reserved
from gridctx.replies.recovery import recover
from gridctx.runtime.cancellation import shielded
from gridctx.runtime.clock import Runtime
from gridctx.runtime.loop_thread import LoopThread
from gridctx.runtime.metrics import metrics_for
from gridctx.runtime.process import watch_over
from gridctx.settings import default_options, read_settings
from gridctx.tiers.tiers import Tiers
from gridctx.turns.replica import Replica

log = logging.getLogger("gridctx")

_DEFAULT_FILE = "gridctx.db"


class _Running(NamedTuple):
    replica: Replica
    life: AsyncGenerator[None]


class Connection:
    """It checks its arguments at once, and connects on first use."""

    def __init__(
        self,
        grid: Any,
        archive: Any,
        registry: CollectorRegistry | None,
        keywords: Mapping[str, Any],
        runtime: Runtime | None = None,
        on_miss: Callable[..., Any] | None = None,
    ) -> None:
        self._old_store = None if on_miss is None else OldStore(on_miss)
        self.settings = read_settings(keywords)
        self.default_options = default_options(self.settings)
        self.runtime = runtime or Runtime()
        grid, archive = _addresses(grid, archive)
        self._make_tiers = tiers(grid, archive, timeout=self.settings.timeout)
        self._is_one_database = grid is None or grid == archive
        self._metrics = metrics_for(registry)
        self.thread = LoopThread(self)
        """For calls without `await`."""
        self.removal_listeners: list[Callable[[tuple[str, ...]], Awaitable[object]]] = []
        self._is_closed = False
        self._starts: dict[asyncio.AbstractEventLoop, asyncio.Task[Replica]] = {}
        self._running: dict[asyncio.AbstractEventLoop, _Running] = {}
        self._unflushed: list[Replica] = []  # they have ended with commits that the next one has to flush
        watch_over(self, handles_sigterm=self.settings.handle_sigterm)

    async def open(self) -> Replica:
        self._is_closed = False
        return await self._connected()

    async def replica(self) -> Replica:
        if self._is_closed:
            raise UnavailableError("the store is closed")
        if running := self._running.get(asyncio.get_running_loop()):
            return running.replica
        try:
            return await self._connected()
        except InvalidError as error:  # in the middle of a call, a wrong address is not the caller's fault
            raise UnavailableError(f"the store cannot connect: {error}") from None

    async def close(self) -> None:
        self._is_closed = True
        loop = asyncio.get_running_loop()
        if self.thread.runs_elsewhere:
            await asyncio.to_thread(self.thread.close)
        if start := self._starts.get(loop):
            start.cancel()
            await asyncio.wait([start])
        self._forget_closed_loops()
        if self._unflushed:
            with suppress(GridctxError):  # the loss of their flush has been logged
                await self._connected()
        if running := self._running.get(loop):
            await running.life.aclose()

    async def flush(self) -> None:
        """Another event loop may be blocked by this very call, so only our own thread's is flushed too."""
        await (await self.replica()).flush()
        if self.thread.runs_elsewhere:
            await asyncio.to_thread(self.thread.run, self.flush)

    async def prepare_to_exit(self) -> None:
        """Flush, and start no more work in the background. Calls go on working."""
        if running := self._running.get(asyncio.get_running_loop()):
            await running.replica.chores.cancel()
            await running.replica.interrupt_replies()
            await running.replica.flush()

    async def tell_listeners(self, namespaces: Iterable[str]) -> None:
        """Follow a removal in these namespaces."""
        for outer in dict.fromkeys(split_reserved(namespace)[0] for namespace in namespaces):
            for listener in self.removal_listeners.copy():
                await listener(tuple(names_within("", outer)))

    def running(self) -> list[tuple[asyncio.AbstractEventLoop, Replica]]:
        return [(loop, running.replica) for loop, running in list(self._running.items())]

    def disown(self) -> object:
        """In a forked child, leave the parent's replicas, turns and kept commits to the parent."""
        inherited = self._running, self._starts, self._unflushed
        for running in self._running.values():
            running.replica.is_open = False
        self._running, self._starts, self._unflushed = {}, {}, []
        return inherited

    async def _connected(self) -> Replica:
        loop = asyncio.get_running_loop()
        if running := self._running.get(loop):
            return running.replica
        start = self._starts.get(loop)
        if start is None:  # in a task, so that all first calls share one attempt and one deadline
            self._starts[loop] = start = loop.create_task(self._start(loop))
            start.add_done_callback(lambda _: self._starts.pop(loop, None))
        try:
            return await shielded(start)
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if start.cancelled() and caller and not caller.cancelling():
                raise UnavailableError("the store was closed while it connected") from None
            raise

    async def _start(self, loop: asyncio.AbstractEventLoop) -> Replica:
        watch_over(self, handles_sigterm=self.settings.handle_sigterm)  # a worker may have reset the handler
        grid, archive = self._make_tiers()
        if keys := self.settings.encryption_keys:
            grid, archive = EncryptedGrid(grid, keys), EncryptedArchive(archive, keys)
        replica = Replica(
            Tiers(grid, archive, self.settings, self._metrics, self.runtime, is_one_database=self._is_one_database)
        )
        replica.attachments = Upkeep(replica)
        replica.remove_ended = partial(remove_ended, replica)
        replica.recover_reply = partial(recover, replica)
        replica.forget_history = partial(self._forget_history, replica)
        replica.fetch = Fetcher(self._old_store, replica).fetch
        if self._old_store:
            replica.tiers.trust.note_move(self._old_store.move)
        await replica.open()
        Janitor(replica).start()
        self._forget_closed_loops()
        while self._unflushed:
            replica.flusher.backlog.take_over(self._unflushed.pop(0).flusher.backlog)
        self._running[loop] = running = _Running(replica, self._life(loop, replica))
        await anext(running.life)
        return replica

    async def _forget_history(self, replica: Replica, key: str) -> None:
        """The commit has landed, so a listener's failure must not look like that of the turn."""
        await forget_history(replica, key)
        try:
            await self.tell_listeners([split_key(key)[0]])
        except Exception as error:
            log.warning("A listener to removals raised %s", type(error).__name__)

    async def _life(self, loop: asyncio.AbstractEventLoop, replica: Replica) -> AsyncGenerator[None]:
        """A generator, because `asyncio.run` closes those as it ends: a store that nobody closes still flushes."""
        try:
            yield
        finally:
            if self._running.pop(loop, None):
                try:
                    await replica.close()
                finally:
                    self._retire(replica)

    def _forget_closed_loops(self) -> None:
        for loop in list(self._running):
            if loop.is_closed() and (running := self._running.pop(loop, None)):
                self._retire(running.replica)

    def _retire(self, replica: Replica) -> None:
        if replica.flusher.backlog.keys():
            self._unflushed.append(replica)


def _addresses(grid: Any, archive: Any) -> tuple[Any, Any]:
    is_in_memory = isinstance(archive, str) and archive.startswith("memory://")
    if grid is None and archive is None:
        grid, archive = os.environ.get("GRIDCTX_GRID") or None, os.environ.get("GRIDCTX_ARCHIVE") or None
    elif grid is None and os.environ.get("GRIDCTX_GRID") and not is_in_memory:
        log.warning(
            "GRIDCTX_GRID is not used, since `archive=` is given. While this store is open, all replicas of that "
            "archive work without their grid: give `grid=` too, or neither"
        )
    if archive is not None:
        return grid, archive
    if grid is None:
        path = os.path.abspath(_DEFAULT_FILE)
        log.warning("Neither GRIDCTX_GRID nor GRIDCTX_ARCHIVE is set, so contexts are stored in %s", path)
        return None, f"sqlite:///{path}"
    if isinstance(grid, str) and grid.startswith(("memory://", "sqlite://")):
        return None, grid
    raise InvalidError("a grid needs an archive: give `archive=` too, or set GRIDCTX_ARCHIVE beside GRIDCTX_GRID")
