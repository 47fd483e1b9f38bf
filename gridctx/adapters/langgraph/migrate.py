"""Copying threads from another saver.

A thread arrives in one commit, or an application could go on from half of it. That commit notes its own version, and
a fingerprint of the source's thread. So a repeat can tell which side has moved since, and replaces only a copy that
nobody has written to.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from gridctx import ConflictError, Context, InvalidError, NotFoundError, Options, Store, SyncStore
from gridctx.adapters._arguments import check_store, check_write_options, ttl_in_seconds
from gridctx.adapters._stores import view_of
from gridctx.adapters.langgraph.blobs import Codec
from gridctx.adapters.langgraph.configs import context_id
from gridctx.adapters.langgraph.log import THREAD, Log
from gridctx.adapters.langgraph.source_saver import SourceSaver
from gridctx.adapters.langgraph.verbatim import is_standard
from gridctx.adapters.langgraph.versions import numbered_versions
from gridctx.messages.layouts.langgraph import RANK, Record

_MARK = "gridctx.copied"

Outcome = Literal["copied", "updated", "unchanged", "live", "deleted", "failed"]
FindOwner = Callable[[RunnableConfig], str | None]
Parents = dict[tuple[str, str], str | None]  # by namespace and id


@dataclass(frozen=True, slots=True, kw_only=True)
class Copied:
    """What `copy_threads` did with one thread. The `outcome` is one of these:

    - `"copied"`: the thread was new to gridctx.
    - `"updated"`: the thread has changed only in the source, or `ttl` differs, so the earlier copy was replaced.
    - `"unchanged"`: the thread has changed on neither side.
    - `"live"`: the thread has continued only in gridctx, and was left alone.
    - `"deleted"`: the thread has been deleted or has expired in gridctx, and was not copied.
    - `"failed"`: `error` says why.
    """

    thread_id: str
    outcome: Outcome
    error: Exception | None = None


async def copy_threads(
    source: BaseCheckpointSaver[Any],
    store: Store | SyncStore,
    thread_ids: Iterable[Any] | None = None,
    *,
    owner: FindOwner | None = None,
    ttl: float | str | timedelta | None = None,
    serde: SerializerProtocol | None = None,
    revive: bool = False,
    progress: Callable[[Copied, int, int], object] | None = None,
) -> list[Copied]:
    """Copy threads from another saver to where `GridctxSaver(store)` finds them, and return each thread's outcome.

    Each thread is stored whole or not at all, and a thread that fails does not stop the others. Call again to resume,
    or to catch up with the source.

    - `source`: the old saver. A saver without async methods blocks the event loop during each of its calls.
    - `thread_ids`: the threads to copy. The default is all of them, and finding those reads every checkpoint.
    - `owner`: a function from a config to the user's id. The config has the `thread_id` and a checkpoint's metadata. A
      thread fails unless its checkpoints give exactly one user. Without `owner`, the threads belong to nobody.
    - `ttl`: as in `gridctx.Options`, for each thread. The copy counts as a write.
    - `serde`: the serialiser that the `GridctxSaver` will have. The default is the source's.
    - `revive`: also copy threads that have been deleted in gridctx.
    - `progress`: called after each thread, as `progress(copied, done, total)`.

    Raises `InvalidError` if the source has a serialiser that is not LangGraph's and `serde` is not given.
    """
    if not isinstance(source, BaseCheckpointSaver):
        raise InvalidError(f"the source must be a LangGraph checkpoint saver, not a {type(source).__name__}")
    if isinstance(thread_ids, str):
        raise InvalidError("thread_ids takes several ids, such as a list, not one")
    if serde is None and not is_standard(source.serde):
        raise InvalidError(
            f"the source has its own serialiser, {type(source.serde).__name__}; "
            "name the one that GridctxSaver will have, with `serde` or --serde"
        )
    serde = serde or source.serde
    store, reader = check_store(store), SourceSaver(source, serde)
    copier = _Copier(
        reader, store, Codec(serde), owner, check_write_options(store, {"ttl": ttl, "durability": "archive"})
    )
    if thread_ids is None:
        thread_ids = {found.config["configurable"]["thread_id"]: None async for found in reader.scan(None)}
    ids, results = list(dict.fromkeys(thread_ids)), []
    for id in ids:
        try:
            results.append(Copied(thread_id=str(id), outcome=await copier.copy(id, revive=revive)))
        except Exception as error:  # without its frames, which hold the thread
            error.__context__ = error.__cause__ = None
            results.append(Copied(thread_id=str(id), outcome="failed", error=error.with_traceback(None)))
        if progress:
            progress(results[-1], len(results), len(ids))
    return results


class _Copier:
    def __init__(
        self, source: SourceSaver, store: Store, codec: Codec, owner: FindOwner | None, write_options: Options
    ) -> None:
        self._source, self._store, self._codec, self._owner, self._write_options = (
            source,
            store,
            codec,
            owner,
            write_options,
        )

    async def copy(self, thread_id: Any, *, revive: bool) -> Outcome:
        id = context_id(thread_id)
        parents, fingerprint, user = await self._survey(thread_id)
        tip: str | int = 0
        if before := await self._store.get(id):
            mark, tip = before.state.get(_MARK, {}), before.tip
            if mark.get("thread") != id:
                raise ConflictError("gridctx has a context with this id that is not a copy; it is left as it is")
            if user is not None and user != before.owner:
                raise ConflictError(
                    "its copy has another owner, or none; delete that, and copy with `revive` or --revive"
                )
            is_live = await self._has_changed(id, mark["version"])
            if mark["source"] == fingerprint and (is_live or _has_ttl(before, ttl_in_seconds(self._write_options))):
                return "live" if is_live else "unchanged"
            if is_live:
                raise ConflictError(
                    "it has changed both in the source and in gridctx, whose turns are left as they are"
                )
        elif not revive and (await self._store.inspect(id)).status in ("deleted", "expired"):
            return "deleted"
        log, records = Log(), list[Record]()
        for ns, checkpoint_id in _ancestors_first(parents):
            records += _records(log, await self._source.get(thread_id, ns, checkpoint_id), self._codec)
        view = view_of(self._store, user)
        options: Options = {"expect": tip, "kind": THREAD, **self._write_options}
        async with view.open(id, **options) as context:
            context.messages = records
            context.state[_MARK] = {"thread": id, "version": context.version + 1, "source": fingerprint}
            if before:  # which may have what the source has since removed
                context.forget_history()
        return "updated" if before else "copied"

    async def _has_changed(self, id: str, version: int) -> bool:
        """A title or an annotation is no change of the thread."""
        try:
            return any(commit.changes for commit in await self._store.history(id, since=version))
        except NotFoundError:  # that version has been trimmed
            return True

    async def _survey(self, thread_id: Any) -> tuple[Parents, str, str | None]:
        """Return the thread's checkpoints, its fingerprint and its owner, keeping none of its values."""
        parents: Parents = {}
        facts, users = set(), set()
        async with aclosing(self._source.scan({"configurable": {"thread_id": thread_id}})) as checkpoints:
            async for found in checkpoints:
                ns, id, parents[ns, id] = _names(found)
                # Interrupts and answers are overwritten, but the list of a task's answers only grows.
                writes = [
                    (task, channel, len(self._codec.dump(value).data) if channel in WRITES_IDX_MAP else 0)
                    for task, channel, value in found.pending_writes or ()
                ]
                facts.add(hashlib.sha256(repr((ns, id, sorted(writes))).encode()).digest())
                if self._owner and not ns:
                    metadata = dict(found.metadata)
                    with suppress(KeyError):  # not every run or update need have named its user
                        users.add(
                            self._owner({"configurable": metadata | {"thread_id": thread_id}, "metadata": metadata})
                        )
        if not parents:
            raise NotFoundError("the source has no such thread")
        users.discard(None)
        if self._owner and len(users) != 1:
            raise InvalidError(f"its checkpoints name {len(users) or 'no'} owners")
        return parents, hashlib.sha256(b"".join(sorted(facts))).hexdigest(), users.pop() if users else None


