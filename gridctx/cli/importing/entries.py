"""What every source yields, and how an entry becomes a plain record."""

from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from gridctx.admin.import_forms import Fields, fold, normalise, overrule, read_name
from gridctx.errors import InvalidError
from gridctx.values.times import read_time


class Entry(NamedTuple):
    """A record as it was read, or the reason why it could not be."""

    place: str
    data: Any = None
    size: int = 0
    """The length of its JSON."""
    problem: str | None = None
    id: str | None = None
    """The source's own name for it, which comes before the record's."""
    fallback_id: str | None = None
    expires_at: datetime | None = None
    message_times: Sequence[object] = ()
    progress: float | None = None
    """How much of the source has been read, from 0 to 1, where that is known."""


def too_large(limit: int) -> str:
    return f"the record is over {limit >> 20} MiB; raise --max-record"


def to_record(entry: Entry, zone: tzinfo, owner_key: str | None) -> dict[str, Any]:
    """Return the plain record, or raise `InvalidError`. A field that the source overrules is kept as a leftover."""
    if entry.problem:
        raise InvalidError(entry.problem)
    record = normalise(entry.data, zone=zone)
    owner = None if owner_key is None else _owner(entry.data, owner_key)
    for field, value in (("id", entry.id), ("owner", owner), ("expires_at", entry.expires_at)):
        if value is not None:
            record = overrule(record, field, value)
    if record["id"] is None:
        if entry.fallback_id is None:
            raise InvalidError("the record has no id or sessionId, and no file of its own to be named by")
        record["id"] = entry.fallback_id
    if times := [time for value in entry.message_times if (time := read_time(value, "a message's created_at", zone))]:
        record["created_at"] = record["created_at"] or min(times)
        record["updated_at"] = record["updated_at"] or max(times)
    return record


def _owner(data: Any, key: str) -> str:
    for step in key.split("."):
        data = Fields(data).get(fold(step)) if isinstance(data, Mapping) else None
    if not (owner := read_name(data, key)):
        raise InvalidError(f"the record has no {key}, which --owner-key names")
    return owner
