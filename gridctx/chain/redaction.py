"""A history with a text masked in every version of it. Ids, times and versions stay; tips change with the bytes.

It is versions that are masked, not operations: a text can be put together by several edits of one string.
"""

from collections.abc import Iterator
from typing import Any

from gridctx.chain.chronicle import Chronicle
from gridctx.chain.commit import Commit, Entry, next_tip, read_ops, write_ops
from gridctx.errors import CorruptError, InvalidError
from gridctx.values.diff import diff_value, guarded
from gridctx.values.mask import KeysCollideError, Mask
from gridctx.values.ops import APPEND, DELETE, SET, Document, Op, apply, growth

SHORTEST = 6
"""A shorter text is too likely to stand elsewhere by chance, as `role` does, and masking cannot be undone."""
_FILLS = "*#~_=+%@!?^$&;:|"


def redact(chronicle: Chronicle, text: str) -> tuple[Chronicle, int]:
    """Return the masked history, and the number of commits that held the text. A trimmed past counts as one."""
    for fill in (fill for fill in _FILLS if fill not in text):
        try:
            return _masked(chronicle, Mask(text, fill))
        except KeysCollideError:
            continue
        except (LookupError, TypeError, AttributeError):
            raise CorruptError("a stored commit does not fit the commits before it") from None
    raise InvalidError("the text is in a key, and every mask would make that equal to another key")


def _masked(chronicle: Chronicle, mask: Mask) -> tuple[Chronicle, int]:
    for commit, before in _replay(chronicle):
        for op in commit.ops:
            mask.note_growth(*_change(before, op))

    origin = chronicle.origin
    document = {part: mask.value(value) for part, value in origin.document.items()}
    if held := int(mask.count > 0):  # replicas would trust their copies under the old tip
        origin = origin._replace(document=document, tip=next_tip(origin.tip, b"redacted"))
    tip, entries, commits = origin.tip, list[Entry](), list[Commit]()
    owned: dict[int, Any] = {}
    for commit, before in _replay(chronicle):
        ops = guarded(document, [masked for op in commit.ops for masked in _mask_op(mask, before, op)])
        masked = commit._replace(ops=ops, growth=growth(document, ops), meta=_mask_meta(mask, commit.meta))
        old = chronicle.entries[len(entries)]
        held += _content(masked) != _content(commit)
        document = apply(document, [ops], owned)
        tip = next_tip(tip, body := masked.encode())
        entries.append(Entry(old.version, tip, body))
        commits.append(masked)
    return (Chronicle(origin, chronicle.trimmed_ids, entries, commits) if held else chronicle), held


def _replay(chronicle: Chronicle) -> Iterator[tuple[Commit, Document]]:
    """Yield each commit with the document before it, which the next step changes in place."""
    document = chronicle.origin.document
    owned: dict[int, Any] = {}
    for commit in chronicle.commits:
        yield commit, document
        document = apply(document, [commit.ops], owned)


def _change(document: Document, op: Op) -> tuple[Any, Any]:
    """Return the str or bytes that an operation changes, and what it becomes; or else None twice."""
    parent: Any = document
    for step in op.path[:-1]:
        parent = parent[step]
    old: Any = parent.get(op.path[-1]) if isinstance(parent, dict) else parent[op.path[-1]]
    if type(old) not in (str, bytes) or op.kind == DELETE:
        return None, None
    if op.kind == SET:
        return old, op.value
    return old, old + op.value if op.kind == APPEND else old[: op.start] + op.value + old[op.start + op.removed :]


def _mask_op(mask: Mask, before: Document, op: Op) -> list[Op]:
    path = _mask_path(mask, op.path)
    old, new = _change(before, op)
    if old is None or op.kind == SET:
        return [op._replace(path=path, value=mask.value(op.value), guard=0)]
    masked = mask.value(old), mask.value(new)
    if masked == (old, new):
        return [op._replace(path=path, guard=0)]
    ops: list[Op] = []
    diff_value(*masked, path, ops)
    return ops


def _mask_path(mask: Mask, path: Any) -> tuple[Any, ...]:
    return path[0], *(mask.value(step, is_key=True) for step in path[1:])


def _mask_meta(mask: Mask, meta: dict[str, Any]) -> dict[str, Any]:
    masked = dict(meta)
    if "result" in meta:
        masked["result"] = mask.value(meta["result"])
    if "replaced" in meta:
        masked["replaced"] = [list(_mask_path(mask, path)) for path in meta["replaced"]]
    if "set_aside" in meta:
        ops = read_ops(meta["set_aside"])
        masked["set_aside"] = write_ops(
            [op._replace(path=_mask_path(mask, op.path), value=mask.value(op.value)) for op in ops]
        )
    return masked


def _content(commit: Commit) -> bytes:
    """Without what is derived from the commits before it."""
    return commit._replace(ops=[op._replace(guard=0) for op in commit.ops], growth=0).encode()
