"""The single values that MessagePack lacks, each as an extension type."""

import struct
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgpack import ExtType

_INT, _DATETIME, _DATE, _DECIMAL, _UUID = range(1, 6)
_CLOCK = struct.Struct(">HBBBBBI?")
_OFFSET = struct.Struct(">q")
_MICROSECOND = timedelta(microseconds=1)


def write(value: Any) -> ExtType:
    kind = type(value)
    if kind is int:
        return ExtType(_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind is datetime:
        return ExtType(_DATETIME, _write_datetime(value))
    if kind is date:
        return ExtType(_DATE, value.isoformat().encode())
    if kind is Decimal:
        return ExtType(_DECIMAL, str(value).encode())
    if kind is UUID:
        return ExtType(_UUID, value.bytes)
    raise TypeError(f"{kind.__name__} is not a stored form")


def _write_datetime(value: datetime) -> bytes:
    data = _CLOCK.pack(*value.timetuple()[:6], value.microsecond, value.fold)
    offset = value.utcoffset()
    if offset is None:
        return data
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return data + _OFFSET.pack(offset // _MICROSECOND) + (zone or "").encode()


def _read_datetime(data: bytes) -> datetime:
    *clock, fold = _CLOCK.unpack_from(data)
    value = datetime(*clock).replace(fold=fold)  # noqa: DTZ001
    if len(data) == _CLOCK.size:
        return value
    zone: tzinfo = timezone(_OFFSET.unpack_from(data, _CLOCK.size)[0] * _MICROSECOND)
    if name := data[_CLOCK.size + _OFFSET.size :].decode():
        try:
            zone = ZoneInfo(name)
        except (KeyError, OSError):  # this machine lacks the zone; the offset still gives the instant
            return value.replace(tzinfo=zone)
    return value.replace(tzinfo=zone)


READERS: dict[int, Callable[[bytes], Any]] = {
    _INT: lambda data: int.from_bytes(data, signed=True),
    _DATETIME: _read_datetime,
    _DATE: lambda data: date.fromisoformat(data.decode()),
    _DECIMAL: lambda data: Decimal(data.decode()),
    _UUID: lambda data: UUID(bytes=data),
}
