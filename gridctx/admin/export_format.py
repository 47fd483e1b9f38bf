"""A context as one JSON object, and back. Values are taken in their stored form, so no class has to be known."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from gridctx.admin.import_forms import FORMAT
from gridctx.chain.bounds import is_count
from gridctx.chain.commit import ID_SIZE, Commit
from gridctx.chain.family import Family
from gridctx.chain.head import Head
from gridctx.chain.keys import make_key, split_key
from gridctx.chain.kinds import Kind, check_kind, kind_in_format_1, kind_of, lacks_kind, with_kind
from gridctx.chain.whole_history import WholeHistory
from gridctx.chat.ids import ids_in, show_id
from gridctx.chat.notes import ANNOTATIONS, BRANCHES, EXPORTED_NAMES
from gridctx.errors import CorruptError, InvalidError
from gridctx.history import OPERATIONS
from gridctx.names import names_within
from gridctx.values.diff import diff
from gridctx.values.json import read_stored, write_stored
from gridctx.values.ops import DELETE, EMPTY, FILES, NOTES, PARTS, SPLICE, Document, Op
from gridctx.values.times import to_datetime, to_microseconds

ATTACHMENTS = EXPORTED_NAMES[FILES]
_LAST_GENERATION = 1 << 40


class Trimmed(NamedTuple):
    ids: bytes
    keys: dict[bytes, int]
    """The idempotency keys that were remembered at the last of them."""


def write_record(
    key: str, namespace: str, head: Head, document: Document, history: WholeHistory | None
) -> dict[str, Any]:
    """`namespace` is that of the view, which the record's is relative to."""
    inner, id = split_key(key)
    record = {"gridctx": FORMAT, "id": id, "namespace": names_within(namespace, inner), "owner": head.owner}
    times = {"created_at": head.created_at, "updated_at": head.updated_at, "expires_at": head.expires_at}
    record |= {name: None if time is None else to_datetime(time).isoformat() for name, time in times.items()}
    record |= {part: write_stored(document[part]) for part in PARTS}
    notes = document[NOTES]
    record |= {name: write_stored(notes[key]) for key, name in EXPORTED_NAMES.items() if key in notes}
    if FILES in notes:
        record[ATTACHMENTS] = {"list": record[ATTACHMENTS]}  # `exporting` adds their bytes
    if notes.get(ANNOTATIONS) or notes.get(BRANCHES):
        record["message_ids"] = list(map(show_id, ids_in(document)))
    if kind := kind_in_format_1(key, document) if lacks_kind(head) else kind_of(head):
        record["kind"] = kind._asdict() | {"guarded": list(map(list, kind.guarded))}
    if family := Family.joined_by(head):
        record["family"] = list(family)
    if history is not None:
        record["generation"] = head.generation
        trimmed = [_write_trimmed(history)] if history.origin.version else []
        record["commits"] = trimmed + list(map(_write_commit, history.commits))
    return record


def record_of_pieces(record: dict[str, Any], exported: dict[str, Any]) -> dict[str, Any]:
    """Return one that goes before a context's own record, with no more of it than a restore needs to place them."""
    facts = "gridctx", "id", "namespace", "owner", "created_at", "updated_at", "expires_at"
    return (
        {name: record[name] for name in facts} | {part: EMPTY[part].copy() for part in PARTS} | {ATTACHMENTS: exported}
    )


def with_facts(head: Head, record: dict[str, Any], document: Document) -> Head:
    """Return a head with what an export says of it beside its times and its commits."""
    generation, kind = record.get("generation", 0), record.get("kind")
    if type(generation) is not int or not 0 <= generation < _LAST_GENERATION:
        raise InvalidError("generation is not as gridctx exports it")
    head = head._replace(generation=generation)
    if record["gridctx"] == 1:
        return with_kind(head, kind_in_format_1(make_key("", record["id"] or "unnamed"), document))
    if kind is not None:
        if type(kind) is not dict or kind.keys() != set(Kind._fields):
            raise InvalidError("kind is not as gridctx exports it")
        head = with_kind(head, check_kind(Kind(**kind)))
    if record.get("family") is not None:
        if (family := Family.read(record["family"])) is None:
            raise InvalidError("family is not as gridctx exports it")
        head = family.stamped_on(head)
    return head


