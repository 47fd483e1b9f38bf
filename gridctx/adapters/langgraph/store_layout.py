"""Where the items of LangGraph's store lie: a context per namespace, and a directory per prefix.

A directory has the digests of the namespaces below its prefix. `store.list()` could not stand in for it, since that
takes no prefix. A namespace enters its directories before its context is created, so a search finds every put that has
been acknowledged. Entries are never removed, because a put may be between those two steps. Directories outlive the
`erase` of a user, so they hold no labels.

It is written once for both kinds of store: on a sync one, nothing here suspends.
"""

import asyncio
import hashlib
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from gridctx import Context, GridctxError, InvalidError, NotFoundError, Options, Store, SyncContext, SyncStore
from gridctx.adapters.langgraph import store_texts
from gridctx.runtime.blocking import settled

ID_PREFIX = "langgraph-store:"
"""Begins the id of each of these contexts, to set them apart from threads in the same view."""

_FORMAT = "langgraph-store/1"
_DIRECTORIES = "gridctx.directories"  # a namespace that no erase by age reaches
_AT_ONCE = 32

log = logging.getLogger("gridctx")

Namespace = tuple[str, ...]
AnyContext = Context | SyncContext


class Record(NamedTuple):
    """An item. It is stored as a list, which merges as one value: two puts of one key must not be mixed.

    Times are microseconds since 1970. A put compares every record, and that is several times slower with datetimes.
    """

    value: dict[str, Any]
    created_at: int
    updated_at: int
    ttl: float | None
    """In minutes."""
    expires_at: int | None


class Put(NamedTuple):
    value: dict[str, Any] | None
    ttl: float | None
    texts: Sequence[str] = ()


class Found(NamedTuple):
    namespace: Namespace
    key: str
    record: Record
    label: str
    """What the index knows it by, if it has texts."""
    score: float | None = None


