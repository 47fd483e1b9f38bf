"""Where the items of LangGraph's store lie: a context per namespace, and a directory per prefix.

A directory has the digests of the namespaces below its prefix. `store.list()` could not stand in for it, since that
takes no prefix. A namespace enters its directories before its context is created, so a search finds every put that has
been acknowledged. Entries are never removed, because a put may be between those two steps. Directories outlive the
`erase` of a user, so they hold no labels.

An item that is deleted, or has expired, takes its context's history with it. Whoever reads or writes a namespace
removes its expired items. If all its items expire, the context is given the lifetime of the last, so that it goes even
if nobody comes. A put cannot know what it will be merged with, so it ends that lifetime, and a second commit, on
condition of the tip, gives it anew.

It is written once for both kinds of store: on a sync one, nothing here suspends.
"""

import asyncio
import hashlib
import json
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from gridctx import (
    ConflictError,
    Context,
    GridctxError,
    InvalidError,
    Kind,
    NotFoundError,
    Options,
    Store,
    SyncContext,
    SyncStore,
)
from gridctx.adapters._arguments import ttl_in_seconds
from gridctx.adapters._formats import MARK, check_format
from gridctx.adapters._stores import listing, turn, view_of
from gridctx.adapters.langgraph import store_texts
from gridctx.runtime.blocking import settled

ID_PREFIX = "langgraph-store:"
"""Begins the id of each of these contexts, to set them apart from threads in the same view."""

_FORMAT = "langgraph-store/1"
_TTL = "gridctx.ttl"  # in the state of a namespace that the adapter's `ttl` applies to
_OWN_STATE = MARK, "namespace", _TTL, store_texts.DECLARED
_ITEMS = Kind(_FORMAT, guarded=(("slots",), *(("state", name) for name in _OWN_STATE)), is_conversation=False)
_DIRECTORY = Kind(_FORMAT, guarded=(("messages",),), is_conversation=False)
_DIRECTORIES = "gridctx.directories"
_AT_ONCE = 32
_TRIES = 100  # of which each is lost only to another writer's commit
_LONGEST_PAUSE = 1
_LEEWAY = 60  # seconds by which a context may outlive its last item

log = logging.getLogger("gridctx")

T = TypeVar("T")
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


