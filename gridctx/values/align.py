"""Which ranges of a list were rewritten, in O(n log n)."""

from bisect import bisect_left
from collections import defaultdict
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from gridctx.values.codec import pack, same


class Hunk(NamedTuple):
    """`old[start:end]` became `items`."""

    start: int
    end: int
    items: list[Any]


def shared_prefix(old: list[Any], new: list[Any]) -> int:
    """Count the leading items that are the very same objects."""
    return next(compress(count(), map(is_not, old, new)), min(len(old), len(new)))


def hunks(old: list[Any], new: list[Any]) -> list[Hunk]:
    """Return the hunks that turn `old` into `new`, in order. What was appended is a hunk of its own."""
    if len(old) == len(new) == 1:
        return [] if same(old[0], new[0]) else [Hunk(0, 1, new.copy())]
    shared = shared_prefix(old, new)
    if shared == len(old):
        return [Hunk(shared, shared, new[shared:])] if len(new) > shared else []
    start, end, new_start, new_end = _trim(old, new, shared, len(old), shared, len(new))
    sizes = end - start, new_end - new_start
    anchors = _anchors(old[start:end], new[new_start:new_end]) if min(sizes) and max(sizes) > 1 else []
    found = []
    i, j = start, new_start
    for next_i, next_j in [*((start + a, new_start + b) for a, b in anchors), (end, new_end)]:
        a, b, c, d = _trim(old, new, i, next_i, j, next_j)
        if a < b or c < d:
            found.append(Hunk(a, b, new[c:d]))
        i, j = next_i + 1, next_j + 1
    if found:
        start, end, items = found[-1]
        if end == len(old) and 0 < end - start < len(items):
            found[-1:] = Hunk(start, end, items[: end - start]), Hunk(end, end, items[end - start :])
    return found


def _trim(old: list[Any], new: list[Any], a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    """Narrow `old[a:b]` and `new[c:d]` to where they differ."""
    while a < b and c < d and same(old[a], new[c]):
        a, c = a + 1, c + 1
    while a < b and c < d and same(old[b - 1], new[d - 1]):
        b, d = b - 1, d - 1
    return a, b, c, d


def _anchors(old: list[Any], new: list[Any]) -> list[tuple[int, int]]:
    """Pair the places of items that stayed, by the items that occur once on each side (a patience diff)."""
    places: dict[bytes, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((old, new)):
        for index, item in enumerate(items):
            places[pack(item)][side].append(index)
    pairs = [(a[0], b[0]) for a, b in places.values() if len(a) == len(b) == 1]
    if not pairs:  # only repeated items stayed; lists lose their oldest, so pair them from the end
        pairs = [pair for a, b in places.values() for pair in zip(reversed(a), reversed(b), strict=False)]
    return _longest_rising(sorted(pairs))


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the longest run of pairs, not necessarily adjacent, whose second members rise."""
    ends: list[int] = []
    lengths = []
    for _, place in pairs:
        length = bisect_left(ends, place)
        ends[length : length + 1] = [place]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]