def _has_ttl(context: Context, ttl: float | None) -> bool:
    """Any will do if `ttl` is None."""
    if ttl is None:
        return True
    if context.expires_at is None or context.updated_at is None:
        return ttl == math.inf
    return math.isclose((context.expires_at - context.updated_at).total_seconds(), ttl, abs_tol=1e-3)


def _names(found: CheckpointTuple) -> tuple[str, str, str | None]:
    own, parent = found.config["configurable"], (found.parent_config or {}).get("configurable", {})
    return own.get("checkpoint_ns", ""), str(own["checkpoint_id"]), parent.get("checkpoint_id") or None


def _ancestors_first(parents: Parents) -> Iterator[tuple[str, str]]:
    """Otherwise by id, which comes from a clock."""
    left = dict(parents)
    for ns, id in sorted(parents, key=lambda key: key[::-1]):
        line = []
        while (ns, id) in left:
            line.append((ns, id))
            id = left.pop((ns, id)) or ""
        yield from reversed(line)


def _records(log: Log, found: CheckpointTuple, codec: Codec) -> Iterator[Record]:
    ns, id, parent_id = _names(found)
    body: dict[str, Any] = {name: part for name, part in found.checkpoint.items() if name != "id"}
    values = {name: codec.dump(value) for name, value in body.pop("channel_values").items()}
    body |= numbered_versions(found.checkpoint)
    parent = log.checkpoints.get((ns, parent_id or ""))
    replayed = (body["channel_versions"].keys() - values.keys()) & set(
        found.metadata.get("counters_since_delta_snapshot") or ()
    )
    if parent_id and not parent and replayed:
        raise InvalidError("the source does not list the checkpoints from which a DeltaChannel of it is rebuilt")
    kept = [
        name for name, blob in (parent.values if parent else {}).items() if log.blobs.plain(blob) == values.get(name)
    ]
    changed = {name: plain for name, plain in values.items() if name not in kept}
    names, parts = {"checkpoint": id, "ns": ns, "parent": parent_id}, (codec.dump(body), codec.dump(found.metadata))
    yield log.add_checkpoint(names, parts, changed, codec, kept=kept, leads=False)

    # Writes are ordered by their tasks' paths, which no saver gives back. These paths keep the order that it gave.
    counts = Counter[str]()
    for rank, (task, writes) in enumerate(groupby(found.pending_writes or (), lambda write: write[0])):
        items = []
        for _, channel, value in writes:
            items.append((WRITES_IDX_MAP.get(channel, counts[task]), channel, codec.dump(value)))
            counts[task] += channel not in WRITES_IDX_MAP
        yield log.add_writes({"writes": id, "ns": ns, "task": str(task), "path": f"{RANK}{rank:09}"}, items, codec)
