"""A context as one JSON object, and back. Values are taken in their stored form, so no class has to be known."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gridctx.admin.import_forms import FORMAT
from gridctx.chain.chronicle import Chronicle
from gridctx.chain.commit import AWAITS_ARCHIVE, ID_SIZE, Commit
from gridctx.chain.head import Head
from gridctx.chain.keys import names_within, split_key
from gridctx.errors import CorruptError, InvalidError
from gridctx.history import OPERATIONS
from gridctx.values.diff import diff
from gridctx.values.json import read_stored, write_stored
from gridctx.values.ops import DELETE, EMPTY, SPLICE, Document, Op
from gridctx.values.times import to_datetime, to_microseconds

_OF_ITS_WRITER = ("lock", "draft")  # marks in a commit's meta that mean nothing once its turn has ended


def write_record(key: str, namespace: str, head: Head, document: Document, history: Chronicle | None) -> dict[str, Any]:
    """`namespace` is that of the view, which the record's is relative to."""
    inner, id = split_key(key)
    record = {"gridctx": FORMAT, "id": id, "namespace": names_within(namespace, inner), "owner": head.owner}
    times = {"created_at": head.created_at, "updated_at": head.updated_at, "expires_at": head.expires_at}
    record |= {name: None if time is None else to_datetime(time).isoformat() for name, time in times.items()}
    record |= {part: write_stored(document[part]) for part in EMPTY}
    if history is not None:
        origin, commits = history.origin, history.commits
        if origin.version:  # one commit stands for all that have been trimmed
            commits = [Commit(origin.tip, origin.updated_at, "", 0, 0, diff(EMPTY, origin.document), {}), *commits]
        record["commits"] = list(map(_write_commit, commits))
    return record


def read_document(record: dict[str, Any]) -> Document:
    return {part: read_stored(record[part], part) for part in EMPTY}


def read_commits(record: dict[str, Any]) -> Iterator[Commit]:
    """Yield commits of the right shape. Their guards and growth are left for whoever applies them."""
    if type(record["commits"]) is not list or not record["commits"]:
        raise InvalidError("commits must be a list that is not empty")
    for index, data in enumerate(record["commits"]):
        try:
            commit = _read_commit(data)
            Commit.decode(commit.encode())
        except (CorruptError, InvalidError, LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise InvalidError(f"commits[{index}] is not as gridctx exports a commit") from None
        yield commit


def _write_commit(commit: Commit) -> dict[str, Any]:
    return {
        "id": commit.id.hex(),
        "time": to_datetime(commit.time).isoformat(),
        "service": commit.service,
        "flags": commit.flags & ~AWAITS_ARCHIVE,
        "changes": list(map(_write_op, commit.ops)),
        "meta": {name: write_stored(value) for name, value in commit.meta.items() if name not in _OF_ITS_WRITER},
    }


def _write_op(op: Op) -> dict[str, Any]:
    change = {"op": OPERATIONS[op.kind], "path": list(map(write_stored, op.path))}
    if op.kind != DELETE:
        change["value"] = write_stored(op.value)
    return change | {"start": op.start, "removed": op.removed} if op.kind == SPLICE else change


def _read_commit(data: Any) -> Commit:
    id, time = bytes.fromhex(data["id"]), to_microseconds(datetime.fromisoformat(data["time"]))
    if len(id) != ID_SIZE:
        raise ValueError
    meta = {name: read_stored(value, name) for name, value in data["meta"].items() if name not in _OF_ITS_WRITER}
    return Commit(id, time, data["service"], data["flags"], 0, list(map(_read_op, data["changes"])), meta)


def _read_op(change: Any) -> Op:
    kind = OPERATIONS.index(change["op"])
    path = tuple(read_stored(step, "path") for step in change["path"])
    value = None if kind == DELETE else read_stored(change["value"], "value")
    return Op(kind, path, value, 0, change["start"], change["removed"]) if kind == SPLICE else Op(kind, path, value)
