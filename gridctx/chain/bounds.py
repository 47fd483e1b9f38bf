"""Bounds on the numbers in records. A checksum shows that a record is as it was written, not that it is sound."""

LIMIT = 1 << 55
"""No time, count or size reaches this. As microseconds it is over 1,000 years, and two of them make a datetime."""


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < LIMIT


def is_number(value: object) -> bool:
    return type(value) is int and -LIMIT < value < LIMIT
