"""What each call does, once its arguments have been checked. It runs on the connection's event loop."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gridctx import (
    ConflictError,
    Context,
    CorruptError,
    GridctxError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    Store,
    UnavailableError,
)
from gridctx.recall.chunk_planning import with_label
from gridctx.recall.connection import Components
from gridctx.recall.index import search
from gridctx.recall.index.database import Scope, Session, Work
from gridctx.recall.index.search import Filters, Query, StaleError
from gridctx.recall.index.sources import Key, Kind
from gridctx.recall.indexer import now
from gridctx.recall.results import Document, Hit, Status
from gridctx.recall.terms import words_of_query

T = TypeVar("T")

_MOST_WORDS = 256
_RERANKED = 20
_RERANKERS_SHARE = 0.4


@dataclass(frozen=True, slots=True)
class Operations:
    """In one namespace, on behalf of one owner or of none."""

    components: Components
    namespace: str
    owner: str | None

    async def put(
        self, id: str, fields: dict[str, Any], ttl: float | str | timedelta | None, *, creates: bool
    ) -> Document:
        def edit(ctx: Context) -> Document:
            whole = {"metadata": {}, "time": datetime.now(UTC)} if creates else ctx.slots
            if creates and "time" not in fields and ctx.slots.items() >= fields.items():
                whole = ctx.slots  # a repeat changes nothing
            ctx.slots = whole | fields
            return _document(ctx)

        key, indexer = Key(self.namespace, "document", id), self.components.indexer
        await self.components.removals.apply(self.namespace)
        await indexer.claim(key)
        try:
            lifetime = math.inf if creates and ttl is None else ttl  # a store's default is meant for conversations
            document = await self._view("document").update(id, edit, create=creates, durability="archive", ttl=lifetime)
        except GridctxError as error:
            with suppress(GridctxError):
                await indexer.sync(key, adds=False)
            if isinstance(error, NotFoundError):
                raise _taken(id) if creates else _absent(id) from None
            if isinstance(error, OutcomeUnknownError):
                raise OutcomeUnknownError(f"the document {id!r} may have been stored; repeat with that id") from error
            raise
        try:
            await indexer.sync(key, adds=True, embed_at=self.components.embedding.lease_end())
        except GridctxError as error:
            raise OutcomeUnknownError(f"the document {id!r} is stored, and will be indexed later: {error}") from error
        await self.components.embedding.try_to_embed(key)
        return document

    async def get(self, id: str) -> Document | None:
        ctx = await self._view("document").get(id)
        return _document(ctx) if ctx else None

    async def delete(self, id: str) -> bool:
        return await self._view("document").delete(id)

    async def index(self, id: str) -> int:
        await self._view("context").history(id, limit=0)  # which refuses one that is absent, or is someone else's
        await self.components.removals.apply(self.namespace)
        key = Key(self.namespace, "context", id)
        count = await self.components.indexer.sync(key, adds=True, embed_at=self.components.embedding.lease_end())
        await self.components.embedding.try_to_embed(key)
        source = None if count else await self.components.indexer.source(key)
        if source and source.progress and source.progress.is_unreadable:
            raise InvalidError(f"nothing in context {id!r} can be indexed: {source.progress.opaque}")
        return count

    async def search(self, text: str, owners: tuple[str, ...] | None, filters: Filters, limit: int) -> list[Hit]:
        models, model = self.components.models, self.components.embedding.model
        if not limit:
            return []
        await self.components.background.look_before_search(self.namespace)
        vector = (await models.embed([text], are_queries=True))[0] if model else None
        count = max(limit, _RERANKED) if models.reranker else limit
        find = partial(search.find, query=Query(words_of_query(text)[:_MOST_WORDS], vector, model, count))
        while True:
            found = await self._read(owners, lambda session: find(session, filters=filters, now=now()))
            if found is None:
                return []
            if not await self._with_timeout(self._drop_ended(found.hits)):
                break
        self.components.embedding.notice(found.model)
        if not (models.reranker and len(found.hits) > 1):
            return found.hits
        first, rest = found.hits[:_RERANKED], found.hits[_RERANKED:]
        texts = [with_label(label, hit.text) for hit, label in zip(first, found.labels, strict=False)]
        return (_reranked(first, await models.rerank(text, texts)) + rest)[:limit]

    async def recent(self, owners: tuple[str, ...] | None, filters: Filters, limit: int, offset: int) -> list[Document]:
        ids = await self._read(owners, lambda session: search.recent(session, filters, limit, offset, now()))
        documents = await asyncio.gather(*map(self.get, ids or ()))
        return [each for each in documents if each and (owners is None or each.owner in owners)]

    async def status(self, owners: tuple[str, ...] | None) -> Status:
        async def work(session: Session) -> Status:
            return await search.status(session, now())

        return await self._read(owners, work) or await self.components.indexer.read(Scope(self.namespace, ()), work)

    async def catch_up(self, contexts: bool, progress: Callable[[], object]) -> None:
        await self.components.background.compare(self.namespace, adds=contexts)
        await self.components.background.embed_all(self.namespace, progress)

    async def _drop_ended(self, hits: list[Hit]) -> bool:
        """Say whether any was. A context can get a `ttl` after it is indexed, and no notice comes before a janitor."""
        indexer = self.components.indexer

        async def drop_if_ended(id: str) -> bool:
            key = Key(self.namespace, "context", id)
            with suppress(CorruptError):  # one context that cannot be read must not fail the search
                if not await indexer.exists(key):
                    await indexer.refresh(key)
                    return True
            return False

        ids = {hit.context_id for hit in hits if hit.context_id}
        return any(await asyncio.gather(*map(drop_if_ended, ids)))

    async def _read(self, owners: tuple[str, ...] | None, work: Work[T]) -> T | None:
        """Return None for a namespace that has nothing. Reading one must leave no trace in the store."""
        removals, indexer, scope = self.components.removals, self.components.indexer, Scope(self.namespace, owners)

        async def attempt() -> T | None:
            if not await removals.is_in_use(self.namespace):
                documents = indexer.view(self.namespace, "document")
                if not [summary async for summary in documents.list(limit=1)]:
                    return None
            await removals.apply(self.namespace)
            while True:
                try:
                    return await indexer.database.read(scope, work)
                except StaleError:
                    await removals.refresh_due(scope)

        return await self._with_timeout(attempt())

    async def _with_timeout(self, call: Awaitable[T]) -> T:
        indexer = self.components.indexer
        try:
            async with asyncio.timeout(indexer.timeout):
                return await call
        except TimeoutError:
            raise UnavailableError(
                f"gave up after {indexer.timeout:g} s: the index at {indexer.database.address} does not answer, or is "
                "still catching up with the store"
            ) from None

    def _view(self, kind: Kind) -> Store:
        view = self.components.indexer.view(self.namespace, kind)
        return view if self.owner is None else view.as_owner(self.owner)


def _reranked(hits: list[Hit], scores: np.ndarray) -> list[Hit]:
    """The first order still counts, since a reranker does not see a turn's neighbours or its date."""
    own, low = np.array([hit.score for hit in hits]), hits[-1].score
    theirs = low + (hits[0].score - low or 1 - low) * (scores - scores.min()) / (np.ptp(scores) or 1)
    mixed = (1 - _RERANKERS_SHARE) * own + _RERANKERS_SHARE * theirs
    return [replace(hits[place], score=round(float(mixed[place]), 6)) for place in np.lexsort((-scores, -mixed))]


def _document(ctx: Context) -> Document:
    slots = ctx.slots
    return Document(id=ctx.id, text=slots["text"], metadata=slots["metadata"], owner=ctx.owner, time=slots["time"])


def _taken(id: str) -> ConflictError:
    return ConflictError(f"the id {id!r} is taken by a document that is not this owner's")


def _absent(id: str) -> NotFoundError:
    return NotFoundError(f"document {id!r} does not exist")
