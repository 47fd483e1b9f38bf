"""Which commits go into which block, and when a snapshot pays.

The commits of one sealing make one block. Blocks are merged into larger ones, which compress better and keep the
head short. The newest two are left alone, so that `tail` and a replica that is a few commits behind read little.
A byte is thus written about three times in its life, however long the context grows.
"""

from collections.abc import Sequence

from gridctx.chain.head import Head

MOST_UNSEALED = 24
"""So many commits are sealed however small they are, since the grid's head has an id and a tip for each."""

_SMALL = 8 << 10  # the next sealing adds to such a block
_LARGEST_NEW = 64 << 10
_MERGED = (224 << 10, 4 << 20)
_LEAST_REPLAY = 64 << 10


def group(sizes: Sequence[int], sealed: int) -> list[range]:
    """Split a chain into the runs that each become one block.

    `sizes` are those of its blocks, of which there are `sealed`, and then those of its unsealed commits.
    """
    groups = [(range(index, index + 1), size) for index, size in enumerate(sizes[:sealed])]
    for index, size in enumerate(sizes[sealed:], sealed):
        is_open = groups and groups[-1][1] < (_LARGEST_NEW if index > sealed else _SMALL)
        if is_open and size < _LARGEST_NEW:
            groups[-1] = range(groups[-1][0].start, index + 1), groups[-1][1] + size
        else:
            groups.append((range(index, index + 1), size))
    older, newest = groups[:-2], groups[-2:]
    for target in _MERGED:
        older = _merge_runs(older, target)
    return [run for run, _ in older + newest]


def _merge_runs(groups: list[tuple[range, int]], target: int) -> list[tuple[range, int]]:
    """Merge each run of groups under `target` that reaches it, or that can grow no more."""
    done: list[tuple[range, int]] = []
    run: list[tuple[range, int]] = []
    total = 0
    for members, size in groups:
        is_full = size >= target
        if not is_full:
            run.append((members, size))
            total += size
        if run and (is_full or total >= target):
            done.append((range(run[0][0].start, run[-1][0].stop), total))
            run, total = [], 0
        if is_full:
            done.append((members, size))
    return done + run


def needs_snapshot(head: Head) -> bool:
    """Say whether replaying a sealed head costs twice as much as reading its present value would."""
    since = head.snapshot.version if head.snapshot else 0
    replay = head.snapshot.ref.size if head.snapshot else 0
    start = 0
    for span in head.spans:
        if span.version > since:  # a merged block may begin before the snapshot; count the part after it
            replay += span.ref.size * (span.version - max(start, since)) // (span.version - start)
        start = span.version
    return replay >= 2 * head.size + _LEAST_REPLAY
