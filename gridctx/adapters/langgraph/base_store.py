"""LangGraph's `BaseStore`: memories that outlive a thread."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from itertools import takewhile
from typing import TYPE_CHECKING, Unpack

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from gridctx import InvalidError, Store, SyncStore, to_json
from gridctx.adapters._arguments import WriteOptions, check_counts, check_owner, check_store, check_write_options
from gridctx.adapters._recall import read_query
from gridctx.adapters.langgraph.configs import bare
from gridctx.adapters.langgraph.store_filters import compile_filter, has_labels
from gridctx.adapters.langgraph.store_index import Index, recall_for
from gridctx.adapters.langgraph.store_layout import FoundItem, Layout, Namespace, Put, Record
from gridctx.adapters.langgraph.store_texts import MOST_LABELS, check_paths, texts_at
from gridctx.runtime.blocking import run_blocking

if TYPE_CHECKING:
    from gridctx.recall import Recall, SyncRecall

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_TTL = 100 * 365 * 24 * 60


class GridctxStore(BaseStore):
    """A LangGraph `BaseStore`, sync and async. A read sees every put that any replica has acknowledged.

    - `store`: a sync or an async store. A view from `as_owner` gives that user a separate set of namespaces.
    - `owner`: a function from an item's namespace to its user, or to None. Erasing that user removes the namespace. The
      owner hides nothing from a search.
    - `ttl_config`: LangGraph's `default_ttl`, in minutes, and `refresh_on_read`, for single items.
    - `recall`: lets a search rank items by its `query`. It must cover the namespace of `store`.
    - `fields`: the paths of the texts to index, by default the whole item. It needs `recall`.
    - `ttl`: delete a whole namespace this long after its last write.
    - `durability`: as in `gridctx.Options`.

    A put raises `InvalidError` for a value that gridctx cannot store. It raises `OutcomeUnknownError` if the item was
    stored but could not be indexed: repeat the put.
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store | SyncStore,
        *,
        owner: Callable[[tuple[str, ...]], str | None] | None = None,
        ttl_config: TTLConfig | None = None,
        recall: "Recall | SyncRecall | None" = None,
        fields: Sequence[str] | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> None:
        store = check_store(store)
        options = check_write_options(store, write_options)
        check_owner(owner, of="a namespace")
        if not isinstance(ttl_config, dict | None):
            raise InvalidError("ttl_config must be a dict")
        _check_ttl((ttl_config or {}).get("default_ttl"))
        if recall is None and fields is not None:
            raise InvalidError("fields says what to index, so it needs recall")
        self.ttl_config = ttl_config
        self._async, self._sync = Layout(store, owner, options), Layout(store.as_sync(), owner, options)
        self._async_index = self._sync_index = None
        if recall is not None:
            view, paths = recall_for(store, recall), check_paths([] if fields is None else fields, "fields") or ["$"]
            self._async_index = Index(view, self._async, paths)
            self._sync_index = Index(view.as_sync(), self._sync, paths)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(_run(self._sync, self._sync_index, ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await _run(self._async, self._async_index, ops)

    def sweep_ttl(self) -> int:
        """Remove the expired items of every namespace, and return their number."""
        return run_blocking(self._sync.sweep())

    async def asweep_ttl(self) -> int:
        """Do the same as `sweep_ttl`, with `await`."""
        return await self._async.sweep()


async def _run(layout: Layout, index: Index | None, ops: Iterable[Op]) -> list[Result]:
    """As in LangGraph's own stores, a batch's reads come before its puts, and the last put of a key stands."""
    results: list[Result] = []
    puts: dict[Namespace, dict[str, Put]] = defaultdict(dict)
    for op in ops:
        validate_op_namespace(op)
        match op:
            case GetOp():
                results.append(await _get(layout, op))
            case SearchOp():
                results.append(await _search(layout, index, op))
            case ListNamespacesOp():
                results.append(await _list_namespaces(layout, op))
            case PutOp():
                puts[tuple(map(bare, op.namespace))][str(op.key)] = _checked_put(op, index)
                results.append(None)
            case _:
                raise InvalidError(f"a store has no operation {type(op).__name__}")
    views = {namespace: layout.view_for(namespace) for namespace in puts}  # a bad owner stops all of them
    for namespace, view in views.items():
        await layout.write(view, namespace, puts[namespace])
    if index:  # last, so that the index's trouble keeps no put from being stored
        for namespace in views:
            await index.update(layout.id_of(namespace))
    return results


async def _get(layout: Layout, op: GetOp) -> Item | None:
    namespace, key = tuple(op.namespace), str(op.key)
    record = (await layout.read(namespace)).get(key)
    if record is None:
        return None
    if op.refresh_ttl and record.ttl:
        await layout.tidy(layout.id_of(namespace), renewed=[key])
    created_at, updated_at = _times(record)
    return Item(namespace=namespace, key=key, value=record.value, created_at=created_at, updated_at=updated_at)


async def _search(layout: Layout, index: Index | None, op: SearchOp) -> list[SearchItem]:
    check_counts(limit=op.limit, offset=op.offset)
    page = (await _first(layout, index, op, op.offset + op.limit))[op.offset :]
    to_renew = defaultdict(list)
    for item in page:
        if op.refresh_ttl and item.record.ttl:
            to_renew[item.namespace].append(item.key)
    for namespace, keys in to_renew.items():
        await layout.tidy(layout.id_of(namespace), renewed=keys)
    return [SearchItem(item.namespace, item.key, item.record.value, *_times(item.record), item.score) for item in page]


async def _first(layout: Layout, index: Index | None, op: SearchOp, count: int) -> list[FoundItem]:
    """Return the items that the query finds, the best first; and then others, the newest first."""
    prefix, matches = tuple(op.namespace_prefix), compile_filter(op.filter)
    query = read_query(op.query) if index and count else ""
    ranked = await index.best_under(prefix, query, count) if index and query and not op.filter else []
    if len(ranked) == count:
        return ranked
    others: list[FoundItem] = []
    async for items in layout.read_under(prefix):
        others += [item for item in items if matches(item.record.value)]
        if not (query and op.filter):
            others = _newest(count + len(ranked), others)
    if index and query and op.filter:
        ranked = await index.best_of(others, query, count)
    taken = {(item.namespace, item.key) for item in ranked}
    return ranked + _newest(count - len(ranked), (item for item in others if (item.namespace, item.key) not in taken))


def _newest(count: int, items: Iterable[FoundItem]) -> list[FoundItem]:
    return nlargest(count, items, key=lambda item: (item.record.updated_at, item.namespace, item.key))


async def _list_namespaces(layout: Layout, op: ListNamespacesOp) -> list[Namespace]:
    check_counts(limit=op.limit, offset=op.offset, max_depth=0 if op.max_depth is None else op.max_depth)
    conditions = op.match_conditions or ()
    if any(kind not in ("prefix", "suffix") for kind, _ in conditions):
        raise InvalidError("match_type must be 'prefix' or 'suffix'")
    stems = [tuple(takewhile(lambda label: label != "*", path)) for kind, path in conditions if kind == "prefix"]
    found = {
        item.namespace[: op.max_depth]
        async for item, *_ in layout.read_under(max(stems, key=len, default=()))
        if all(has_labels(item.namespace, path, at_end=kind == "suffix") for kind, path in conditions)
    }
    return sorted(found)[op.offset : op.offset + op.limit]


def _times(record: Record) -> tuple[datetime, datetime]:
    return _EPOCH + timedelta(microseconds=record.created_at), _EPOCH + timedelta(microseconds=record.updated_at)


def _checked_put(op: PutOp, index: Index | None) -> Put:
    if op.value is None:
        return Put(None, None)
    if not isinstance(op.value, Mapping):
        raise InvalidError(f"an item's value must be a mapping, not a {type(op.value).__name__}")
    _check_ttl(op.ttl)
    value = dict(op.value)
    to_json(value, name="value")  # refuses what cannot be stored, before any other namespace is written
    if index is None or op.index is False:
        return Put(value, op.ttl)
    if len(op.namespace) > MOST_LABELS:
        raise InvalidError(f"the namespace of an indexed item can have {MOST_LABELS} labels")
    return Put(value, op.ttl, texts_at(value, index.fields if op.index is None else check_paths(op.index, "index")))


def _check_ttl(minutes: float | None) -> None:
    if minutes is not None and (type(minutes) not in (int, float) or not 0 < minutes <= _LONGEST_TTL):
        raise InvalidError("an item's ttl must be a number of minutes, over 0, up to 100 years")
