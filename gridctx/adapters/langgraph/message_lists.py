"""Serialising a growing list of messages without doing the old ones again.

LangGraph's serialiser calls back into Python for each message, and a turn has it do the whole list twice. Packing the
messages' raw fields stays in C and is several times faster. Where that gives the same bytes as last time, so would the
serialiser, and since a msgpack array is a header and then its items, only the new ones need it.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import msgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from gridctx.adapters.langgraph.blobs import Codec, Plain

_FEWEST = 8
_KNOWN = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})  # a subclass may have state elsewhere
_fields, _extras = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


class _Dumped(NamedTuple):
    kinds: list[type]
    fields: bytes
    extras: bytes
    data: bytes


class MessageLists:
    """The last list of each of a thread's channels. Threads may share it, since each entry is replaced whole."""

    def __init__(self) -> None:
        self._last: dict[str, _Dumped] = {}

    @property
    def weight(self) -> int:
        return sum(len(last.fields) + len(last.data) for last in list(self._last.values()))

    def dump(self, channel: str, value: Any, codec: Codec) -> Plain:
        is_long = codec.is_standard and type(value) is list and len(value) >= _FEWEST
        if not (is_long and _KNOWN.issuperset(kinds := list(map(type, value)))):
            return codec.dump(value)
        try:
            fields, extras = (msgpack.packb(list(map(part, value)), strict_types=True) for part in (_fields, _extras))
        except (TypeError, ValueError, OverflowError):  # something in them is not plain data
            return codec.dump(value)
        last = self._last.get(channel)
        if (
            last
            and kinds[: len(last.kinds)] == last.kinds
            and _begins(fields, last.fields)
            and _begins(extras, last.extras)
        ):
            new = codec.dump(value[len(last.kinds) :])
            header = msgpack.Packer().pack_array_header(len(value))
            plain = Plain(new.tag, b"".join([header, _items(last.data), _items(new.data)]))
        else:
            plain = codec.dump(value)
        self._last[channel] = _Dumped(kinds, fields, extras, plain.data)
        return plain


def _begins(array: bytes, prefix: bytes) -> bool:
    return array.startswith(_items(prefix), _header_size(array))


def _items(array: bytes) -> memoryview:
    return memoryview(array)[_header_size(array) :]


def _header_size(array: bytes) -> int:
    return {0xDC: 3, 0xDD: 5}.get(array[0], 1)
