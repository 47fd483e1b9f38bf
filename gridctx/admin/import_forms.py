"""A conversation, as other stores keep it, to one plain shape. No I/O, and no field is dropped."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any
from uuid import UUID

from gridctx.chat.notes import EXPORTED_NAMES, LONGEST_TITLE, check_labels, check_title
from gridctx.chat.trees import read_tree
from gridctx.errors import InvalidError
from gridctx.values.times import read_time

LEFTOVERS = "gridctx.imported"
"""The key of `state` under which an import keeps the fields that have no other place."""

FORMAT = 2
"""Of an export."""

POSITION = "position"
"""The field that marks the first and the last line of an export. It says nothing of the context."""

_PARTS = ("slots", "user", "state")
_TIMES = {"created_at": ("createdat",), "updated_at": ("updatedat", "lastactive"), "expires_at": ("expiresat",)}
_CONVERSATIONS = ("messages", "history", "conversation", "conversations", "chatmessages", "turns", "mapping", "chat")
_SPEAKERS = ("role", "sender", "speaker", "author", "from")
_FIELD_NAME = re.compile(r"[A-Za-z_]{1,30}")
_MOST_SHOWN = 8
_BETWEEN_WORDS = re.compile(r"\s|(?<!^)[_-]")  # MongoDB's `_id` is not `id`


def normalise(data: object, *, zone: tzinfo | None = None) -> dict[str, Any]:
    """Return what `tidy` does, with a tree turned into messages and what an export has for the rest of it."""
    record = tidy(data, zone=zone)
    if "tree" in record:
        record["messages"], notes = read_tree(record.pop("tree"), record.pop("current"))
        record |= {EXPORTED_NAMES[key]: value for key, value in notes.items()}
    return record


def tidy(data: object, *, zone: tzinfo | None = None) -> dict[str, Any]:
    """Return a record or a bare list of messages in the plain shape, which shares its values with `data`.

    It has `id`, `namespace`, `owner`, the three times, `messages`, `slots`, `user` and `state`. It may have `title`,
    `labels`, `turns`, or `tree` and `current`; and an export has `gridctx` and more of its own. A time with no zone is
    in `zone`, or UTC. To tidy it again changes nothing.
    """
    if isinstance(data, list | tuple):
        data = {"messages": data}
    if not isinstance(data, Mapping):
        raise InvalidError(f"a record must be an object or a list of messages, not {_kind(data)}")
    fields = Fields(data)
    is_export = "gridctx" in fields
    record: dict[str, Any] = {
        "id": _id(fields),
        "namespace": _namespace(fields.take("namespace")),
        "owner": read_name(fields.take("owner"), "owner"),
    }
    metadata = Fields({} if is_export else fields.take_object("metadata") or {})
    record |= {name: _time(spellings, fields, metadata, zone) for name, spellings in _TIMES.items()}
    if is_export:
        return record | _export(fields)

    parts = {part: fields.take_object(part) for part in _PARTS}
    record |= _card(fields)
    messages = _messages(fields)
    if not messages and fields.get("tree") is not None and (messages is None or "current" in fields):
        messages = []
        record |= {"tree": fields.take("tree"), "current": fields.take("current")}
    if _are_chats(messages):
        raise InvalidError("its messages are themselves conversations, in a shape that is not known")
    turns = None if messages or not isinstance(fields.get("turns"), list | tuple) else fields.take("turns")
    if messages is None and turns is None and all(part is None for part in parts.values()):
        cause = "the record has none of messages, history, turns, state, slots and user"
        raise InvalidError(f"{cause}: it has {show_fields(data)}")
    if (
        messages is None
        and turns is None
        and (lists := [key for key, value in fields.rest().items() if _has_objects(value)])
    ):
        if _are_chats(fields.rest()[lists[0]]):
            raise InvalidError(f"{lists[0]!r:.80} holds several conversations, in a shape that is not known")
        raise InvalidError(f"the record has no messages or history; if {lists[0]!r:.80} holds them, rename it")
    record |= {"messages": messages or []} | {name: part or {} for name, part in parts.items()}
    leftovers = fields.rest() | ({"metadata": rest} if (rest := metadata.rest()) else {})
    if turns:
        record["turns"], extras = _turns(turns)
        # It is laid over each turn's state, where anything but the leftovers could hide a value.
        state = record["state"]
        record["state"] = {LEFTOVERS: state.pop(LEFTOVERS)} if LEFTOVERS in state else {}
        leftovers |= {name: value for name, value in (("state", state), ("turns", extras)) if value}
    return keep(record, leftovers)


def keep(record: dict[str, Any], leftovers: dict[Any, Any]) -> dict[str, Any]:
    """Return a plain record with more fields under `LEFTOVERS`."""
    if not leftovers:
        return record
    if "gridctx" in record:
        raise InvalidError(f"an export has no place for {next(iter(leftovers))!r:.80}")
    kept = record["state"].get(LEFTOVERS, {})
    in_turns = any(LEFTOVERS in turn.get("state", ()) for turn in record.get("turns", ()))
    if in_turns or not isinstance(kept, dict) or kept.keys() & leftovers.keys():
        raise InvalidError(f"{next(iter(leftovers))!r:.80} has no place, and state[{LEFTOVERS!r}] is taken")
    return record | {"state": record["state"] | {LEFTOVERS: kept | leftovers}}


def overrule(record: dict[str, Any], field: str, value: object) -> dict[str, Any]:
    """Return a plain record with what its source knows better. The record's own value is kept as a leftover."""
    return keep(record, {} if record[field] in (None, value) else {field: record[field]}) | {field: value}


