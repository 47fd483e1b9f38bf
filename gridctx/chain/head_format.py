"""Heads as records. Whatever the bytes, decoding gives a head whose every field is sound, or `CorruptError`."""

from functools import lru_cache
from typing import Any

from gridctx.chain import record
from gridctx.chain.block import read_ref
from gridctx.chain.bounds import LIMIT, is_count, is_number
from gridctx.chain.commit import ID_SIZE, TIP_SIZE
from gridctx.chain.head import KIND, Head, HeldLock, HistoryEdits, Span
from gridctx.errors import CorruptError
from gridctx.values.codec import MAX_DEPTH, NewerFormatError, is_deeper, pack_tuples, unpack_tuples

_FIELDS_OF_FORMAT_1 = Head._fields.index("epoch")
_needs_no_reading = frozenset({bytes, int}).issuperset


def encode_head(head: Head, nonce: bytes = b"", *, compress: bool = False) -> bytes:
    """A fresh nonce keeps a grid value from ever repeating, which compare-and-set relies on."""
    return record.wrap(record.Kind.HEAD, pack_tuples((nonce, *head)), compress=compress)


def decode_head(data: bytes) -> Head:
    _, *fields = read_fields(record.Kind.HEAD, data, 1 + _FIELDS_OF_FORMAT_1, 1 + len(Head._fields))
    head = checked_head(Head(*fields))
    if len(fields) == _FIELDS_OF_FORMAT_1:  # which does not say what has been flushed or edited, nor its kind
        meta = head.meta | {KIND: False} if head.version else head.meta
        edits = ((head.version, 0),) if head.version else ()
        return head._replace(unflushed=len(head.commits), meta=meta, edits=edits)
    return head


def read_fields(kind: record.Kind, data: bytes, least: int, most: int) -> tuple[Any, ...]:
    """Return the items of a record whose body is an array of plain MessagePack."""
    body = record.unwrap(kind, data)
    try:
        fields = unpack_tuples(body)
    except (TypeError, ValueError):
        fields = None
    if type(fields) is not tuple or len(fields) < least:
        raise CorruptError(f"a stored {kind.name.lower()} is malformed")
    if len(fields) > most:  # to rewrite it would drop them
        raise NewerFormatError(kind.name.lower(), f"{len(fields)} fields")
    return fields


def checked_head(raw: Head) -> Head:
    """Return a head whose fields are as MessagePack gave them, checked and with their own classes."""
    try:
        return _checked(raw)
    except (TypeError, ValueError, LookupError):
        raise CorruptError("a stored head is malformed") from None


def _checked(raw: Head) -> Head:
    commits, meta = raw.commits, raw.meta
    numbers = raw.created_at, raw.updated_at, raw.used_at, raw.frozen_until, raw.messages, raw.size
    counts = raw.generation, raw.epoch, raw.unflushed, raw.ttl or 0, raw.renumbered_at
    if not (
        {*map(type, numbers + counts)} == {int}
        and min(numbers) > -LIMIT
        and min(counts) >= 0
        and max(numbers + counts) < LIMIT
        and (raw.ttl is None or type(raw.ttl) is int)
        and type(raw.spans) is tuple
        and type(commits) is tuple
        and type(raw.ids) is type(raw.tips) is type(raw.fence) is type(raw.claim) is type(raw.store) is bytes
        and len(raw.ids) == ID_SIZE * len(commits)
        and len(raw.tips) == TIP_SIZE * len(commits)
        and raw.unflushed <= len(commits)
        and (raw.owner is None or type(raw.owner) is str)
        and type(meta) is dict
        and not (meta and is_deeper(meta, MAX_DEPTH))
        and type(raw.deleting) is type(raw.is_confirmed) is bool
        and (raw.card is None or type(raw.card[0]) is int)
        and (raw.edits == () or all(type(version) is type(place) is int for version, place in raw.edits))
    ):
        raise ValueError
    spans, snapshot, past = _read_layout(raw.spans, raw.snapshot, raw.past)
    if not _needs_no_reading(map(type, commits)):
        commits = tuple(data if type(data) in (bytes, int) else read_ref(data) for data in commits)
    lock = None if raw.lock is None else _read_lock(raw.lock)
    return raw._replace(spans=spans, snapshot=snapshot, past=past, commits=commits, lock=lock)


def _read_lock(fields: Any) -> HeldLock:
    lock = HeldLock(*fields)
    if type(lock.token) is not bytes or not is_number(lock.until) or type(lock.holder) is not str:
        raise ValueError
    if type(lock.reply) is not bytes or type(lock.is_stopped) is not bool or type(lock.is_owned) is not bool:
        raise ValueError
    return lock


@lru_cache(1024)  # it stays the same from turn to turn
def _read_layout(rows: Any, snapshot_row: Any, past_fields: Any) -> tuple[tuple[Span, ...], Span | None, HistoryEdits]:
    spans, past = _read_spans(rows), _read_past(past_fields)
    snapshot = None if snapshot_row is None else _read_spans((snapshot_row,))[0]
    if snapshot and (not spans or snapshot.version > spans[-1].version):
        raise ValueError
    if past.origin and not (snapshot and past.origin[1:] == spans[0][1:] and snapshot.version >= past.origin.version):
        raise ValueError
    return spans, snapshot, past


def _read_past(fields: Any) -> HistoryEdits:
    edition, redactions, origin, trimmed_at, kept_since = fields
    if not (is_count(edition) and is_count(redactions) and is_number(trimmed_at) and is_number(kept_since)):
        raise ValueError
    return HistoryEdits(
        edition, redactions, None if origin is None else _read_spans((origin,))[0], trimmed_at, kept_since
    )


def _read_spans(rows: Any) -> tuple[Span, ...]:
    spans = []
    before = 0
    for ref, version, tip, messages in rows:
        if not (
            type(version) is type(messages) is int
            and before < version < LIMIT
            and -LIMIT < messages < LIMIT
            and type(tip) is bytes
            and len(tip) == TIP_SIZE
        ):
            raise ValueError
        spans.append(Span(read_ref(ref), version, tip, messages))
        before = version
    return tuple(spans)
