"""What a process does for the index in the background. All of it may be done twice, and all its progress is stored.

New commits are found in the store's listing, which is ordered by the writers' clocks, and at grid durability lags by a
flush. So there are three *passes*: a quick one that looks back seconds, a slower one for commits that were listed late,
and a daily one over everything.

A listing and a notice are each of one namespace. So that an idle process costs the same however many there are, each
job visits only so many in a second. Where that makes a quick pass slow, the few namespaces that changed or were
searched last are *watched*: they get a look every second, and before a search.
"""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial, reduce
from typing import NamedTuple

from gridctx import GridctxError, InvalidError, LockedError
from gridctx.counters import SharedCounters
from gridctx.names import DOCUMENTS, RESERVED, nested, split_reserved
from gridctx.recall.embedding import Embedding, RejectedError
from gridctx.recall.index import sources, state
from gridctx.recall.index.database import Scope
from gridctx.recall.index.sources import Key
from gridctx.recall.indexer import LEASE, Indexer, for_each, now
from gridctx.recall.progress import EDITION
from gridctx.recall.removals import Removals
from gridctx.runtime.cancellation import cancel_and_wait
from gridctx.values.times import MICROSECONDS

_REST = 1.0
_BETWEEN_RESTS = 20
"""The namespaces that a job visits."""
_WATCHED_FOR = 300 * MICROSECONDS
_FRESH_FOR = 2 * MICROSECONDS
_SEARCH_WAITS = 2.0
_LOCKS = RESERVED + "recall"
_PAGE = 32
_MOST_NAMED = 5

log = logging.getLogger("gridctx")


class _Pass(NamedTuple):
    every: float
    looks_back: float
    """From the start of the last one."""


_QUICK, _SLOW, _DAILY = _Pass(0, 5), _Pass(60, 300), _Pass(86400, math.inf)


class _Watch(NamedTuple):
    until: int
    looked_at: int | None


