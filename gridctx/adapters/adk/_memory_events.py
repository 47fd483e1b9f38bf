"""Events as memories: what is kept of one that is copied, and which stored ones a search may show. No I/O."""

from collections.abc import Sequence
from typing import Any

from google.adk.events import Event
from google.genai.types import Content

_REWIND = "rewindBeforeInvocationId"


def texts_of(content: Content | None) -> list[str]:
    return [part.text for part in (content.parts if content else None) or () if part.text and not part.thought]


def copy_of(event: Event) -> dict[str, Any]:
    """In the session service's form, with only what was said. One that says nothing still marks a rewind's place."""
    copy = {"id": event.id, "invocationId": event.invocation_id, "author": event.author, "timestamp": event.timestamp}
    if event.content and (texts := texts_of(event.content)):
        copy["content"] = {"role": event.content.role, "parts": [{"text": text} for text in texts]}
    if rewind := event.actions.rewind_before_invocation_id:
        copy["actions"] = {_REWIND: rewind}
    return copy


def standing(messages: Sequence[Any]) -> dict[int, dict[str, Any]]:
    """Return the events by their place, less those that a rewind has undone. A rewind can undo a rewind."""
    events = [message if isinstance(message, dict) else {} for message in messages]
    starts = {event.get("invocationId"): place for place, event in reversed(list(enumerate(events)))}
    kept, place = {}, len(events) - 1
    while place >= 0:
        if rewind := events[place].get("actions", {}).get(_REWIND):
            place = min(place, starts.get(rewind, place))
        else:
            kept[place] = events[place]
        place -= 1
    return kept


def says(event: dict[str, Any], text: str) -> bool:
    """The index has an event's place as it was, and the application may have cut the session since."""
    parts = event.get("content", {}).get("parts", ())
    return text in "\n".join(part["text"] for part in parts if part.get("text") and not part.get("thought"))