def fold(key: object) -> object:
    """Return what `sessionId`, `session_id` and `Session ID` have in common."""
    return _BETWEEN_WORDS.sub("", key).lower() if isinstance(key, str) else key


def show_fields(data: Mapping[Any, Any]) -> str:
    """Name an object's fields for an error. A key that is not like a field's name may be a user's text."""
    names = [key for key in data if isinstance(key, str) and _FIELD_NAME.fullmatch(key)][:_MOST_SHOWN]
    if not names:
        return "other fields" if data else "no fields"
    return ", ".join(names) + (" and more" if len(names) < len(data) else "")


def read_name(value: object, field: str) -> str | None:
    """Return an id, an owner or a namespace as text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, UUID) or (isinstance(value, int) and not isinstance(value, bool) and abs(value) < 10**256):
        return str(value)
    raise InvalidError(f"{field} must be text or a whole number")


class Fields:
    """An object's fields by their folded names. What is not taken is the rest."""

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self._fields: dict[object, tuple[Any, Any]] = {}
        for key, value in data.items():
            if (name := fold(key)) in self._fields:
                raise InvalidError(f"the keys {self.spelling(name)!r:.80} and {key!r:.80} name the same field")
            self._fields[name] = key, value

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def spelling(self, name: object) -> Any:
        return self._fields.get(name, (name, None))[0]

    def get(self, name: object) -> Any:
        return self._fields.get(name, (name, None))[1]

    def take(self, name: object) -> Any:
        return self._fields.pop(name, (name, None))[1]

    def take_object(self, name: str) -> dict[Any, Any] | None:
        """Take a copy of an object, which may have been saved as text. Any other value stays in the rest."""
        if isinstance(text := self.get(name), str) and text.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                self._fields[name] = self.spelling(name), json.loads(text)
        if isinstance(self.get(name), Mapping):
            return dict(self.take(name))
        if self.get(name) is None:
            self.take(name)
        return None

    def rest(self) -> dict[Any, Any]:
        return dict(self._fields.values())


def _id(fields: Fields) -> str | None:
    """Where there are both, the shape says which is the id, and the other is left over."""
    for name in ("sessionid", "id") if "history" in fields else ("id", "sessionid"):
        spelling = fields.spelling(name)
        if (id := read_name(fields.take(name), spelling)) is not None:
            return id
    match fields.take("_id"):
        case {"$oid": value} | value:
            return read_name(value, "_id")