def read_document(record: dict[str, Any]) -> Document:
    if ATTACHMENTS in record:
        if not isinstance(record[ATTACHMENTS], dict):
            raise InvalidError("its attachments are not as gridctx exports them")
        record = record | {ATTACHMENTS: record[ATTACHMENTS].get("list", {})}
    notes = {key: read_stored(record[name], name) for key, name in EXPORTED_NAMES.items() if name in record}
    return {part: read_stored(record[part], part) for part in PARTS} | {NOTES: notes}


def read_commits(record: dict[str, Any]) -> Iterator[Commit]:
    """Yield commits of the right shape. Their growth is left for whoever applies them."""
    if type(record["commits"]) is not list or not record["commits"]:
        raise InvalidError("commits must be a list that is not empty")
    for index, data in enumerate(record["commits"]):
        try:
            commit = _read_commit(data)
            Commit.decode(commit.encode())
        except (CorruptError, InvalidError, LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise InvalidError(f"commits[{index}] is not as gridctx exports a commit") from None
        yield commit


def read_trimmed(record: dict[str, Any]) -> Trimmed | None:
    """Return what the first commit stands for, if the history has been trimmed. Call `read_commits` first."""
    if (data := record["commits"][0].get("trimmed")) is None:
        return None
    try:
        ids = bytes.fromhex(data["ids"])
        keys = {bytes.fromhex(key): version for key, version in data["keys"].items()}
        if not ids or len(ids) % ID_SIZE or not all(map(is_count, keys.values())):
            raise ValueError
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InvalidError("commits[0] is not as gridctx exports a commit") from None
    return Trimmed(ids, keys)


def _write_trimmed(history: WholeHistory) -> dict[str, Any]:
    """One commit stands for all that have been trimmed, and has their last tip as its id."""
    origin = history.origin
    commit = Commit(origin.tip, origin.updated_at, "", 0, 0, diff(EMPTY, origin.document), {})
    keys = {key.hex(): version for key, version in origin.keys.items()}
    return _write_commit(commit) | {"trimmed": {"ids": history.trimmed_ids.hex(), "keys": keys}}


def _write_commit(commit: Commit) -> dict[str, Any]:
    """It keeps all that goes into the commit's tip."""
    return {
        "id": commit.id.hex(),
        "time": to_datetime(commit.time).isoformat(),
        "service": commit.service,
        "flags": commit.flags,
        "changes": list(map(_write_op, commit.ops)),
        "meta": {name: write_stored(value) for name, value in commit.meta.items()},
    }


def _write_op(op: Op) -> dict[str, Any]:
    change: dict[str, Any] = {"op": OPERATIONS[op.kind], "path": list(map(write_stored, op.path))}
    if op.guard:
        change["guard"] = op.guard
    if op.kind != DELETE:
        change["value"] = write_stored(op.value)
    return change | {"start": op.start, "removed": op.removed} if op.kind == SPLICE else change


def _read_commit(data: Any) -> Commit:
    id, time = bytes.fromhex(data["id"]), to_microseconds(datetime.fromisoformat(data["time"]))
    if len(id) != ID_SIZE:
        raise ValueError
    meta = {name: read_stored(value, name) for name, value in data["meta"].items()}
    return Commit(id, time, data["service"], data["flags"], 0, list(map(_read_op, data["changes"])), meta)


def _read_op(change: Any) -> Op:
    kind = OPERATIONS.index(change["op"])
    path = tuple(read_stored(step, "path") for step in change["path"])
    value = None if kind == DELETE else read_stored(change["value"], "value")
    op = Op(kind, path, value, change.get("guard", 0))
    return op._replace(start=change["start"], removed=change["removed"]) if kind == SPLICE else op
