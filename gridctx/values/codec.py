"""Stored values to bytes and back: MessagePack, with extension types for what it lacks.

An extension's payload never holds further values. A tuple, a set or an instance is an array whose first item
is an empty extension, so decoding does not recurse, and nothing that a user stores can look like a tag.
"""

import gc
import struct
from collections.abc import Callable
from typing import Any

import msgpack
from msgpack import ExtType

from gridctx.errors import CorruptError
from gridctx.values import scalars

MAX_DEPTH = 128
MAX_STORED_DEPTH = MAX_DEPTH + 8
"""A record puts a few levels of its own around a value."""
MAX_KEY_DEPTH = 16
"""Of an instance that is a key or a set's member. Comparing keys within keys takes exponential time."""

_TUPLE, _SET, _INSTANCE = range(6, 9)  # after the scalars
_EMPTY_EXTENSION = b"\xc7\x00"
_ARRAY_16, _ARRAY_32 = 0xDC, 0xDD
_HARMLESS_ITEMS = 1024
_PACKER_BUFFER = 256 << 10
_AS_DATETIME = 3  # MessagePack's own timestamp is never written, and bypasses the hook for extensions


class NewerFormatError(CorruptError):
    """A record is sound, but has something that only a later version knows."""

    def __init__(self, what: str, novelty: str) -> None:
        super().__init__(f"a stored {what} was written by a newer gridctx ({novelty}); upgrade")


