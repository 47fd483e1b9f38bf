"""`connect`, `Recall` and `SyncRecall`. They check their arguments, and leave the work to `operations`."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from prometheus_client import CollectorRegistry

from gridctx import InvalidError, Store, SyncStore
from gridctx.counters import shared_counters
from gridctx.names import DOCUMENTS, RESERVED, check_name, nested
from gridctx.recall import arguments, plaintext_policy
from gridctx.recall.arguments import DEFAULT_TIMEOUT, Metadata, check_count, check_text, check_time
from gridctx.recall.connection import Connection
from gridctx.recall.highlighting import matching_words
from gridctx.recall.index.search import Filters
from gridctx.recall.models.embedder import Embedder, Function
from gridctx.recall.models.functions import Models, Named
from gridctx.recall.operations import Operations
from gridctx.recall.results import Document, Hit, Status

P = ParamSpec("P")
T = TypeVar("T")
Owners = str | Iterable[str] | None


def connect(
    store: Store | SyncStore,
    index: str | None = None,
    *,
    embedder: Embedder | Function | Named | None = None,
    reranker: Function | Named | None = None,
    follow: bool = False,
    reembed: bool = False,
    plaintext_index: bool | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    registry: CollectorRegistry | None = None,
) -> "Recall":
    """Return the long-term memory of a store. It connects in `async with`, when awaited, or else on first use.

    The store keeps every text, and the index only finds them, so an index can always be built again. A missing index is
    created. Close the result before you close the store.

    - `store`: the whole store, or a view for a namespace, but not a view for one owner.
    - `index`: `sqlite:///PATH` or `postgresql://...`. The default is `GRIDCTX_INDEX`, or else `sqlite:///recall.db`.
    - `embedder`: adds search by meaning to search by words. It is `"english"`, `"multilingual"`, a model's name on the
      hub or its folder, a function from a list of texts to their vectors, or an `Embedder`.
    - `reranker`: reorders the best hits. It is `"english"`, a model's name or folder, or a function that takes a query
      and a list of texts, and returns a score for each text.
    - `follow`: index every context as it changes. Without it, only documents and the contexts that you give to
      `Recall.index` are indexed.
    - `reembed`: let `embedder` replace the model that the index has. Every text is then embedded again.
    - `plaintext_index`: allow an index for an encrypted store, although an index is never encrypted. The default is
      `GRIDCTX_PLAINTEXT_INDEX`, or else False.
    - `timeout`: the seconds for a search, or for one transaction on the index.
    - `registry`: where failures in the background are counted. The default is Prometheus's own.

    Raises `InvalidError` for a wrong argument, or for an encrypted store without `plaintext_index`. Connecting raises
    `InvalidError` if the index is another store's or has another model's vectors, and `UnavailableError` if its
    database does not answer.
    """
    store = store.as_async() if isinstance(store, SyncStore) else store
    if not isinstance(store, Store):
        raise InvalidError("connect takes a store first, from gridctx.connect")
    if store.owner is not None:
        raise InvalidError("connect takes the whole store, not a view for one owner; call as_owner on what it returns")
    if type(follow) is not bool or type(reembed) is not bool:
        raise InvalidError("follow and reembed must be True or False")
    _check_namespace(store)
    if not plaintext_policy.may_index(store, plaintext_index):
        raise InvalidError(plaintext_policy.REFUSAL)
    models, counters = Models(embedder, reranker), shared_counters(registry)
    seconds = arguments.check_timeout(timeout)
    return Recall(Connection(store, index, models, counters, seconds, follow, reembed, only_removes=False), store)


def connect_for_removals(store: Store, index: str | None = None) -> "Recall":
    """Return a connection to the index for a program that only deletes, erases or redacts.

    While the connection is open, whatever the program removes from `store` leaves the index at once. It loads no model.
    Unlike `connect`, it needs no `plaintext_index` for an encrypted store: without that permission it writes no text to
    the index. `index` is as for `connect`.
    """
    only_removes = not plaintext_policy.may_index(store, None)
    models, counters = Models(None, None), shared_counters(None)
    connection = Connection(
        store, index, models, counters, DEFAULT_TIMEOUT, follows=False, reembed=False, only_removes=only_removes
    )
    return Recall(connection, store)


class Recall:
    """Long-term memory: it stores documents, and searches them together with conversations. `connect` returns it.

    Any event loop can use it. Views from `namespace` and `as_owner` share its connection. Every call raises
    `InvalidError` or `TooLargeError` for a wrong argument, and `UnavailableError` if the store or the index does not
    answer in time, or once the memory is closed.
    """

    def __init__(self, connection: Connection, store: Store) -> None:
        self._index_connection, self._store = connection, store

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop the work in the background, which any process can resume, and disconnect every view.

        The store stays open.
        """
        await asyncio.to_thread(self._index_connection.shut_down)

    @property
    def store(self) -> Store:
        """The store's view of the same namespace and owner."""
        return self._store

    def as_sync(self) -> "SyncRecall":
        """Return this same view without `await`."""
        return SyncRecall(self)

    def namespace(self, name: str) -> "Recall":
        """Return the view for `store.namespace(name)`. A search covers one namespace, and not those inside it."""
        return Recall(self._index_connection, _check_namespace(self._store.namespace(name)))

    def as_owner(self, user: str) -> "Recall":
        """Return a view that adds documents for `user`, and finds nothing of any other owner.

        Give an agent such a view: without an owner, a search covers everyone.
        """
        return Recall(self._index_connection, self._store.as_owner(user))

    async def add(
        self,
        text: str,
        *,
        owner: str | None = None,
        metadata: Metadata | None = None,
        id: str | None = None,
        time: datetime | None = None,
        ttl: float | str | timedelta | None = None,
    ) -> Document:
        """Store a document in the archive, index it, and return it. A search finds the document once this returns.

        - `text`: up to `MOST_TEXT` characters. A long text is searched in chunks.
        - `owner`: the user whose document it is. The default is the view's owner.
        - `metadata`: JSON data to filter by, of up to 4,096 characters.
        - `id`: by default a random id. The document replaces one that has the same id, so a repeat is harmless.
        - `time`: when the text was true, with a time zone. The default is now.
        - `ttl`: how long after its last change the document is deleted, as in `gridctx.Options`. By default it is kept
          for ever, whatever the store's `ttl` is.

        Raises `ConflictError` if the id is another owner's. After `OutcomeUnknownError` the document may be stored, so
        repeat the call with the id that the error names.
        """
        view = self if owner is None else self.as_owner(owner)
        fields = _fields(check_text(text), {} if metadata is None else metadata, time)
        id = secrets.token_hex(16) if id is None else check_name(id, "a document's id")
        return await view._call(lambda operations: operations.put(id, fields, ttl, creates=True))

    async def update(
        self,
        id: str,
        text: str | None = None,
        *,
        metadata: Metadata | None = None,
        time: datetime | None = None,
        ttl: float | str | timedelta | None = None,
    ) -> Document:
        """Replace the given fields of a document, keep the others, and return the document.

        The arguments are those of `add`. `metadata` replaces all the old metadata. A new `text` without a `time` sets
        the time to now.

        Raises `NotFoundError` if this view has no such document, and `OutcomeUnknownError` as `add` does.
        """
        id = check_name(id, "a document's id")
        if text is not None:
            text, time = check_text(text), datetime.now(UTC) if time is None else time
        fields = _fields(text, metadata, time)
        return await self._call(lambda operations: operations.put(id, fields, ttl, creates=False))

    async def get(self, id: str) -> Document | None:
        """Return a document from the store, or None if this view has no document with that id."""
        id = check_name(id, "a document's id")
        return await self._call(lambda operations: operations.get(id))

    async def delete(self, id: str) -> bool:
        """Remove a document and its earlier texts from the store and the index. Return whether this view had it."""
        id = check_name(id, "a document's id")
        return await self._call(lambda operations: operations.delete(id))

    async def index(self, context_id: str) -> int:
        """Index the new and changed messages of a context, and return how many there were.

        Each message gets the context's `state["gridctx.metadata"]` as its metadata. With `follow=True` you need not
        call this.

        Raises `NotFoundError` if this view has no such context. Raises `InvalidError` if the context's messages cannot
        be read, as when a framework has encrypted them.
        """
        return await self._call(lambda operations: operations.index(context_id))

    async def search(
        self,
        query: str,
        *,
        owner: Owners = None,
        metadata: Metadata | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int = 10,
    ) -> list[Hit]:
        """Return the chunks of documents and messages that best match a query, the best first.

        It covers this view's namespace, and not those inside it. It returns nothing that has been deleted, erased or
        redacted, or that has expired.

        - `query`: a question or some words, of up to `MOST_QUERY` characters. It has no syntax.
        - `owner`: one owner or several. The default is the view's owner, or everyone if the view has none. A view for
          one owner finds nothing of any other.
        - `metadata`: only what matches every key. A list offers choices, as in `{"topic": ["food", "travel"]}`.
        - `since`, `before`: only what is from `since` on, and earlier than `before`. Both need a time zone.
        - `limit`: the most hits, up to `MOST_HITS`.
        """
        query, limit = (
            check_text(query, "query", arguments.MOST_QUERY),
            check_count(limit, "limit", arguments.MOST_HITS),
        )
        owners, filters = self._owners(owner), _filters(metadata, since, before)
        return await self._call(lambda operations: operations.search(query, owners, filters, limit))

    async def matching_words(self, query: str, texts: Sequence[str]) -> list[list[str]]:
        """Return, for each text, the words in it that match the query, as the text spells them.

        Use it to highlight hits. Words match by their stems, as in `search`. The index is not read.
        """
        return await asyncio.to_thread(matching_words, check_text(query, "query", arguments.MOST_QUERY), texts)

    async def recent(
        self,
        *,
        owner: Owners = None,
        metadata: Metadata | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        limit: int = 10,
        offset: int = 0,
    ) -> list[Document]:
        """Return documents by their `time`, the latest first. It lists no conversations.

        The filters and `limit` are those of `search`. `offset` is the number of documents to skip.
        """
        limit, offset = check_count(limit, "limit", arguments.MOST_HITS), check_count(offset, "offset", 1 << 31)
        owners, filters = self._owners(owner), _filters(metadata, since, before)
        return await self._call(lambda operations: operations.recent(owners, filters, limit, offset))

    async def status(self) -> Status:
        """Count what the index holds for this view's namespace and owner."""
        return await self._call(lambda operations: operations.status(self._owners(None)))

    async def catch_up(self, *, contexts: bool = False, progress: Callable[[], object] | None = None) -> None:
        """Return once the index matches the store and has all its vectors, in inner namespaces too.

        - `contexts`: also index the contexts that the index does not have yet.
        - `progress`: it is called from another thread, once for each document or context that is embedded.

        Raises `InvalidError` on a view for one owner. If the embedder fails for some texts, it embeds the rest and then
        raises `UnavailableError`.
        """
        if self._store.owner is not None:
            raise InvalidError("catch_up works on everyone's texts, so a view for one owner cannot call it")
        if contexts:
            await self._store.flush()  # at grid durability, the listing lags by a flush
        await self._call(lambda operations: operations.catch_up(contexts, progress or (lambda: None)))

    async def _open(self) -> None:
        await self._call(lambda _: asyncio.sleep(0))

    def _owners(self, given: Owners) -> tuple[str, ...] | None:
        own = self._store.owner
        if given is None:
            return None if own is None else (own,)
        return tuple(owner for owner in arguments.check_owners(given) if own in (None, owner))

    async def _call(self, work: Callable[[Operations], Awaitable[T]]) -> T:
        namespace, owner = reduce(nested, self._store.path, ""), self._store.owner
        return await self._index_connection.call(lambda components: work(Operations(components, namespace, owner)))


