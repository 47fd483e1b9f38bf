"""The life of a connection to the index.

All its work runs on one event loop in a thread of its own. So ranking never stalls the application's loop, and any
loop or thread can call it, as a store's `delete` must.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial, reduce
from typing import TypeVar

from gridctx import GridctxError, Store, UnavailableError
from gridctx.counters import SharedCounters
from gridctx.names import nested
from gridctx.recall.background import BackgroundWork
from gridctx.recall.chunking import Chunker
from gridctx.recall.embedding import Embedding
from gridctx.recall.index import state
from gridctx.recall.index.database import Scope
from gridctx.recall.index.location import database_at
from gridctx.recall.indexer import Indexer
from gridctx.recall.models.embedder import estimate
from gridctx.recall.models.functions import Models, caller_loop
from gridctx.recall.removals import Removals
from gridctx.runtime.cancellation import has_failed, shielded
from gridctx.runtime.loop_thread import LoopThread

T = TypeVar("T")

log = logging.getLogger("gridctx")

_inherited: list[object] = []  # closing a parent's sockets would end them for the parent too


class Components:
    """What runs in one process."""

    def __init__(self, indexer: Indexer, models: Models, counters: SharedCounters, name: str, follows: bool) -> None:
        self.indexer, self.models = indexer, models
        self.removals, self.embedding = Removals(indexer, name), Embedding(indexer, models)
        self.background = BackgroundWork(indexer, self.removals, self.embedding, counters, name, follows)


class Connection:
    """It checks its arguments at once, and connects on first use."""

    def __init__(
        self,
        store: Store,
        index: str | None,
        models: Models,
        counters: SharedCounters,
        timeout: float,
        follows: bool,
        reembed: bool,
        only_removes: bool,
    ) -> None:
        self._store, self._models, self._counters, self._timeout = store, models, counters, timeout
        self._follows, self._reembed, self._only_removes = follows, reembed, only_removes
        self._make_database = database_at(index, timeout)
        self.thread = LoopThread(self)
        self._pid = os.getpid()
        self._start: asyncio.Task[Components] | None = None
        self._stop_listening: Callable[[], None] | None = store.on_removal(self._on_removal)

    async def call(self, work: Callable[[Components], Awaitable[T]]) -> T:
        """From any event loop."""
        self._refuse_if_closed()
        token = caller_loop.set(asyncio.get_running_loop())
        try:
            return await self.thread.call(partial(self._with_components, work))
        finally:
            caller_loop.reset(token)

    def run(self, call: Callable[[], Awaitable[T]]) -> T:
        """From any thread, which waits. The application's async functions then run on our own loop."""
        self._refuse_if_closed()
        return self.thread.run(call)

    def shut_down(self) -> None:
        stop, self._stop_listening = self._stop_listening, None
        if stop:
            stop()
            self.thread.close()

    async def prepare_to_exit(self) -> None:
        if components := await self._stop():
            self._start = asyncio.create_task(asyncio.sleep(0, components))

    async def close(self) -> None:
        if components := await self._stop():
            await components.indexer.database.close()

    async def _stop(self) -> Components | None:
        start, self._start = self._start, None
        if start is None or self._pid != os.getpid():
            _inherited.append(start)
            return None
        start.cancel()
        await asyncio.wait([start])
        if has_failed(start):
            return None
        await start.result().background.stop()
        return start.result()

    def _refuse_if_closed(self) -> None:
        if not self._stop_listening:
            raise UnavailableError("the index is closed")

    async def _with_components(self, work: Callable[[Components], Awaitable[T]]) -> T:
        self._refuse_if_closed()
        if self._pid != os.getpid():
            _inherited.append(self._start)
            self._pid, self._start = os.getpid(), None
        if (start := self._start) is None or (start.done() and has_failed(start)):
            context = Context()  # or the background would keep its first caller's turn in memory
            context.run(caller_loop.set, caller_loop.get())
            self._start = start = asyncio.create_task(self._connect(), context=context)
        return await work(await shielded(start))

    async def _connect(self) -> Components:
        await asyncio.to_thread(self._models.load)
        embedder, database = self._models.embedder, self._make_database()
        chunker = Chunker(embedder.count, embedder.max_tokens) if embedder else Chunker(estimate)
        indexer = Indexer(self._store, database, chunker, self._timeout, self._only_removes)
        try:
            await indexer.with_timeout(database.open(), self._timeout)
            name = await indexer.read(Scope(), state.name_of)
            components = Components(indexer, self._models, self._counters, name, self._follows)
            for namespace in (await components.removals.namespaces())[:1]:  # to refuse another store's index at once
                await components.removals.subscription(namespace)
            await components.embedding.open(may_replace=self._reembed)
        except BaseException:
            await database.close()
            raise
        self._reembed = False  # or a fork would undo a later change of model
        if not self._only_removes:
            components.background.start()
        return components

    async def _on_removal(self, path: tuple[str, ...]) -> None:
        """The removal has been done, and its notice is stored, so a failure here is only a delay."""

        async def apply(components: Components) -> None:
            if await components.removals.is_in_use(namespace := reduce(nested, path, "")):
                await components.removals.apply(namespace)

        if path[: len(self._store.path)] == self._store.path:
            try:
                await self.call(apply)
            except GridctxError as error:
                log.warning("The index still holds what was removed, but will not show it: %s", error)
