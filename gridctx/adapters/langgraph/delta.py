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
_WORD = re.compile(rb"[\w.+/=:@-]{0,256}")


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
            before -= _part_of_a_word(
                data[max(at - before - 1, 0) : min(at + after, at - before + 257)], at - before > 0
            )
            after -= _part_of_a_word(
                data[max(at - before, at + after - 257) : at + after + 1][::-1], at + after < len(data)
            )
            if before + after >= SHORTEST and after > 0:
                yield Match(at - before, found - before, before + after)
                begin = at = at + after
                step, cursor, unused = 8, found + after, unused - before - after
                continue
        at, step = at + step, step + step // 2  # so new data costs few searches, however long it is


def _part_of_a_word(edge: bytes, has_neighbour: bool) -> int:
    """Count the bytes at one edge of a stretch that are of one word with the byte outside it, which `edge` begins with.

    They are left out of it. Or two keys with the same start would share that, and `redact` would not find the second.
    """
    word = _WORD.match(edge) if has_neighbour else None
    return max(word.end() - 1, 0) if word else 0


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