def _without_await(
    call: Callable[Concatenate[Recall, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncRecall", P], T]:
    def plain(self: "SyncRecall", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._recall._index_connection.run(lambda: call(self._recall, *arguments, **keywords))

    plain.__name__, plain.__doc__ = call.__name__, call.__doc__
    return plain


class SyncRecall:
    """The calls of `Recall` without `await`, safe from many threads. `Recall.as_sync` returns it."""

    def __init__(self, recall: Recall) -> None:
        self._recall = recall

    def __enter__(self) -> Self:
        try:
            self._recall._index_connection.run(self._recall._open)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._recall._index_connection.shut_down()

    @property
    def store(self) -> SyncStore:
        return self._recall.store.as_sync()

    def as_async(self) -> Recall:
        """Return this same view with `await`."""
        return self._recall

    def namespace(self, name: str) -> "SyncRecall":
        return SyncRecall(self._recall.namespace(name))

    def as_owner(self, user: str) -> "SyncRecall":
        return SyncRecall(self._recall.as_owner(user))

    add = _without_await(Recall.add)
    update = _without_await(Recall.update)
    get = _without_await(Recall.get)
    delete = _without_await(Recall.delete)
    index = _without_await(Recall.index)
    search = _without_await(Recall.search)
    matching_words = _without_await(Recall.matching_words)
    recent = _without_await(Recall.recent)
    status = _without_await(Recall.status)
    catch_up = _without_await(Recall.catch_up)


def _check_namespace(store: Store) -> Store:
    if any(name.startswith(RESERVED) for name in store.path):
        raise InvalidError("namespaces named gridctx.* are gridctx's own, and cannot be indexed")
    store.namespace(DOCUMENTS)  # which checks that there is room for its name
    return store


def _fields(text: str | None, metadata: Metadata | None, time: datetime | None) -> dict[str, Any]:
    check_time(time, "time")
    given = None if metadata is None else json.loads(arguments.dump_metadata(metadata))
    fields = {"text": text, "metadata": given, "time": time and time.astimezone(UTC)}
    return {name: value for name, value in fields.items() if value is not None}


def _filters(metadata: Metadata | None, since: datetime | None, before: datetime | None) -> Filters:
    return Filters(arguments.read_filter(metadata), check_time(since, "since"), check_time(before, "before"))