class BackgroundWork:
    def __init__(
        self,
        indexer: Indexer,
        removals: Removals,
        embedding: Embedding,
        counters: SharedCounters,
        name: str,
        follows: bool,
    ) -> None:
        self._indexer, self._removals, self._embedding, self._counters = indexer, removals, embedding, counters
        self._name, self._follows = name, follows
        self._tasks: list[asyncio.Task[None]] = []
        self._too_long: set[str] = set()
        self._has_many = False
        self._watched: dict[str, _Watch] = {}  # the latest last
        self._looks: dict[str, asyncio.Task[None]] = {}
        self._context = copy_context()  # or a look would keep its searcher's turn in memory

    def start(self) -> None:
        jobs: list[Callable[[], Awaitable[None]]] = [self._apply_removals, self._embed, self._review]
        if self._follows:
            jobs += [self._follow, self._look_at_watched]
        self._tasks = [asyncio.create_task(self._repeat(job)) for job in jobs]

    async def stop(self) -> None:
        await cancel_and_wait(self._tasks)
        await cancel_and_wait(self._looks.values())

    async def compare(self, within: str, *, adds: bool) -> None:
        """Look at all of a namespace and of those inside it, without a rest."""
        await _in_each(await self._to_compare(within, adds), partial(self._compare, adds=adds, since=None), rests=False)

    async def look_before_search(self, namespace: str) -> None:
        """A search goes on without it if it fails, or if there is much to index."""
        if self._has_many:
            looked_at = self._watch(namespace).looked_at
            if looked_at is None or abs(now() - looked_at) > _FRESH_FOR:
                await asyncio.wait([self._start_look(namespace)], timeout=_SEARCH_WAITS)

    async def embed_all(self, within: str, progress: Callable[[], object]) -> None:
        """It waits for no other process's turn. A text that the embedder rejects is reported once the rest are done."""
        rejected: dict[Key, RejectedError] = {}

        async def embed(key: Key) -> None:
            try:
                await self._embedding.embed(key)
                progress()
            except RejectedError as error:
                rejected[key] = error

        while True:
            waiting = await self._unembedded(within, 1 << 62, _PAGE + len(rejected))
            if not (keys := [key for key, _ in waiting if key not in rejected]):
                break
            await for_each(keys, embed)
        if causes := list(map(str, rejected.values())):
            if len(causes) > _MOST_NAMED:
                causes[_MOST_NAMED:] = ["and for more"]
            raise RejectedError("; ".join(causes))

    async def _repeat(self, job: Callable[[], Awaitable[None]]) -> None:
        is_failing = False
        while True:
            await _rest()
            try:
                await job()
                is_failing = False
            except Exception as error:
                self._counters.upkeep_failures.inc()
                if not is_failing:
                    cause = error if isinstance(error, GridctxError) else type(error).__name__
                    log.warning("The index's upkeep will try again: %s", cause, exc_info=cause is not error)
                is_failing = True

    async def _apply_removals(self) -> None:
        await self._indexer.database.tidy()

        async def apply(namespace: str) -> None:
            await self._removals.apply(namespace)
            await self._removals.refresh_due(Scope(namespace))

        namespaces = await self._removals.namespaces()
        self._note_count(len(namespaces))
        await _in_each(namespaces, apply)

    async def _embed(self) -> None:
        async def embed(item: tuple[Key, int]) -> None:
            key, seen = item
            take = partial(sources.take_lease, key=key, seen=seen, until=now() + LEASE)
            if await self._indexer.write(Scope(key.namespace), take):
                try:
                    await self._embedding.embed(key)
                except RejectedError as error:  # its turn comes again
                    self._counters.upkeep_failures.inc()
                    log.warning("Found by its words alone for now: %s", error)

        while waiting := await self._unembedded(self._root, now(), _PAGE):
            await for_each(waiting, embed)

    async def _follow(self) -> None:
        """A slow pass stands in for a quick one, so the two never run at once."""
        await self._pass(_SLOW if await self._is_due(_SLOW) else _QUICK)

    async def _review(self) -> None:
        if await self._is_due(_DAILY):
            await self._pass(_DAILY)

    async def _is_due(self, kind: _Pass) -> bool:
        before = await self._last_pass(kind)
        return before is None or abs(now() - before) >= kind.every * MICROSECONDS

    async def _pass(self, kind: _Pass) -> None:
        began, before = now(), await self._last_pass(kind)
        since = None if kind is _DAILY else _start_of_look(kind, before)

        async def visit(namespace: str) -> None:
            if await self._compare(namespace, adds=self._follows, since=since) and since and self._has_many:
                self._watch(namespace)

        lock = f"{self._name}:{kind.every:g}:{self._follows}"
        with suppress(LockedError):  # another process is at it
            async with self._indexer.store.namespace(_LOCKS).open(lock, lock=True, lock_wait=0):
                namespaces = await self._to_compare(self._root, self._follows)
                self._note_count(len(namespaces))
                await _in_each(namespaces, visit)
                for done in (_SLOW, _QUICK) if kind is _SLOW else (kind,):
                    note = partial(state.note_pass, name=self._name_of(done), began_at=began)
                    await self._indexer.write(Scope(self._root), note)

    async def _last_pass(self, kind: _Pass) -> int | None:
        return await self._indexer.read(Scope(), partial(state.last_pass, name=self._name_of(kind)))

    def _name_of(self, kind: _Pass) -> str:
        """A new edition has made no daily pass yet, so it makes one at once."""
        edition = f"/{EDITION}" if kind is _DAILY else ""
        return f"{kind.every:g}{edition} {'all' if self._follows else 'named'} {self._root}"

    async def _to_compare(self, within: str, adds: bool) -> list[str]:
        inside = nested(within, "")
        found = {each for each in await self._removals.namespaces() if each == within or each.startswith(inside)}
        for names in await self._indexer.view(within).namespaces():
            outer, inner = split_reserved(reduce(nested, names, within))
            if inner == [DOCUMENTS] or (adds and not inner):
                found.add(outer)
        return list(filter(self._has_room, found))

    async def _compare(self, namespace: str, *, adds: bool, since: int | None) -> bool:
        """Say whether anything had changed."""
        await self._removals.apply(namespace)
        has_changed = await self._removals.compare(namespace, adds=adds, since=since)
        if since is None:
            await for_each(await self._indexer.read(Scope(namespace), sources.outdated), self._indexer.refresh)
        return has_changed

    def _note_count(self, namespaces: int) -> None:
        if self._follows and namespaces > _BETWEEN_RESTS:
            self._has_many = True

    def _watch(self, namespace: str) -> _Watch:
        old = self._watched.pop(namespace, None)
        self._watched[namespace] = watch = _Watch(now() + _WATCHED_FOR, old.looked_at if old else None)
        if len(self._watched) > _BETWEEN_RESTS:
            del self._watched[next(iter(self._watched))]
        return watch

    async def _look_at_watched(self) -> None:
        self._watched = {namespace: watch for namespace, watch in self._watched.items() if watch.until > now()}
        if self._watched:
            await asyncio.wait(list(map(self._start_look, self._watched)), timeout=_SEARCH_WAITS)

    def _start_look(self, namespace: str) -> asyncio.Task[None]:
        if namespace not in self._looks:
            self._looks[namespace] = look = asyncio.create_task(self._look(namespace), context=self._context.copy())
            look.add_done_callback(lambda _: self._looks.pop(namespace))
        return self._looks[namespace]

    async def _look(self, namespace: str) -> None:
        began, watch, has_changed = now(), self._watched.get(namespace), False
        with suppress(GridctxError):  # the passes meet it too, and report it
            since = _start_of_look(_QUICK, (watch and watch.looked_at) or await self._last_pass(_QUICK))
            # A search of a namespace that has nothing must leave no trace, such as a subscription.
            if await self._removals.is_in_use(namespace) or [
                row async for row in self._indexer.view(namespace).list(limit=1)
            ]:
                has_changed = await self._compare(namespace, adds=True, since=since)
            if watch := self._watched.get(namespace):
                self._watched[namespace] = watch._replace(looked_at=began)
        if has_changed:
            self._watch(namespace)

    def _has_room(self, namespace: str) -> bool:
        try:
            self._indexer.view(namespace, "document")
        except InvalidError:
            if namespace not in self._too_long:
                self._too_long.add(namespace)
                log.error("The namespace %r is too long to be indexed", namespace)
            return False
        return True

    @property
    def _root(self) -> str:
        return reduce(nested, self._indexer.store.path, "")

    async def _unembedded(self, within: str, by: int, most: int) -> list[tuple[Key, int]]:
        if not self._embedding.model:
            return []
        find = partial(sources.unembedded, within=within, by=by, most=most)
        return await self._indexer.read(Scope(), find)


def _start_of_look(kind: _Pass, last_began_at: int | None) -> int:
    return min(last_began_at or now(), now()) - int(kind.looks_back * MICROSECONDS)


async def _rest() -> None:
    await asyncio.sleep(_REST)


async def _in_each(namespaces: list[str], work: Callable[[str], Awaitable[object]], *, rests: bool = True) -> None:
    """One tenant's trouble must not hold up another's. The order varies, so that restarts starve no namespace."""
    failure = None
    for visited, namespace in enumerate(random.sample(namespaces, len(namespaces))):
        if rests and visited and visited % _BETWEEN_RESTS == 0:
            await _rest()
        try:
            await work(namespace)
        except GridctxError as error:
            failure = error
    if failure:
        raise failure