class Instance(dict[str, Any]):
    """The stored form of an object of a registered class: its fields, under the class's name."""

    __slots__ = ("name",)

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.name = name

    def copy(self) -> "Instance":
        return Instance(self.name, self)

    def __eq__(self, other: object) -> bool:
        return type(other) is Instance and self.name == other.name and same(dict(self), dict(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]  # enums and frozen dataclasses can be keys
        if is_deeper(self, MAX_KEY_DEPTH):
            raise TypeError("an instance is nested too deep to be a key")
        return hash(pack([self.name, *sorted(self.items())]))


def _pooled(make: Callable[[], msgpack.Packer]) -> Callable[[Any], bytes]:
    """Making a packer costs more than packing a message, so they are kept. Each has one user at a time."""
    idle: list[msgpack.Packer] = []

    def pack(value: Any) -> bytes:
        try:
            packer = idle.pop()
        except IndexError:
            packer = make()
        data: bytes = packer.pack(value)
        if len(data) <= _PACKER_BUFFER:  # one that has grown would keep its memory
            idle.append(packer)
        return data

    return pack


pack = _pooled(lambda: msgpack.Packer(default=_extend, strict_types=True, unicode_errors="surrogatepass"))
"""Encode a stored value."""
pack_tuples = _pooled(msgpack.Packer)
"""Encode plain MessagePack, in which any tuple is an array."""


def unpack(data: bytes) -> Any:
    """Decode a stored value, or raise `CorruptError`."""
    try:  # most values have no extensions and no long arrays, and need fewer precautions
        value = msgpack.unpackb(
            data,
            ext_hook=_refuse_extension,
            strict_map_key=False,
            timestamp=_AS_DATETIME,
            max_array_len=_HARMLESS_ITEMS,
        )
        if _is_shallow(value):
            return value
    except (ValueError, TypeError, ArithmeticError):
        pass
    return _unpack_any(data)


def unpack_tuples(data: bytes) -> Any:
    """Decode plain MessagePack with tuples for arrays, or raise `ValueError` or `TypeError`."""
    try:
        return msgpack.unpackb(data, use_list=False, max_array_len=_HARMLESS_ITEMS)
    except ValueError:
        _check_lengths(data)
        return msgpack.unpackb(data, use_list=False)


def _refuse_extension(code: int, payload: bytes) -> Any:
    raise ValueError


def _unpack_any(data: bytes) -> Any:
    has_tags = _EMPTY_EXTENSION in data
    is_plain = True

    def read_extension(code: int, payload: bytes) -> Any:
        nonlocal is_plain
        is_plain = False
        return _TAGS[code] if has_tags and code in _TAGS and not payload else _read_scalar(code, payload)

    try:
        _check_lengths(data)
        value = msgpack.unpackb(
            data,
            ext_hook=read_extension,
            list_hook=_read_array if has_tags else None,
            strict_map_key=False,
            unicode_errors="surrogatepass",
            timestamp=_AS_DATETIME,
        )
    except (ValueError, TypeError, ArithmeticError, RecursionError, struct.error) as error:
        # No cause: the decoder's own error may quote the data.
        raise CorruptError(f"a value cannot be decoded ({type(error).__name__})") from None
    if not (is_plain and _is_shallow(value)) and is_deeper(value, MAX_STORED_DEPTH):
        raise CorruptError("a value is nested too deep, or has a tag out of place")
    return value


def _check_lengths(data: bytes) -> None:
    """Raise `ValueError` if MessagePack has fewer items than it claims.

    The decoder makes room for an array before it reads it, and holds only each single claim against the size of
    the data. A thousand nested claims in 1 MB would take 8 GB.
    """
    if len(data) > _HARMLESS_ITEMS and (_ARRAY_16 in data or _ARRAY_32 in data):
        unpacker = msgpack.Unpacker(max_buffer_size=len(data), read_size=len(data))
        unpacker.feed(data)
        try:
            unpacker.skip()
        except msgpack.OutOfData:
            raise ValueError("the data ends early") from None


def is_deeper(value: Any, levels: int) -> bool:
    """Say whether containers are nested more than `levels` deep. A tag that nothing consumed counts as endless."""
    items = [value]
    for _ in range(levels + 1):
        containers = []
        for item in items:
            if type(item) in _NESTING:
                if type(item) is _Tag:
                    return True
                containers.append(item)
        if not containers:
            return False
        items = gc.get_referents(*containers)  # all their items, in one C call
    return True


def _is_shallow(plain: Any) -> bool:
    """A quicker look than `is_deeper`, for a value with no extensions: their objects would lead to their classes."""
    items = [plain]
    for _ in range(MAX_STORED_DEPTH):
        items = gc.get_referents(*items)
        if not items:
            return True
    return False


def same(a: Any, b: Any) -> bool:
    """Say whether two stored values are equal in type too, at every depth. The order of keys is ignored."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b):
        return False
    if kind is dict:
        if a.keys() != b.keys():
            return False
        for key, item in a.items():
            if item is not b[key] and not same(item, b[key]):
                return False
        return keyed_alike(a, b)
    if kind is list or kind is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if kind is str or kind is int or kind is bytes or kind is Instance:
        return bool(a == b)
    return pack(a) == pack(b)  # tells 0.0 from -0.0 and 1.0 from 1.00, and finds NaN the same as NaN


def keyed_alike(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    """Say whether the keys that two dicts share are the same. To a dict, 1, 1.0 and True are one key."""
    odd = {key: key for key in a if type(key) is not str}
    return not odd or all(same(odd[key], key) for key in b if key in odd)


def _extend(value: Any) -> Any:
    kind = type(value)
    if kind is tuple:
        return [ExtType(_TUPLE, b""), *value]
    if kind is set:
        return [ExtType(_SET, b""), *sorted(value, key=pack)]
    if kind is Instance:
        return [ExtType(_INSTANCE, b""), value.name, dict(value)]
    return scalars.write(value)


class _Tag:
    """The first item of an array that stands for another container."""

    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


def _read_instance(items: list[Any]) -> Instance:
    match items:
        case [str(name), fields] if type(fields) is dict and all(type(field) is str for field in fields):
            return Instance(name, fields)
    raise ValueError("an instance is a name and its fields")


_NESTING = frozenset({dict, list, tuple, set, Instance, _Tag})
_TAGS = {_TUPLE: _Tag(tuple), _SET: _Tag(set), _INSTANCE: _Tag(_read_instance)}


def _read_scalar(code: int, data: bytes) -> Any:
    if code in scalars.READERS:
        return scalars.READERS[code](data)
    if code > _INSTANCE:
        raise NewerFormatError("value", f"extension type {code}")
    raise ValueError("not an extension that gridctx writes")


def _read_array(items: list[Any]) -> Any:
    return items[0].build(items[1:]) if items and type(items[0]) is _Tag else items
