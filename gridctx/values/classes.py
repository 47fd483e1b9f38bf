"""Registered classes: how their objects are taken apart into fields and put together again.

Stored data holds only a name, which is looked up here and never imported. An object is rebuilt as it was:
`__init__` and validators do not run again. Names that start with `*` hold what an object has beside fields.
"""

import copy
import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from gridctx.errors import InvalidError

T = TypeVar("T")
Fields = dict[str, Any]

_BESIDE_FIELDS = (("*attributes", dict), ("*set", list), ("*extra", dict), ("*private", dict))


class Registered(NamedTuple):
    name: str
    cls: type
    fields: Callable[[Any], Fields]
    build: Callable[[Any, Fields], Any]
    """Returns None if this process's class cannot hold the fields. Ignores fields that it does not know."""


by_name: dict[str, Registered] = {}
by_class: dict[type, Registered] = {}


def register(cls: type[T], *, name: str | None = None) -> type[T]:
    """Let objects of a dataclass, an enum or a pydantic model be stored, and return the class.

    `name` is what is stored, the class's own name by default. It has to be the same in every process.
    """
    if not isinstance(cls, type):
        raise InvalidError("register takes a class, not an object")
    name = cls.__qualname__ if name is None else name
    if type(name) is not str or not name:
        raise InvalidError("the name of a registered class must be text, and not empty")
    if issubclass(cls, enum.Enum):
        entry = Registered(name, cls, lambda member: {"value": member.value}, _build_member)
    elif dataclasses.is_dataclass(cls):
        _refuse_built_in_base(cls)
        entry = Registered(name, cls, _dataclass_fields, _build_dataclass)
    elif is_model(cls):
        entry = Registered(name, cls, _model_fields, _build_model)
    else:
        raise InvalidError(f"cannot register {cls.__qualname__}: not a dataclass, enum or pydantic model")
    holder = by_name.get(name, entry).cls
    # A reloaded module or a notebook cell defines the same class again.
    if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
        raise InvalidError(f"the name {name!r} is already registered for {holder.__qualname__}")
    if by_class.get(cls, entry).name != name:
        raise InvalidError(f"{cls.__qualname__} is already registered as {by_class[cls].name!r}")
    by_name[name] = by_class[cls] = entry
    return cls


def is_well_formed(fields: Fields) -> bool:
    """Say whether what an object has beside its fields is stored as this module writes it."""
    for name, kind in _BESIDE_FIELDS:
        if name in fields and not (type(fields[name]) is kind and all(type(key) is str for key in fields[name])):
            return False
    return True


def is_model(cls: type) -> bool:
    """Say whether this is a pydantic model, without importing pydantic."""
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel) and hasattr(cls, "model_dump")


def as_message(model: Any, mode: str) -> Any:
    """Return a model's dict as an API takes it back: by its wire names, without the Nones that it never sent."""

    def prune(full: Any, given: Any) -> Any:
        if type(full) is type(given) is dict:
            return {key: prune(item, given.get(key)) for key, item in full.items() if item is not None or key in given}
        if type(full) is type(given) is list and len(full) == len(given):
            return list(map(prune, full, given))
        return full

    # Clients assign dicts into their own reply objects, and pydantic's warning about that would quote the text.
    dump = partial(model.model_dump, mode=mode, by_alias=True, warnings=False)
    return prune(dump(), dump(exclude_unset=True))


def _refuse_built_in_base(cls: type) -> None:
    try:
        if not inspect.isabstract(cls):
            object.__new__(cls)
    except TypeError:
        raise InvalidError(
            f"cannot register {cls.__qualname__}: it extends a built-in type, such as Exception or list, "
            "which holds more than its fields"
        ) from None


def _build_member(cls: Any, fields: Fields) -> Any:
    try:
        member = cls(fields["value"])
        return member if member.value == fields["value"] else None  # `_missing_` may offer a stand-in
    except (KeyError, ValueError, TypeError, ArithmeticError):
        return None


def _dataclass_fields(value: Any) -> Fields:
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    attributes = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), cached_property)
    }
    return {**fields, "*attributes": attributes} if attributes else fields


def _build_dataclass(cls: Any, fields: Fields) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            object.__setattr__(value, field.name, fields[field.name])
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.init:
            return None
    getattr(value, "__dict__", {}).update(fields.get("*attributes", {}))
    return value


def _model_fields(value: Any) -> Fields:
    fields = {name: item for name, item in vars(value).items() if name in type(value).model_fields}
    fields["*set"] = sorted(value.model_fields_set)
    if value.__pydantic_extra__:
        fields["*extra"] = value.__pydantic_extra__
    if value.__pydantic_private__:
        fields["*private"] = value.__pydantic_private__
    return fields


def _build_model(cls: Any, fields: Fields) -> Any:
    if any(field.is_required() and name not in fields for name, field in cls.model_fields.items()):
        return None
    known = {name: item for name, item in fields.items() if name in cls.model_fields}
    # What `model_post_init` does to the fields is undone, or a turn that only reads would commit it.
    value = cls.model_construct(**copy.deepcopy(known) if cls.__pydantic_post_init__ else known)
    object.__setattr__(value, "__pydantic_fields_set__", set(fields.get("*set", known)))
    vars(value).update(known)  # also, `model_construct` prefers aliases, and one may be another field's name
    if value.__pydantic_extra__ is not None:
        value.__pydantic_extra__.update(fields.get("*extra", {}))
    if value.__pydantic_private__ is not None:
        value.__pydantic_private__.update(fields.get("*private", {}))
    return value
