"""Hazelcast's serialised forms of the few types that gridctx sends and receives.

These functions replace the client's own serialisation, which unpickles whatever is tagged as a pickle, and
so would let anyone who can reach a member run code in every replica.

A form is a partition hash (0 means "hash the rest"), a type, and a body, all big-endian.
"""

import struct
import zlib
from collections.abc import Callable

from hazelcast.serialization.data import Data

from gridctx.backends.interfaces import BlockId

FOREIGN = object()
"""Stands for anything that is neither text nor bytes."""

_IDENTIFIED, _INTEGER, _STRING, _BYTES = -2, -7, -11, -12
_PREDICATES, _TRUE, _PARTITION = -20, 14, 16  # a factory that every member has, and two of its classes
_SIZED = struct.Struct(">iii")
PREFIX_SIZE = _SIZED.size
_CLASS = struct.Struct(">i?ii")
_data: Callable[[bytes], Data] = Data  # the client leaves its constructor untyped


def encode(value: bytes | str | BlockId | Data) -> Data:
    """Serialise a key or a value. The blocks of a context share a partition, so their calls travel together."""
    if isinstance(value, bytes):
        return _sized(0, _BYTES, value)
    if isinstance(value, str):
        return _sized(0, _STRING, value.encode())
    if isinstance(value, BlockId):
        return _sized(zlib.crc32(value.key.encode()) % 0x7FFFFFFF + 1, _STRING, block_key(value).encode())
    if isinstance(value, Data):
        return value
    raise TypeError(f"The grid does not take a {type(value).__name__}")


def decode(data: Data | None) -> object:
    """Return text, bytes, None for nothing, or `FOREIGN`."""
    return None if data is None else read(data.buffer)


def read(form: bytes | memoryview) -> object:
    """Return text, bytes, or `FOREIGN`."""
    if len(form) < _SIZED.size:
        return FOREIGN
    _, kind, size = _SIZED.unpack_from(form)
    if kind not in (_BYTES, _STRING) or size != len(form) - _SIZED.size:
        return FOREIGN
    body = bytes(form[_SIZED.size :])
    try:
        return body if kind == _BYTES else body.decode()
    except UnicodeDecodeError:
        return FOREIGN


def bytes_prefix(value: bytes) -> bytes:
    """Return what goes before a value, for a caller that would rather not copy it."""
    if type(value) is not bytes:
        raise TypeError(f"The grid does not take a {type(value).__name__}")
    return _SIZED.pack(0, _BYTES, len(value))


def block_key(block: BlockId) -> str:
    """The text under which a block is cached. No context's key holds a NUL."""
    return f"{block.key}\0{block.name}"


def integer(number: int) -> Data:
    return _data(struct.pack(">iii", 0, _INTEGER, number))


def partition_of(number: int) -> Data:
    """A predicate for every entry in the partition to which the key `number` belongs."""
    return _data(
        bytes(4)
        + _CLASS.pack(_IDENTIFIED, True, _PREDICATES, _PARTITION)
        + struct.pack(">ii", _INTEGER, number)
        + _CLASS.pack(_IDENTIFIED, True, _PREDICATES, _TRUE)
    )


def _sized(partition_hash: int, kind: int, body: bytes) -> Data:
    return _data(_SIZED.pack(partition_hash, kind, len(body)) + body)
