"""Keeping the grid's head small: it sheds the records of commits that the archive has, and keeps their ids and tips."""

from gridctx.chain.block import COMMIT_SLOTS, slot_name
from gridctx.chain.head import Head

_MOST_KEPT = 1536
"""Bytes of records, past which a head sheds all but about half as many."""


def is_too_large(head: Head) -> bool:
    return sum([len(data) for data in head.commits if type(data) is bytes]) > _MOST_KEPT


def shed(head: Head, archived_version: int) -> tuple[Head, dict[str, bytes]]:
    """Return a smaller head, and the shed records for the grid's cache, by name.

    The newest commit stays, since the next replica is likely to lack just that.
    """
    records = {index: data for index, data in enumerate(head.commits) if isinstance(data, bytes)}
    kept = sum(map(len, records.values()))
    if kept <= _MOST_KEPT:
        return head, {}
    commits, cached = list(head.commits), {}
    newest, sealed = head.version, head.sealed
    for index, data in records.items():
        version = sealed + index + 1
        if version > archived_version or version == newest or kept <= _MOST_KEPT // 2:
            break
        commits[index] = len(data)
        kept -= len(data)
        if version > newest - COMMIT_SLOTS:
            cached[slot_name(version)] = data
    return head._replace(commits=tuple(commits)), cached


def newest_shed(head: Head) -> int:
    """Return the version up to which a head relies on the archive for its commits."""
    shed_counts = [count for count, data in enumerate(head.commits, 1) if isinstance(data, int)]
    return head.sealed + max(shed_counts, default=0)


def refilled(head: Head, archived: Head) -> Head:
    """Return a head that extends the archive's, with the archive's blocks and with every record that it has shed."""
    head = head.with_blocks_of(archived)
    return head._replace(commits=archived.commits + head.commits[len(archived.commits) :])