class Layout:
    def __init__(
        self, store: Store | SyncStore, owner: Callable[[Namespace], str | None] | None, options: Options
    ) -> None:
        self._store, self._owner, self._options = store, owner, options
        self._directories = store.namespace(_DIRECTORIES)

    async def read(self, namespace: Namespace) -> dict[str, Record]:
        ctx = await settled(self._store.get(self.id_of(namespace)))
        return _live_records(ctx) if ctx else {}

    async def items_in(self, id: str) -> list[Found]:
        return _items(await settled(self._store.get(id)))

    async def read_under(self, prefix: Namespace) -> AsyncIterator[list[Found]]:
        """Yield the items of each namespace that begins with `prefix` and has items."""
        own = self.digest(prefix)
        directory = await settled(self._directories.get(_directory_id(own)))
        below = directory.messages if directory else []
        if not all(isinstance(digest, str) for digest in below):
            raise InvalidError(f"context {_directory_id(own)!r} is not a directory in the format {_FORMAT}")
        ids = [_items_id(digest) for digest in dict.fromkeys([own, *below])]
        for start in range(0, len(ids), _AT_ONCE):
            for ctx in await self._get_many(ids[start : start + _AT_ONCE]):
                if items := _items(ctx):
                    yield items

    def id_of(self, namespace: Namespace) -> str:
        return _items_id(self.digest(namespace))

    def view_for(self, namespace: Namespace) -> Store | SyncStore:
        owner = self._owner(namespace) if self._owner else None
        return self._store if owner is None else self._store.as_owner(owner)

    async def write(self, view: Store | SyncStore, namespace: Namespace, puts: Mapping[str, Put]) -> None:
        """Store the puts in one commit. Of two that overlap on one key, the later commit stands."""
        prefixes = [self.digest(namespace[:depth]) for depth in range(len(namespace) + 1)]
        digest = prefixes[-1]
        async with _turn(view, _items_id(digest), self._options | {"on_conflict": "overwrite"}) as ctx:
            if not ctx.version:
                if all(put.value is None for put in puts.values()):
                    return
                await self._enter_in_directories(prefixes[:-1], digest)
                ctx.state.update({"gridctx.format": _FORMAT, "namespace": list(namespace)})
            live, now = _live_records(ctx), _now()
            store_texts.withdraw(ctx.state, puts)
            is_untidy = ctx.slots.keys() - live.keys() - puts.keys() or store_texts.leftovers(ctx.state, _times(live))
            for key, (value, ttl, texts) in puts.items():
                if value is None:
                    ctx.slots.pop(key, None)
                else:
                    created_at = live[key].created_at if key in live else now
                    ctx.slots[key] = list(Record(value, created_at, now, ttl, _expiry(now, ttl)))
                    store_texts.declare(ctx.state, key, texts, prefixes, now, _expiry(now, ttl))
        if is_untidy:  # not in the turn above, whose removal would win over a new put of an expired key
            try:
                await self.renew(namespace, ())
            except GridctxError as error:  # the puts are stored, and the next ones will try again
                log.warning("Expired items stay in context %r for now: %s", _items_id(digest), type(error).__name__)

    async def renew(self, namespace: Namespace, keys: Collection[str]) -> bool:
        """Start the lifetimes of some items again, and remove those that have expired. Say whether any texts went."""

        def renew(ctx: AnyContext) -> bool:
            live, now = _live_records(ctx), _now()
            for key in ctx.slots.keys() - live.keys():
                del ctx.slots[key]
            ends = {key: _expiry(now, live[key].ttl) for key in live.keys() & keys}
            ctx.slots.update({key: list(live[key]._replace(expires_at=end)) for key, end in ends.items()})
            store_texts.extend(ctx.state, ends)
            return store_texts.tidy(ctx.state, _times(live))

        with suppress(NotFoundError):
            return await settled(self._store.update(self.id_of(namespace), renew, **self._options | {"create": False}))
        return False

    async def _enter_in_directories(self, prefixes: list[str], digest: str) -> None:
        for id in map(_directory_id, prefixes):
            # An entry that the grid lost would hide the namespace for good, since only its first put makes one.
            await settled(self._directories.append(id, digest, durability="archive", ttl=math.inf))

    def digest(self, labels: Namespace) -> str:
        """Owners share a view's ids, so the owner of the view is part of the name."""
        return hashlib.sha256(json.dumps([self._store.owner, *labels]).encode()).hexdigest()[:32]

    async def _get_many(self, ids: list[str]) -> list[Context | None] | list[SyncContext | None]:
        if isinstance(self._store, Store):
            return await asyncio.gather(*map(self._store.get, ids))
        return list(map(self._store.get, ids))


@asynccontextmanager
async def _turn(store: Store | SyncStore, id: str | None, options: Options) -> AsyncIterator[AnyContext]:
    if isinstance(store, Store):
        async with store.open(id, **options) as ctx:
            yield ctx
    else:
        with store.open(id, **options) as plain:
            yield plain


def _items_id(digest: str) -> str:
    return f"{ID_PREFIX}items:{digest}"


def _directory_id(digest: str) -> str:
    return f"{ID_PREFIX}directory:{digest}"


def _live_records(ctx: AnyContext) -> dict[str, Record]:
    if ctx.state.get("gridctx.format") != _FORMAT:
        raise InvalidError(f"context {ctx.id!r} does not hold items in the format {_FORMAT}")
    now = _now()
    records = zip(ctx.slots, map(Record._make, ctx.slots.values()), strict=True)
    return {key: record for key, record in records if record.expires_at is None or record.expires_at > now}


def _items(ctx: AnyContext | None) -> list[Found]:
    if not ctx:
        return []
    records = _live_records(ctx)
    namespace, labels = tuple(ctx.state["namespace"]), store_texts.labels(ctx.state, _times(records))
    return [Found(namespace, key, record, labels.get(key, "")) for key, record in records.items()]


def _times(records: Mapping[str, Record]) -> dict[str, int]:
    return {key: record.updated_at for key, record in records.items()}


def _expiry(now: int, minutes: float | None) -> int | None:
    return None if minutes is None else now + round(minutes * 60e6)


def _now() -> int:
    return time.time_ns() // 1000
