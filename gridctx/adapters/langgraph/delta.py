"""Finding which parts of a serialised value are already stored in others.

A checkpoint repeats nearly all of its parent's messages, and so do a subgraph's input and a `Send` that carries the
state. Their headers differ, so a common prefix finds nothing, and LZ4 looks back only 64 KB. But the repeats are few
and long: a short probe finds each, and comparing outwards finds its ends. All of that runs in C.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

SHORTEST = 96
"""A shorter repeat is not worth a reference, and is probably just the names of fields."""
_PROBE = 48
_LONGEST_TEXT = 1024
_TEXT = re.compile(rb"[\x80-\xbf]{0,3}(?:[\t-\r -~]+|[\xc2-\xf4][\x80-\xbf]{0,3})*")
_TEXT_BACKWARDS = re.compile(rb"(?:[\t-\r -~]+|[\x80-\xbf]{0,3}[\xc2-\xf4])*")
_LAST_WORD = re.compile(rb"\S{0,256}\Z")


class Match(NamedTuple):
    at: int
    start: int
    """In the base."""
    length: int


def matches(data: bytes, begin: int, end: int, base: bytes) -> Iterator[Match]:
    """Yield, in order, stretches of `data[begin:end]` that `base` has too."""
    at, step, cursor, unused = begin, 8, 0, len(base)
    # A base that is used up is searched again only if there is room for much of it, as in a list of Sends.
    while at + _PROBE <= end and (unused >= SHORTEST or 2 * (end - at) > len(base)):
        probe = data[at : at + _PROBE]
        found = base.find(probe, cursor)
        if found < 0 and cursor:
            found = base.find(probe, 0, cursor + _PROBE)
        if found >= 0:
            before = _agreeing(data, at, base, found, min(at - begin, found), backwards=True)
            after = _agreeing(data, at, base, found, min(end - at, len(base) - found))
            if before + after >= SHORTEST and (first := at - before) > 0:
                before -= _text_at_edge(data[first : min(at + after, first + _LONGEST_TEXT)], _TEXT)
            if before + after >= SHORTEST and (last := at + after) < len(data):
                after -= _text_at_edge(data[max(at - before, last - _LONGEST_TEXT) : last][::-1], _TEXT_BACKWARDS)
            if before + after >= SHORTEST and after > 0:
                yield Match(at - before, found - before, before + after)
                begin = at = at + after
                step, cursor, unused = 8, found + after, unused - before - after
                continue
        at, step = at + step, step + step // 2  # so new data costs few searches, however long it is


def _text_at_edge(edge: bytes, text: re.Pattern[bytes]) -> int:
    """Count the bytes of text at one edge of a stretch, which are left out of it. A long text is cut at a space.

    Otherwise a password and its corrected typo would share their start, and `redact` would not find the second.
    """
    count = run.end() if (run := text.match(edge)) else 0
    word = _LAST_WORD.search(edge, count - 256) if count == _LONGEST_TEXT else None
    return word.start() if word else count


def _agreeing(data: bytes, at: int, base: bytes, start: int, most: int, *, backwards: bool = False) -> int:
    """Count the equal bytes from two places on, or back. A try that fails sets a new limit."""
    view = memoryview(base)
    count, size = 0, 256
    while count < most:
        size = min(size, most - count)
        offset = -count - size if backwards else count
        if data.startswith(view[start + offset : start + offset + size], at + offset):
            count, size = count + size, size * 4
        else:
            most, size = count + size - 1, (size + 1) // 2
    return count
