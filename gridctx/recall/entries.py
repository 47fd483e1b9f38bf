"""What of a context is searchable. No I/O.

An *entry* is a message, a document, or a text that a context declares in its state. Its digest covers all that the
index shows of it; and for a message every message before it, since those decide its place.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gridctx import Commit, Context, InvalidError
from gridctx.recall.arguments import dump_metadata
from gridctx.recall.terms import digest
from gridctx.values.times import read_time, to_microseconds

METADATA = "gridctx.metadata"
"""The key of `state` for the metadata of all of a context's entries."""
DECLARED = "gridctx.texts"
"""The key of `state` under which adapters keep `{name: [text, metadata, when it expires or None]}`."""

_UNSAID = ("system", "developer", "tool", "function")
_TEXT_KINDS = (None, "text", "input_text", "output_text", "message", "user-prompt")
_LONGEST_NAME = 64


class BadMetadataError(InvalidError):
    pass


class Entry(NamedTuple):
    digest: int
    text: str
    metadata: str
    """As JSON."""
    time: int | None
    label: str = ""
    """Who spoke. It is searched with the text, but is not part of it."""
    message_index: int | None = None


def of_document(ctx: Context) -> list[Entry]:
    match ctx.slots:
        case {"text": str(text), "metadata": dict(metadata), "time": time}:
            return [_entry(None, text, json.dumps(metadata), to_microseconds(time))]
    return []


def of_context(ctx: Context, now: int) -> list[Entry]:
    """Whatever is not understood is left out: any writer can put anything in a context."""
    shared, entries = _shared_metadata(ctx), list[Entry]()
    for index, message in enumerate(ctx.messages):
        role = _name(message, "role")
        if role not in _UNSAID and (text := "\n".join(_texts(message))).strip():
            facts = json.dumps(shared | ({"role": role} if role else {}))
            before = entries[-1].digest if entries else 0
            entries.append(_entry(before, text, facts, _own_time(message), _name(message, "name"), index))
    for name, text, own, _ in _declared(ctx, now):
        with suppress(InvalidError):
            entries.append(_entry(name, text, dump_metadata(shared | own), None))
    return entries


def next_expiry(ctx: Context, now: int) -> int | None:
    """Return when the context, or the first of its texts, expires."""
    times = [end for *_, end in _declared(ctx, now) if end is not None]
    return min(times + ([to_microseconds(ctx.expires_at)] if ctx.expires_at else []), default=None)


def message_times(count: int, earlier: Mapping[int, int], commits: Sequence[Commit]) -> list[int | None]:
    """Return when each of `count` messages was added, from the times by index before some commits, and those."""
    changes = [(commit, each) for commit in commits for each in commit.changes if each.path == ("messages",)]
    resets = [place for place, (_, each) in enumerate(changes) if each.op == "set"]
    changes = changes[resets[-1] :] if resets else changes
    before = count - sum(len(each.value) - each.removed for _, each in changes)
    times = [earlier.get(index) for index in range(0 if resets else before)]
    for commit, each in changes:
        start = each.start if each.op == "splice" else len(times)
        times[start : start + each.removed] = [to_microseconds(commit.time)] * len(each.value)
    return times


def _shared_metadata(ctx: Context) -> dict[str, Any]:
    try:
        return dict(json.loads(dump_metadata(ctx.state.get(METADATA, {}))))
    except InvalidError as error:
        raise BadMetadataError(f"state[{METADATA!r}] of context {ctx.id!r} cannot be indexed: {error}") from None


def _declared(ctx: Context, now: int) -> Iterator[tuple[str, str, dict[str, Any], int | None]]:
    declared = ctx.state.get(DECLARED)
    for name, each in declared.items() if isinstance(declared, dict) else ():
        match name, each:
            case str(), [str(text), dict(own), int() | None as end] if text.strip() and (end is None or end > now):
                yield name, text, own, end and min(end, 1 << 62)


def _entry(
    place: object, text: str, metadata: str, time: int | None, label: str = "", index: int | None = None
) -> Entry:
    data = json.dumps([place, metadata, time, label, index]) + text
    return Entry(digest(data.encode(errors="surrogatepass")), text, metadata, time, label, index)


def _texts(value: Any) -> Iterator[str]:
    """In the forms of OpenAI, Anthropic, Gemini, LlamaIndex and pydantic-ai. Tools and thoughts are left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _texts(part)
    elif isinstance(value, dict) and not value.get("thought"):
        kind = value.get("type") or value.get("part_kind") or value.get("block_type")
        if kind in _TEXT_KINDS or kind in ("human", "ai") or "role" in value:
            fields = (value.get(field) for field in ("content", "text", "parts", "blocks"))
            yield from _texts(next(filter(None, fields), None))


def _name(message: Any, field: str) -> str:
    for holder in (message, message.get("content") if isinstance(message, dict) else None):
        if isinstance(holder, dict) and isinstance(name := holder.get(field), str) and name.isprintable():
            return name[:_LONGEST_NAME]
    return ""


def _own_time(message: Any) -> int | None:
    """An import makes one commit of a whole conversation, so a message's own word comes first."""
    for field in ("timestamp", "created_at") if isinstance(message, dict) else ():
        with suppress(InvalidError, ArithmeticError):
            if time := read_time(message.get(field), field):
                return to_microseconds(time)
    return None
