"""Which of a context's messages and slots go into an answer. No I/O."""

from typing import Any

from gridctx import Context, InvalidError, to_json
from gridctx.server.mcp.answers import MOST_PAGE, ROOM, Conversation, Message, cut, dump, fitting, note
from gridctx.server.mcp.arguments import ReadContext

_MOST_MESSAGE = _MOST_SLOTS = 4000
_DEEPEST = 64  # clients' parsers give up on deep JSON


def page_of(ctx: Context, given: ReadContext) -> Conversation:
    total, most = len(ctx.messages), MOST_PAGE if given.limit == 1 else _MOST_MESSAGE
    all_slots = to_json(ctx.slots, name="slots")
    slots = _slots(all_slots)
    wanted = [_message(index, ctx.messages[index], given.offset, most) for index in _nearest_first(total, given)]
    messages = sorted(fitting(wanted, ROOM - len(dump(slots))), key=lambda each: each.index)
    return Conversation(
        context_id=ctx.id,
        owner=ctx.owner,
        total_messages=total,
        messages=messages,
        next_start=messages[-1].index + 1 if messages and messages[-1].index + 1 < total else None,
        slots=slots,
        note=note(
            len(messages) < len(wanted) and f"Only {len(messages)} of the {len(wanted)} messages fit.",
            any(each.next_offset for each in messages)
            and "Long messages are cut. Go on through one with its index as start, limit 1, and its next_offset.",
            len(slots) < len(all_slots) and f"Slots left out as too large: {len(all_slots) - len(slots)}.",
        ),
    )


def check_place(given: ReadContext) -> None:
    if given.around is not None and given.start is not None:
        raise InvalidError("give around or start, not both")
    if given.offset and given.limit != 1:
        raise InvalidError("offset is a place in one message, so it needs limit 1")


def _nearest_first(total: int, given: ReadContext) -> list[int]:
    """So whatever has to be left out is at the edges, and the rest has no gaps."""
    anchor = given.start if given.around is None else given.around
    if anchor is None:
        anchor = total
    elif anchor >= max(total, 1):
        raise InvalidError(f"there is no such message: the context has {total}, counted from 0")
    first = max(anchor - given.limit, 0) if given.start is None else anchor
    indexes = range(first, min(anchor + given.limit, total))
    return sorted(indexes, key=lambda index: abs(index - anchor))[: given.limit]


def _message(index: int, stored: object, offset: int, most: int) -> Message:
    text = dump(message := to_json(stored, name="message"))
    if not offset and len(text) <= most and _is_shallow(message):
        return Message(index=index, message=message, part=None, next_offset=None)
    end = offset + len(part := cut(text[offset:], most))
    return Message(index=index, message=None, part=part, next_offset=end if end < len(text) else None)


def _slots(slots: dict[str, Any]) -> dict[str, Any]:
    """The smallest come first, so that one large slot does not push out the rest."""
    kept = dict(fitting(sorted(slots.items(), key=lambda slot: len(dump(slot))), _MOST_SLOTS))
    return {name: value for name, value in slots.items() if name in kept and _is_shallow(value)}


def _is_shallow(value: object, depth: int = _DEEPEST) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in items)
