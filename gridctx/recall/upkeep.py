"""What a process does for the index in the background. All of it may be done twice, and all its progress is stored.

New commits are found in the store's listing, which is ordered by the writers' clocks, and at grid durability lags by a
flush. So there are three *passes*: a quick one that looks back seconds, a slower one for commits that were listed late,
and a daily one over everything.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import NamedTuple

from gridctx import GridctxError, InvalidError, LockedError
from gridctx.chain.keys import DOCUMENTS, RESERVED, nested, split_reserved
from gridctx.recall.embedding import Embedding, RejectedError
from gridctx.recall.index import sources, state
from gridctx.recall.index.database import Scope
from gridctx.recall.index.sources import Key
from gridctx.recall.mirror import LEASE, Mirror, each, now
from gridctx.recall.removals import Removals
from gridctx.runtime.metrics import Metrics
from gridctx.values.times import MICROSECONDS

_REST = 1.0
_LOCKS = RESERVED + "recall"
_PAGE = 32
_MOST_NAMED = 5

log = logging.getLogger("gridctx")


class _Pass(NamedTuple):
    every: float
    looks_back: float
    """From the start of the last one."""


_QUICK, _SLOW, _DAILY = _Pass(0, 5), _Pass(60, 300), _Pass(86400, math.inf)


class Upkeep:
    def __init__(
        self, mirror: Mirror, removals: Removals, embedding: Embedding, metrics: Metrics, name: str, follows: bool
    ) -> None:
        self._mirror, self._removals, self._embedding, self._metrics = mirror, removals, embedding, metrics
        self._name, self._follows = name, follows
        self._tasks: list[asyncio.Task[None]] = []
        self._too_long: set[str] = set()

    def start(self) -> None:
        passes = [partial(self._pass, kind) for kind in ((_QUICK, _SLOW, _DAILY) if self._follows else (_DAILY,))]
        chores: list[Callable[[], Awaitable[None]]] = [self._apply_removals, self._embed, *passes]
        self._tasks = [asyncio.create_task(self._repeat(chore)) for chore in chores]

    async def stop(self) -> None:
        while running := [task for task in self._tasks if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=0.1)  # and again, since a driver may swallow a cancellation

    async def compare(self, within: str, *, adds: bool, since: int | None = None) -> None:
        """Look at a namespace and those inside it."""
        found = dict.fromkeys(await self._namespaces(within))
        for names in await self._mirror.view(within).namespaces():
            outer, inner = split_reserved(reduce(nested, names, within))
            if inner == [DOCUMENTS] or (adds and not inner):
                found[outer] = None

        async def compare(namespace: str) -> None:
            await self._removals.apply(namespace)
            await self._removals.compare(namespace, adds=adds, since=since)

        await _in_each(filter(self._has_room, found), compare)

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
            await each(keys, embed)
        if causes := list(map(str, rejected.values())):
            raise RejectedError("; ".join(causes[:_MOST_NAMED] + ["and for more"] * (len(causes) > _MOST_NAMED)))

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        """It rests as long as it has worked, up to a point, so that many namespaces do not keep a process busy."""
        is_failing, rest = False, _REST
        while True:
            await asyncio.sleep(rest)
            began = time.monotonic()
            try:
                await chore()
                is_failing = False
            except Exception as error:
                self._metrics.upkeep_failures.inc()
                if not is_failing:
                    cause = error if isinstance(error, GridctxError) else type(error).__name__
                    log.warning("The index's upkeep will try again: %s", cause, exc_info=cause is not error)
                is_failing = True
            rest = min(max(_REST, time.monotonic() - began), 10 * _REST)

    async def _apply_removals(self) -> None:
        await self._mirror.database.tidy()

        async def apply(namespace: str) -> None:
            await self._removals.apply(namespace)
            await self._removals.attend_to_due(Scope(namespace))

        await _in_each(await self._removals.namespaces(), apply)

    async def _embed(self) -> None:
        async def embed(item: tuple[Key, int]) -> None:
            key, seen = item
            take = partial(sources.take_turn, key=key, seen=seen, until=now() + LEASE)
            if await self._mirror.write(Scope(key.namespace), take):
                try:
                    await self._embedding.embed(key)
                except RejectedError as error:  # its turn comes again
                    self._metrics.upkeep_failures.inc()
                    log.warning("Found by its words alone for now: %s", error)

        while waiting := await self._unembedded(self._root, now(), _PAGE):
            await each(waiting, embed)

    async def _pass(self, kind: _Pass) -> None:
        name, began = f"{kind.every:g} {'all' if self._follows else 'named'} {self._root}", now()
        before = await self._mirror.read(Scope(), partial(state.last_pass, name=name))
        if before is not None and abs(began - before) < kind.every * MICROSECONDS:
            return
        since = None if kind is _DAILY else min(before or began, began) - int(kind.looks_back * MICROSECONDS)
        lock = f"{self._name}:{kind.every:g}:{self._follows}"
        with suppress(LockedError):  # another process is at it
            async with self._mirror.store.namespace(_LOCKS).open(lock, lock=True, lock_wait=0):
                await self.compare(self._root, adds=self._follows, since=since)
                await self._mirror.write(Scope(self._root), partial(state.note_pass, name=name, began_at=began))

    def _has_room(self, namespace: str) -> bool:
        try:
            self._mirror.view(namespace, "document")
        except InvalidError:
            if namespace not in self._too_long:
                self._too_long.add(namespace)
                log.error("The namespace %r is too long to be indexed", namespace)
            return False
        return True

    @property
    def _root(self) -> str:
        return reduce(nested, self._mirror.store.path, "")

    async def _namespaces(self, within: str) -> list[str]:
        inside = nested(within, "")
        return [each for each in await self._removals.namespaces() if each == within or each.startswith(inside)]

    async def _unembedded(self, within: str, by: int, most: int) -> list[tuple[Key, int]]:
        if not self._embedding.model:
            return []
        find = partial(sources.unembedded, namespaces=await self._namespaces(within), by=by, most=most)
        return await self._mirror.read(Scope(), find)


async def _in_each(namespaces: Iterable[str], work: Callable[[str], Awaitable[None]]) -> None:
    """One tenant's trouble must not hold up another's."""
    failure = None
    for namespace in namespaces:
        try:
            await work(namespace)
        except GridctxError as error:
            failure = error
    if failure:
        raise failure
