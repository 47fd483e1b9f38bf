"""The state of a memory block: those of its fields that hold data and differ from the block as it was given."""

from collections import deque
from copy import copy, deepcopy
from enum import Enum
from typing import Any

from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.schema import BaseComponent
from pydantic import BaseModel, ValidationError

from gridctx import InvalidError, to_json
from gridctx.adapters.llamaindex._messages import is_storable, plain

Block = BaseMemoryBlock[Any]

_CONTAINERS = (list, dict, set, deque)


def restore(given: Block, stored: dict[str, Any]) -> Block:
    """Return a copy with data of its own. It shares the rest, such as a model or a vector store."""
    names = _data_fields(given)
    block = given.model_copy(update={name: deepcopy(value) if name in names else _own(value) for name, value in given})
    block.__pydantic_private__ = _own(given.__pydantic_private__)
    for name in names:
        if name in stored:
            try:
                block.__pydantic_validator__.validate_assignment(block, name, deepcopy(stored[name]))
            except ValidationError:  # which would quote the value
                raise InvalidError(f"what is stored does not fit the field {name} of block {given.name!r}") from None
    return block


def changes(given: Block, block: Block, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields to store. Settings stay out, so that the application can change them."""
    fields, names = {}, _data_fields(given)
    for name, field in type(given).model_fields.items():
        was = getattr(given, name)
        if name not in names and not field.exclude and isinstance(was, _CONTAINERS) and getattr(block, name) != was:
            raise InvalidError(f"block {given.name!r} has changed its field {name}, whose type cannot be stored")
    for name in names:
        value = plain(getattr(block, name))
        if to_json(value, name=f"{given.name}.{name}") != to_json(plain(getattr(given, name))) or name in stored:
            fields[name] = value
    return fields


def _own(value: Any) -> Any:
    """Copy containers, so that no session sees what another puts in them. Other objects stay shared."""
    if not isinstance(value, _CONTAINERS):
        return value
    mine = copy(value)
    if not isinstance(mine, set):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            mine[key] = _own(item)
    return mine


def _data_fields(block: Block) -> list[str]:
    fields = type(block).model_fields
    return [name for name, field in fields.items() if not field.exclude and _is_data(getattr(block, name))]


def _is_data(value: object) -> bool:
    if isinstance(value, BaseComponent | BasePromptTemplate):
        return False
    if isinstance(value, BaseModel | dict):
        return all(map(_is_data, dict(value).values()))
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, Enum) or is_storable(value)
