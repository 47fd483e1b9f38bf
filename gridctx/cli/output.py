"""What commands print. Every line is escaped on its way out, so that stored text cannot drive a terminal."""

import dataclasses
import json
import os
import re
import select
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

_BEYOND_ASCII = re.compile(r"[^ -~\u200c\u200d]")  # but for the two joiners, which many languages are written with
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, formats such as those of direction, surrogates and line ends


def say(*lines: str) -> None:
    """Print results."""
    _write(sys.stdout, lines)


def note(*lines: str) -> None:
    """Print what is not a result."""
    _write(sys.stderr, lines)


def say_json(data: object) -> None:
    """Print one line of ASCII. Stored values in it must have been through `to_json`."""
    print(json.dumps(data, default=_plain, separators=(",", ":")), flush=True)


def answer(as_json: bool, data: object, *lines: str) -> None:
    if as_json:
        say_json(data)
    else:
        say(*lines)


def discard(stream: TextIO) -> None:
    """Send the rest nowhere, including what is buffered for the exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def discard_if_stalled() -> None:
    """Give up on a stream whose reader has no room for more."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, TypeError, ValueError):  # it is closed, or cannot be polled
            if not select.select([], [stream], [], 0)[1]:
                discard(stream)


def fields(item: Any) -> dict[str, Any]:
    """Return those of a dataclass, but for any that only tell of the call that returned it."""
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.compare}


def escape(text: str) -> str:
    return _BEYOND_ASCII.sub(lambda m: ascii(m[0])[1:-1] if unicodedata.category(m[0]) in _UNSEEN else m[0], text)


def table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> list[str]:
    """Line up columns, those numbered in `right` on that side. None is a dash."""
    cells = [[escape("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        room = " " * (widths[index] - _width(cell))
        return room + cell if index in right else cell + room

    return ["  ".join(padded(index, cell) for index, cell in enumerate(row)).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.{int(unit != 'B')}f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def duration(seconds: float) -> str:
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= length:
            return f"{round(seconds / length, 1):g}{unit}"
    return f"{round(seconds, 1):g}s"


def moment(time: datetime | None) -> str:
    return "-" if time is None else time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def namespace_name(names: Sequence[str]) -> str:
    return "the namespace " + " / ".join(map(repr, names)) if names else "the default namespace"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    text, encoding = "".join(escape(line) + "\n" for line in lines), stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _plain(item: object) -> object:
    return item.isoformat() if isinstance(item, datetime) else fields(item)
