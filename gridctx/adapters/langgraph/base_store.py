"""LangGraph's `BaseStore`: memories that outlive a thread."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from itertools import takewhile
from typing import Unpack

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
from gridctx.adapters._arguments import Keeping, check_keeping, check_store
from gridctx.adapters.langgraph.store_filters import compile_filter, has_labels
from gridctx.adapters.langgraph.store_layout import Layout, Namespace, Put, Record
from gridctx.blocking import run_blocking

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_TTL = 100 * 365 * 24 * 60


class GridctxStore(BaseStore):
    """Items by namespace and key. A read sees every put that has been acknowledged, on any replica.

    `owner(namespace)` names the user whose `erase` removes a namespace, or returns None. `ttl` is in seconds, for a
    whole namespace; `ttl_config` has LangGraph's defaults for single items, in minutes.
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store | SyncStore,
        *,
        owner: Callable[[tuple[str, ...]], str | None] | None = None,
        ttl_config: TTLConfig | None = None,
        **keeping: Unpack[Keeping],
    ) -> None:
        store = check_store(store)
        options = check_keeping(store, keeping)
        if owner is not None and not callable(owner):
            raise InvalidError("owner must be a function of a namespace")
        if not isinstance(ttl_config, dict | None):
            raise InvalidError("ttl_config must be a dict")
        _check_ttl((ttl_config or {}).get("default_ttl"))
        self.ttl_config = ttl_config
        self._async, self._sync = Layout(store, owner, options), Layout(store.as_sync(), owner, options)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_blocking(_run(self._sync, ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await _run(self._async, ops)


async def _run(layout: Layout, ops: Iterable[Op]) -> list[Result]:
    """As in LangGraph's own stores, a batch's reads come before its puts, and the last put of a key stands."""
    results: list[Result] = []
    puts: dict[Namespace, dict[str, Put]] = defaultdict(dict)
    for op in ops:
        validate_op_namespace(op)
        match op:
            case GetOp():
                results.append(await _get(layout, op))
            case SearchOp():
                results.append(await _search(layout, op))
            case ListNamespacesOp():
                results.append(await _list_namespaces(layout, op))
            case PutOp():
                puts[tuple(op.namespace)][str(op.key)] = _checked_put(op)
                results.append(None)
            case _:
                raise InvalidError(f"a store has no operation {type(op).__name__}")
    views = {namespace: layout.view_for(namespace) for namespace in puts}  # a bad owner stops all of them
    for namespace, view in views.items():
        await layout.write(view, namespace, puts[namespace])
    return results


async def _get(layout: Layout, op: GetOp) -> Item | None:
    namespace, key = tuple(op.namespace), str(op.key)
    record = (await layout.read(namespace)).get(key)
    if record is None:
        return None
    if op.refresh_ttl and record.ttl:
        await layout.renew(namespace, [key])
    created_at, updated_at = _times(record)
    return Item(namespace=namespace, key=key, value=record.value, created_at=created_at, updated_at=updated_at)


async def _search(layout: Layout, op: SearchOp) -> list[SearchItem]:
    """Newest first, as in LangGraph's SQL stores. With no index, `query` selects nothing and there are no scores."""
    _check_counts(limit=op.limit, offset=op.offset)
    matches = compile_filter(op.filter)
    found: list[tuple[Namespace, str, Record]] = []
    async for namespace, records in layout.read_under(tuple(op.namespace_prefix)):
        found += [(namespace, key, record) for key, record in records.items() if matches(record.value)]
        found = nlargest(op.offset + op.limit, found, key=lambda hit: (hit[2].updated_at, hit[:2]))
    page = found[op.offset :]
    to_renew = defaultdict(list)
    for namespace, key, record in page:
        if op.refresh_ttl and record.ttl:
            to_renew[namespace].append(key)
    for namespace, keys in to_renew.items():
        await layout.renew(namespace, keys)
    return [SearchItem(namespace, key, record.value, *_times(record)) for namespace, key, record in page]


async def _list_namespaces(layout: Layout, op: ListNamespacesOp) -> list[Namespace]:
    _check_counts(limit=op.limit, offset=op.offset, max_depth=0 if op.max_depth is None else op.max_depth)
    conditions = op.match_conditions or ()
    if any(kind not in ("prefix", "suffix") for kind, _ in conditions):
        raise InvalidError("match_type must be 'prefix' or 'suffix'")
    stems = [tuple(takewhile(lambda label: label != "*", path)) for kind, path in conditions if kind == "prefix"]
    found = {
        namespace[: op.max_depth]
        async for namespace, _ in layout.read_under(max(stems, key=len, default=()))
        if all(has_labels(namespace, path, at_end=kind == "suffix") for kind, path in conditions)
    }
    return sorted(found)[op.offset : op.offset + op.limit]


def _times(record: Record) -> tuple[datetime, datetime]:
    return _EPOCH + timedelta(microseconds=record.created_at), _EPOCH + timedelta(microseconds=record.updated_at)


def _checked_put(op: PutOp) -> Put:
    if op.value is None:
        return Put(None, None)
    if not isinstance(op.value, Mapping):
        raise InvalidError(f"an item's value must be a mapping, not a {type(op.value).__name__}")
    _check_ttl(op.ttl)
    value = dict(op.value)
    to_json(value, name="value")  # refuses what cannot be stored, before any other namespace is written
    return Put(value, op.ttl)


def _check_ttl(minutes: float | None) -> None:
    if minutes is not None and (type(minutes) not in (int, float) or not 0 < minutes <= _LONGEST_TTL):
        raise InvalidError("an item's ttl must be a number of minutes, over 0, up to 100 years")


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 0:
            raise InvalidError(f"{name} must be a whole number, 0 or more")