def _card(fields: Fields) -> dict[str, Any]:
    """Take a title and labels. Those that `describe` would refuse stay in the rest."""
    card: dict[str, Any] = {}
    if isinstance(title := fields.get("title"), str):
        line = " ".join(title.split())
        card["title"] = check_title(line[:LONGEST_TITLE])
        if len(line) <= LONGEST_TITLE:
            fields.take("title")
    with suppress(InvalidError):
        labels = check_labels(fields.get("labels"))
        card["labels"] = {name: value for name, value in labels.items() if value is not None}
        fields.take("labels")
    return card


def _has_objects(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value)


def _are_chats(items: list[Any] | None) -> bool:
    return bool(items) and all(map(_is_chat, items or ()))


def _is_chat(item: object) -> bool:
    """It is no one's words, and holds messages: by the name of a field, or by their looks."""
    if not isinstance(item, Mapping) or _has_speaker(item):
        return False
    return any(
        (fold(key) in _CONVERSATIONS and isinstance(value, list | Mapping))
        or (isinstance(value, list) and any(map(_has_speaker, value)))
        for key, value in item.items()
    )


def _has_speaker(item: object) -> bool:
    return isinstance(item, Mapping) and any(fold(key) in _SPEAKERS for key in item)


def _namespace(value: object) -> list[str]:
    names = value if isinstance(value, list | tuple) else [] if value in (None, "") else [value]
    return [read_name(name, "a namespace") or "" for name in names]


def _time(names: tuple[str, ...], fields: Fields, metadata: Fields, zone: tzinfo | None) -> datetime | None:
    for place, prefix in ((fields, ""), (metadata, "metadata.")):
        for name in names:
            field = prefix + place.spelling(name)
            if moment := read_time(place.take(name), field, zone):
                return moment
    return None


def _messages(fields: Fields) -> list[Any] | None:
    found = [_list(fields, name) for name in ("messages", "history") if name in fields]
    if len(found) == 2 and all(found):
        raise InvalidError("the record has both messages and history; rename the one that is not the conversation")
    return max(found, key=len, default=None)


def _list(fields: Fields, name: str, prefix: str = "") -> list[Any]:
    spelling, value = fields.spelling(name), fields.take(name)
    if not isinstance(value, list | tuple | None):
        raise InvalidError(f"{prefix}{spelling} must be a list, not {_kind(value)}")
    return list(value or ())


def _turns(given: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the turns, and by their index the fields of theirs that have no place."""
    turns, extras = [], {}
    for index, data in enumerate(given):
        fields = Fields(data if isinstance(data, Mapping) else {})
        state = fields.take_object("state")
        if state is None and "messages" not in fields:
            raise InvalidError(f"turns[{index}] must be an object with messages or a state")
        turn = {"messages": _list(fields, "messages", f"turns[{index}].")}
        turns.append(turn if state is None else turn | {"state": state})
        if rest := fields.rest():
            extras[str(index)] = rest
    return turns, extras


def _export(fields: Fields) -> dict[str, Any]:
    """Its parts may be tagged, so nothing can be added to them."""
    if str(fields.get("gridctx")).startswith("encrypted/"):
        raise InvalidError("it is a line of an encrypted export, which `gridctx import` decrypts")
    if type(version := fields.take("gridctx")) is not int or not 1 <= version <= FORMAT:
        raise InvalidError(f"the field gridctx must be 1 to {FORMAT}; if a newer gridctx wrote this export, upgrade")
    record: dict[str, Any] = {"gridctx": version, "messages": _list(fields, "messages")}
    for part in _PARTS:
        record[part] = fields.take_object(part) or {}
    if "commits" in fields:
        record["commits"] = _list(fields, "commits")
    record |= {name: fields.take(name) for name in ("generation", "kind", "family") if name in fields}
    record |= {name: fields.take(fold(name)) for name in EXPORTED_NAMES.values() if fold(name) in fields}
    fields.take(POSITION)
    fields.take("messageids")  # they are for people, and follow from the rest
    return keep(record, fields.rest())


def _kind(value: object) -> str:
    kinds = {str: "text", dict: "an object", bool: "true or false", int: "a number", float: "a number"}
    return "null" if value is None else kinds.get(type(value), type(value).__qualname__)
