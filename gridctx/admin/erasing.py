"""Deleting every context of one owner, or every one that has been idle since some time."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from gridctx.admin import catalogue
from gridctx.chain.head import Head
from gridctx.chain.keys import (
    DOCUMENTS,
    RESERVED,
    inner_namespace,
    is_context_key,
    is_key_within,
    names_within,
    nested,
    split_key,
)
from gridctx.errors import CorruptError, InvalidError
from gridctx.tiers.scan import old_heads
from gridctx.turns.replica import Replica

_MOST_PASSES = 3
_AT_ONCE = 1000


def read_namespaces(own: str, given: Any) -> list[str] | None:
    """Return the namespaces that a caller has named from within `own`; or None for `own` and all inside it."""
    if given is None:
        return [own]
    if given == "all":
        return None
    paths = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not paths or not all(isinstance(path, str | tuple | list) for path in paths):
        raise InvalidError('namespaces must be "all", or a list of names that is not empty')
    found = (reduce(inner_namespace, [path] * bool(path) if isinstance(path, str) else path, own) for path in paths)
    return list(dict.fromkeys(found))


async def erase(replica: Replica, own: str, namespaces: list[str] | None, owner: str | None, before: int | None) -> int:
    """It looks again for as long as it finds any, or:  A reads a context to fork it;  we list;  A writes the fork.

    A fork checks afterwards that its source is still there. If it was, then our next pass comes after the fork.
    """
    if owner is not None and namespaces is not None:
        namespaces = list(dict.fromkeys(namespaces + [nested(each, DOCUMENTS) for each in namespaces]))
    if before is not None:  # a fork is new, so one pass will do, and no key has to be remembered
        return await _erase_once(replica, own, namespaces, owner, before, None)
    total, done = 0, set[str]()
    for _ in range(_MOST_PASSES):
        total += (count := await _erase_once(replica, own, namespaces, owner, before, done))
        if not count:
            break
    return total


async def _erase_once(
    replica: Replica,
    own: str,
    namespaces: list[str] | None,
    owner: str | None,
    before: int | None,
    done: set[str] | None,
) -> int:
    """A context is in the archive from its first commit on. Its head, which may be newer, decides whether it goes."""

    def is_asked_for(key: str) -> bool:
        if namespaces is not None:
            return is_context_key(key) and split_key(key)[0] in named
        return is_key_within(own, key) and is_swept(split_key(key)[0])

    def is_swept(namespace: str) -> bool:
        """gridctx's own namespaces hold tokens and the audit log, which must not go just for being old."""
        return owner is not None or not any(name.startswith(RESERVED) for name in names_within(own, namespace))

    def matches(head: Head) -> bool:
        return head.version > 0 and owner in (None, head.owner) and (before is None or head.updated_at < before)

    async def delete(key: str) -> bool:
        if done is not None:
            if key in done:  # its user has begun anew
                return False
            done.add(key)
        try:
            return await catalogue.delete(replica, key, owner, only_if=matches, even_if_damaged=before is None)
        except CorruptError as error:
            unread.append(error)
            return False

    named = set(namespaces or ())
    unread: list[CorruptError] = []
    old = await old_heads(replica.tiers, is_asked_for)
    keys = {key: None for key, head in old.items() if isinstance(head, Head) and matches(head)}

    total = 0
    for namespace in namespaces or [each async for each in catalogue.namespaces(replica, own) if is_swept(each)]:
        async for row in catalogue.rows(replica, namespace, owner, None if before is None else (before, "")):
            keys[row.key] = None
            if len(keys) >= _AT_ONCE:
                total, keys = total + await catalogue.count(keys, delete), {}
    total += await catalogue.count(keys, delete)
    if unread:
        raise CorruptError(f"{total} were erased, but {len(unread)} cannot be read and stay; the first is {unread[0]}")
    return total
