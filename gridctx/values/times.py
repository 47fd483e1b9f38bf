"""Times: to and from the microseconds that are stored, and from the forms in which other stores write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal

from gridctx.errors import InvalidError

MICROSECONDS = 1_000_000
"""In a second."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
_UTC = re.compile(r" ?(?:Z|UTC|GMT)$")
_SPACE_BEFORE_OFFSET = re.compile(r" (?=[+-][0-9:]{2,5}$)")
_OFFSET_OF_A_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[+-]")  # which `fromisoformat` takes for a time of day
_DAY_OR_MONTH_FIRST = re.compile(r"[0-9]{1,2}[/.-][0-9]{1,2}[/.-][0-9]{2,4}\b")
_FIX = "write it in ISO 8601, such as 2024-02-01T09:30:00Z, or as seconds or milliseconds since 1970"


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def to_microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def read_time(value: object, field: str, zone: tzinfo | None = None) -> datetime | None:
    """Return the time, or None for what stands for none: null, empty text and 0. The default `zone` is UTC."""
    match value:
        case {"$date": {"$numberLong": inner} | inner}:  # as MongoDB exports it
            value = inner
    if isinstance(value, str):
        value = _read_text(value.strip().upper(), field)
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return _read_number(Decimal(value), field)
    if value is None:
        return None
    if not isinstance(value, date):
        raise InvalidError(f"{field} is not a time: {_FIX}")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=zone or UTC)
    try:
        moment.astimezone(UTC)
    except OverflowError:
        raise InvalidError(f"{field} is outside the years 1 to 9999") from None
    return moment


def _read_text(text: str, field: str) -> datetime | Decimal | None:
    if not text:
        return None
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if ambiguous := _DAY_OR_MONTH_FIRST.match(text):
        raise InvalidError(f"{field} is {ambiguous[0]}, a form that can begin with the day or the month: {_FIX}")
    text = _SPACE_BEFORE_OFFSET.sub("", _UTC.sub("Z", text.replace("/", "-")))
    with suppress(ValueError):
        if not _OFFSET_OF_A_DAY.match(text):
            return datetime.fromisoformat(text)
    raise InvalidError(f"{field} is not a time: {_FIX}")


def _read_number(number: Decimal, field: str) -> datetime | None:
    """From 2001 to 2286 the number of digits tells the unit. Others, such as 20240201, are likely no count at all."""
    if not number:
        return None
    digits = number.adjusted() + 1
    if not number.is_finite() or number < 0 or digits not in (10, 13, 16, 19):
        raise InvalidError(f"{field} is a number, but no time from 2001 to 2286: {_FIX}")
    return to_datetime(round(number.scaleb(16 - digits)))
