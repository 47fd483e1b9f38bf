"""Damage for records: to their bytes, and to the shape of their MessagePack."""

import struct
import zlib

import msgpack
from msgpack import ExtType, Timestamp

TUPLE, SET, INSTANCE = (ExtType(code, b"") for code in (6, 7, 8))
# fmt: off
ODD_VALUES = [
    None, True, False, 0, 1, 2, 3, 4, -1, 255, 2**31, 2**32 - 1, 2**54, 2**63, 2**64 - 1, -(2**63), 1.0, float("nan"),
    "", "messages", "slots", "x" * 100, "\0", b"", bytes(12), [], [[]], [None], ["messages"], ["slots"], ["state", "k"],
    ["messages", 0], ["messages", -1], ["messages", 2**40], ["slots", []], {}, {"ttl": "soon"}, {"ttl": 2**62},
    {"lock": 1}, {"replaced": [1]}, {"set_aside": [[9]]}, {"*set": 1}, {"*attributes": {1: 1}}, {"*extra": []},
    TUPLE, SET, INSTANCE, [TUPLE], [1, TUPLE], [SET, []], [INSTANCE, 1, {}], [INSTANCE, "golden.Order", []],
    [SET, [INSTANCE, "golden.Order", {"id": "A", "total": 1}]],
    [INSTANCE, "golden.Step", {"value": ExtType(4, b"sNaN")}],
    ExtType(0, b""), ExtType(1, b"\x7f" * 40), ExtType(2, bytes(12)), ExtType(4, b"sNaN"), ExtType(99, b""),
    Timestamp(0), Timestamp(2**62),
]
# fmt: on
ODD_BYTES = [
    b"\xdd\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b"\xc6\xff\xff\xff\xff",
    b"\xdc\x03\x00" * 300,
    b"\x91" * 1000,
    b"\x81\xa1k" * 600,
    b"\xc7\x00\x06",
    b"\xc8\x00\x00\x06",
    b"\xc1",
]


def resealed(data):
    """Give a record the checksum of whatever it now holds."""
    return data[:10] + struct.pack(">I", zlib.crc32(data[14:], zlib.crc32(data[:10]))) + data[14:]


def with_row_checksum(data):
    """End a row's data, whatever it now holds, so that the checksum in its header is right."""
    return data[:-4] + zlib.crc32(data[14:-4], zlib.crc32(data[:10])).to_bytes(4, "little")


def damage_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(data), rng.choice([16, len(data)])) + 1)
        new, removed = rng.choice(
            [(rng.randbytes(1), 1)] * 4
            + [(b"", 1), (b"", len(data)), (rng.randbytes(4), 0), (data[at // 2 : at], 0), (rng.choice(ODD_BYTES), 0)]
        )
        data = data[:at] + new + data[at + removed :]
    return data


def damage_shape(rng, body):
    """Return well-formed MessagePack with one item replaced, changed a little, dropped, repeated or buried."""
    root = [msgpack.unpackb(body, strict_map_key=False, unicode_errors="surrogatepass", object_pairs_hook=_Pairs)]
    places = list(_places(root))
    parent, index = rng.choice(places)
    old, choice = parent[index], rng.randrange(10)
    is_list = type(parent) is list and parent is not root
    if choice == 0 and is_list:
        del parent[index]
    elif choice == 1 and is_list:
        parent.insert(index, old)
    elif choice == 2:
        for _ in range(rng.choice([1, 1, 125, 400])):
            parent[index] = [parent[index]]
    elif choice < 6 and type(old) is int:
        parent[index] = rng.choice([old + 1, old - 1, old + 3, 0, 2**31, 2**54])
    else:
        parent[index] = rng.choice(ODD_VALUES)
    return _pack(root[0])


def damage(rng, body):
    return rng.choice([damage_bytes, damage_shape, damage_shape])(rng, body)


class _Pairs(list):
    """A map as its keys and values in turn, so that anything can be a key."""

    def __init__(self, pairs):
        super().__init__(item for pair in pairs for item in pair)


def _places(container):
    for index, item in enumerate(container):
        yield container, index
        if isinstance(item, list):
            yield from _places(item)


_PACKER = msgpack.Packer(unicode_errors="surrogatepass")


def _pack(root):
    parts, stack = [], [root]
    while stack:
        item = stack.pop()
        if type(item) is _Pairs:
            parts.append(_PACKER.pack_map_header(len(item) // 2))
        elif type(item) is list:
            parts.append(_PACKER.pack_array_header(len(item)))
        else:
            parts.append(_PACKER.pack(item))
            continue
        stack += reversed(item)
    return b"".join(parts)
