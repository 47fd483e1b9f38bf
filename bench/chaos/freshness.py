"""Which reads were stale."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bench.chaos.journal import Read


class Promise(NamedTuple):
    """What every read of a context must show, or must not, if it begins after a time."""

    since: float
    context: str
    id: str
    is_shown: bool


def stale_reads(reads: Sequence[Read], promises: Iterable[Promise]) -> list[Read]:
    """`reads` are all those of one replica, in order."""
    ordered = sorted(promises)
    stale = []
    for context in sorted({read.context for read in reads}):
        stale += _stale_on_one_context(
            [read for read in reads if read.context == context],
            deque(promise for promise in ordered if promise.context == context),
        )
    return stale


def _stale_on_one_context(reads: Sequence[Read], upcoming: deque[Promise]) -> list[Read]:
    shown: set[str] = set()
    due: set[str] = set()
    removed: set[str] = set()
    stale = []
    for read in reads:
        while upcoming and upcoming[0].since < read.began:
            promise = upcoming.popleft()
            if promise.is_shown:
                due.add(promise.id)
            else:
                removed.add(promise.id)
        shown.update(read.added)
        shown.difference_update(read.dropped)
        if not due <= shown or shown & removed:
            stale.append(read)
    return stale