class FoundItem(NamedTuple):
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
        self._store, self._owner, self._options = store, owner, options | {"kind": _ITEMS}
        self._ttl = ttl_in_seconds(options)
        self._directories = store.namespace(_DIRECTORIES)
        self.on_texts_removed: Callable[[str], Awaitable[None]] | None = None
        """It gets the id of a context that has lost the texts of expired items."""

    async def read(self, namespace: Namespace) -> dict[str, Record]:
        ctx = await settled(self._store.get(self.id_of(namespace)))
        return await self._records(ctx) if ctx else {}

    async def items_in(self, id: str) -> list[FoundItem]:
        return await self._items(await settled(self._store.get(id)))

    async def read_under(self, prefix: Namespace) -> AsyncIterator[list[FoundItem]]:
        """Yield the items of each namespace that begins with `prefix` and has items."""
        own = self.digest(prefix)
        directory = await settled(self._directories.get(_directory_id(own)))
        below = directory.messages if directory else []
        if not all(isinstance(digest, str) for digest in below):
            raise InvalidError(f"context {_directory_id(own)!r} is not a directory in the format {_FORMAT}")
        ids = [_items_id(digest) for digest in dict.fromkeys([own, *below])]
        for start in range(0, len(ids), _AT_ONCE):
            for ctx in await self._get_many(ids[start : start + _AT_ONCE]):
                if items := await self._items(ctx):
                    yield items

    def id_of(self, namespace: Namespace) -> str:
        return _items_id(self.digest(namespace))

    def view_for(self, namespace: Namespace) -> Store | SyncStore:
        return view_of(self._store, self._owner(namespace) if self._owner else None)

    async def write(self, view: Store | SyncStore, namespace: Namespace, puts: Mapping[str, Put]) -> None:
        """Store the puts in one commit. Of two that overlap on one key, the later commit stands."""
        ctx = await self._until_stored(lambda: self._write(view, namespace, puts))
        if ctx.version:
            await self._records(ctx)

    async def tidy(self, id: str, renewed: Collection[str] = ()) -> int:
        """Start the lifetimes of some items again. Remove those that have expired, and count them."""
        try:
            return await self._until_stored(lambda: self._tidy(id, renewed))
        except NotFoundError:
            return 0

    async def sweep(self) -> int:
        """Tidy every namespace. It goes by a listing, since each owner's view has directories of its own."""
        summaries, count = await listing(self._store), 0
        for id in (summary.id for summary in summaries if summary.id.startswith(_items_id(""))):
            if (ctx := await settled(self._store.get(id))) and self._is_untidy(ctx, _live_records(ctx)):
                count += await self.tidy(id)
        return count

    async def _until_stored(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A put does not just overwrite what it conflicts with, or it could bring back the texts of a deleted item."""
        for tries in range(_TRIES):
            with suppress(ConflictError):
                return await attempt()
            pause = random.uniform(0, min(0.005 * 2**tries, _LONGEST_PAUSE))  # noqa: S311
            if isinstance(self._store, Store):
                await asyncio.sleep(pause)
            else:
                time.sleep(pause)  # noqa: ASYNC251
        return await attempt()

    async def _write(self, view: Store | SyncStore, namespace: Namespace, puts: Mapping[str, Put]) -> AnyContext:
        ends_at = None
        try:
            async with turn(view, self.id_of(namespace), self._options | {"ttl": self._ttl or math.inf}) as ctx:
                ends_at = ctx.expires_at
                if ctx.version or any(put.value is not None for put in puts.values()):
                    await self._apply(ctx, namespace, puts)
        except NotFoundError:
            if ends_at and ends_at.timestamp() * 1e6 <= _now():
                raise ConflictError("the namespace has expired during the put") from None
            raise
        return ctx

    async def _apply(self, ctx: AnyContext, namespace: Namespace, puts: Mapping[str, Put]) -> None:
        prefixes = [self.digest(namespace[:depth]) for depth in range(len(namespace) + 1)]
        if not ctx.version:
            await self._enter_in_directories(prefixes[:-1], prefixes[-1])
            ctx.state.update({MARK: _FORMAT, "namespace": list(namespace)})
        live, now = _live_records(ctx), _now()
        self._note_ttl(ctx)
        store_texts.withdraw(ctx.state, puts)
        for key, (value, ttl, texts) in puts.items():
            if value is None or (key in ctx.slots and key not in live):
                ctx.forget_history()
            if value is None:
                ctx.slots.pop(key, None)
            else:
                created_at = live[key].created_at if key in live else now
                ctx.slots[key] = list(Record(value, created_at, now, ttl, _expiry(now, ttl)))
                store_texts.declare(ctx.state, key, texts, prefixes, now, _expiry(now, ttl))

    async def _tidy(self, id: str, renewed: Collection[str]) -> int:
        if not (seen := await settled(self._store.get(id))):
            return 0
        now = _now()  # first, so that every live item ends after it
        live = _live_records(seen)
        expired = seen.slots.keys() - live.keys()
        ends = {key: _expiry(now, live[key].ttl) for key in live.keys() & renewed}
        live |= {key: live[key]._replace(expires_at=end) for key, end in ends.items()}

        def change(ctx: AnyContext) -> bool:
            for key in expired:
                del ctx.slots[key]
            if expired:
                ctx.forget_history()
            ctx.slots.update({key: list(live[key]) for key in ends})
            self._note_ttl(ctx)
            store_texts.extend(ctx.state, ends)
            return store_texts.tidy(ctx.state, _times(live))

        last = _last_expiry(live)
        ttl = self._ttl or seen.state.get(_TTL) or (math.inf if last is None else (last - now) / 1e6)
        options = self._options | {"expect": seen.tip, "create": False, "ttl": ttl}
        if await settled(self._store.update(id, change, **options)) and self.on_texts_removed:
            await self.on_texts_removed(id)
        return len(expired)

    async def _records(self, ctx: AnyContext) -> dict[str, Record]:
        """Return the live ones, and tidy the namespace if it needs that."""
        live = _live_records(ctx)
        if self._is_untidy(ctx, live):
            try:
                with suppress(ConflictError, NotFoundError):  # whoever has come first will do it
                    await self._tidy(ctx.id, ())
            except GridctxError as error:  # which must fail neither a read nor a put that is stored
                log.warning("Context %r is left for its next use to tidy: %s", ctx.id, type(error).__name__)
        return live

    async def _items(self, ctx: AnyContext | None) -> list[FoundItem]:
        if not ctx:
            return []
        records = await self._records(ctx)
        namespace, labels = tuple(ctx.state["namespace"]), store_texts.labels(ctx.state, _times(records))
        return [FoundItem(namespace, key, record, labels.get(key, "")) for key, record in records.items()]

    def _is_untidy(self, ctx: AnyContext, live: Mapping[str, Record]) -> bool:
        if len(live) < len(ctx.slots) or store_texts.leftovers(ctx.state, _times(live)):
            return True
        if self._ttl:
            return False
        if _TTL in ctx.state:
            return ctx.expires_at is None
        last = _last_expiry(live)
        if last is None or ctx.expires_at is None:
            return last is not None or ctx.expires_at is not None
        return abs(ctx.expires_at.timestamp() - last / 1e6) > _LEEWAY

    def _note_ttl(self, ctx: AnyContext) -> None:
        """Or an adapter without `ttl` would take the context's lifetime for one that it should not have."""
        if self._ttl == math.inf:
            ctx.state.pop(_TTL, None)
        elif self._ttl:
            ctx.state[_TTL] = self._ttl

    async def _enter_in_directories(self, prefixes: list[str], digest: str) -> None:
        for id in map(_directory_id, prefixes):
            # An entry that the grid lost would hide the namespace for good, since only its first put makes one.
            await settled(self._directories.append(id, digest, durability="archive", kind=_DIRECTORY))

    def digest(self, labels: Namespace) -> str:
        """Owners share a view's ids, so the owner of the view is part of the name."""
        return hashlib.sha256(json.dumps([self._store.owner, *labels]).encode()).hexdigest()[:32]

    async def _get_many(self, ids: list[str]) -> list[Context | None] | list[SyncContext | None]:
        if isinstance(self._store, Store):
            return await asyncio.gather(*map(self._store.get, ids))
        return list(map(self._store.get, ids))


def _items_id(digest: str) -> str:
    return f"{ID_PREFIX}items:{digest}"


def _directory_id(digest: str) -> str:
    return f"{ID_PREFIX}directory:{digest}"


def _live_records(ctx: AnyContext) -> dict[str, Record]:
    check_format(ctx, _FORMAT)
    now = _now()
    records = zip(ctx.slots, map(Record._make, ctx.slots.values()), strict=True)
    return {key: record for key, record in records if record.expires_at is None or record.expires_at > now}


def _last_expiry(records: Mapping[str, Record]) -> int | None:
    """Return None unless there are items, and all of them expire."""
    ends = [record.expires_at for record in records.values() if record.expires_at is not None]
    return max(ends) if ends and len(ends) == len(records) else None


def _times(records: Mapping[str, Record]) -> dict[str, int]:
    return {key: record.updated_at for key, record in records.items()}


def _expiry(now: int, minutes: float | None) -> int | None:
    return None if minutes is None else now + round(minutes * 60e6)


def _now() -> int:
    return time.time_ns() // 1000
