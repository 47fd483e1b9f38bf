"""Chat messages as plain data, and back.

LlamaIndex's own dump turns bytes into text, and its validation refuses a path that this machine lacks.
"""

from collections.abc import Iterable
from enum import Enum
from io import IOBase
from pathlib import Path, PurePath
from typing import Any

from llama_index.core.base.llms.types import BaseContentBlock, ChatMessage, ContentBlock
from pydantic import AnyUrl, BaseModel, TypeAdapter

from gridctx import InvalidError, to_json

Entry = dict[str, Any]

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)


def is_storable(value: object) -> bool:
    try:
        to_json(value)
    except InvalidError:
        return False
    return True


def plain(value: Any) -> Any:
    """Return a copy that gridctx can store. What has no such form is left for the write to refuse by its path."""
    if value is None or type(value) in (str, bytes, int, float, bool):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(plain(item) for item in value)
    if isinstance(value, BaseContentBlock):
        return {name: plain(item) for name, item in value if item is not None}
    if is_storable(value):
        return value
    if isinstance(value, BaseModel):
        return plain(value.model_dump())
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, IOBase):
        value.seek(0)
        return value.read()
    return str(value) if isinstance(value, AnyUrl | PurePath) else value


def to_entries(messages: Iterable[ChatMessage]) -> list[Entry]:
    if isinstance(messages, ChatMessage) or not isinstance(messages, Iterable):
        raise InvalidError(f"messages must be a list, not a {type(messages).__name__}")
    entries = []
    for message in messages:
        if not isinstance(message, ChatMessage):
            raise InvalidError(f"a message must be a ChatMessage, not a {type(message).__name__}")
        entries.append(plain(message))
    return entries


def to_messages(entries: Iterable[Entry], key: str) -> list[ChatMessage]:
    try:
        return [_message(entry) for entry in entries]
    except (KeyError, TypeError, ValueError):  # pydantic's error would quote the message
        raise InvalidError(f"context {key!r} has a message that this LlamaIndex cannot read") from None


def _message(entry: Entry) -> ChatMessage:
    message = ChatMessage(role=entry["role"], blocks=[_block(block) for block in entry["blocks"]])
    message.additional_kwargs = dict(entry["additional_kwargs"])  # validation would add its "images" once more
    return message


def _block(stored: Entry) -> ContentBlock:
    fields = dict(stored)
    path = fields.pop("path", None)
    if fields["block_type"] == "citable":
        fields["content"] = [_block(inner) for inner in fields["content"]]
    elif fields["block_type"] == "citation":
        fields["cited_content"] = _block(fields["cited_content"])
    block = _BLOCK.validate_python(fields)
    return block if path is None else block.model_copy(update={"path": Path(path)})
