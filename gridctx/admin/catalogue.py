"""The calls that span contexts, or remove them: going through rows, evicting and deleting."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress

from gridctx.backends.interfaces import Row
from gridctx.chain.head import NOBODY, Head
from gridctx.chain.keys import describe, first_key_within, is_key_within, is_past, last_key_of, split_key
from gridctx.chain.tips import NamedVersion
from gridctx.errors import (
    ConflictError,
    CorruptError,
    OutcomeUnknownError,
    UnavailableError,
)
from gridctx.lifecycle import remover
from gridctx.tiers.archive import ArchivedHead
from gridctx.tiers.scan import old_heads
from gridctx.turns.replica import Replica
from gridctx.values.codec import NewerFormatError
from gridctx.values.times import MICROSECONDS

_PAGE = 100
_LISTING_MARGIN = 60 * MICROSECONDS  # for clocks that differ, and a commit that lands well after its time
_KEYS_PER_PAGE = 1000
_AT_ONCE = 32


async def delete(
    replica: Replica,
    key: str,
    owner: str | None,
    expect: NamedVersion | None = None,
    only_if: Callable[[Head], bool] | None = None,
    even_if_damaged: bool = True,
) -> bool:
    """`even_if_damaged` is false where only the head can say whether the context is to go."""
    is_damaged = has_moved = False

    def applies_to(head: Head) -> bool:
        nonlocal has_moved
        if only_if:
            return only_if(head)
        if replica.tiers.denies_access(head, owner):
            return False
        is_expected = expect is None or expect.matches(head.generation, head.version, head.tip)
        has_moved = not is_expected and head.version > 0
        return is_expected

    deletion = remover.Deletion(applies_to)

    async def attempt() -> bool:
        nonlocal is_damaged
        try:
            if replica.tiers.trust.move:  # only the old store knows whether it exists, and whose it is
                await replica.head(key)
            await remover.delete(replica, key, deletion)
        except CorruptError as error:
            if expect or not even_if_damaged or isinstance(error, NewerFormatError):
                raise
            is_damaged = True
            if not await remover.delete_damaged(replica, key, owner):
                raise
        if has_moved and not deletion.existed:
            raise ConflictError(f"{describe(key)}: it is not as expected, and has not been deleted")
        return deletion.existed or is_damaged

    try:
        return await replica.with_retries(key, attempt)
    except UnavailableError as error:
        if deletion.generation is None and not is_damaged:
            raise
        raise OutcomeUnknownError(f"a delete has begun but not finished; repeat it ({error})") from error


async def evict(replica: Replica, key: str, owner: str | None) -> bool:
    async def attempt() -> bool:
        if owner is not None and replica.tiers.denies_access((await replica.flusher.read(key)).head, owner):
            return True  # as for any context that does not exist
        return await remover.evict(replica, key)

    return await replica.with_retries(key, attempt)


async def namespaces(replica: Replica, own: str) -> AsyncIterator[str]:
    """Yield `own` and those inside it, if the archive has a row of theirs. It takes one question for each."""
    after = first_key_within(own)
    while (keys := await list_keys(replica, after, 1)) and not is_past(own, after := keys[0]):
        if is_key_within(own, after):
            yield (namespace := split_key(after)[0])
            after = last_key_of(namespace)


async def every_key(replica: Replica, namespace: str) -> AsyncIterator[list[str]]:
    """Yield, in pages and once each, the keys in a namespace and in those inside it. Some may be tombstones'."""
    old = set(await old_heads(replica.tiers, lambda key: is_key_within(namespace, key)))
    after = first_key_within(namespace)
    while not is_past(namespace, after) and (keys := await list_keys(replica, after, _KEYS_PER_PAGE)):
        old.difference_update(keys)
        after = keys[-1]
        yield [key for key in keys if is_key_within(namespace, key)]
    yield sorted(old)


async def list_keys(replica: Replica, after: str, limit: int) -> list[str]:
    archive = replica.tiers.archive
    return await replica.with_retries(None, lambda: archive.ask(archive.server.list_keys(after, limit)))


async def count(keys: Iterable[str], call: Callable[[str], Awaitable[int]], at_once: int = _AT_ONCE) -> int:
    """Add up a call for each key, several at a time. After a failure, start no more and raise it."""
    remaining = iter(keys)
    errors: list[Exception] = []

    async def work() -> int:
        total = 0
        while not errors and (key := next(remaining, None)) is not None:
            try:
                total += await call(key)
            except Exception as error:
                errors.append(error)
        return total

    totals = await asyncio.gather(*(work() for _ in range(at_once)))
    if errors:
        raise errors[0]
    return sum(totals)


async def rows(
    replica: Replica, namespace: str, owner: str | None, after: tuple[int, str] | None, limit: int | None = None
) -> AsyncIterator[Row]:
    """Yield the archive's rows of contexts, last updated first."""

    def page() -> Awaitable[list[Row]]:
        return replica.tiers.archive.ask(replica.tiers.archive.server.list_heads(namespace, owner or None, after, size))

    while size := _PAGE if limit is None or (limit and owner == NOBODY) else min(limit, _PAGE):
        found = await replica.with_retries(None, page)
        wanted = [row for row in found if owner in (None, row.owner or NOBODY)][:limit]
        for row in wanted:
            yield row
        if len(found) < size:
            return
        after, limit = (found[-1].updated_at or 0, found[-1].key), limit and limit - len(wanted)


async def all_rows(replica: Replica, namespace: str, owner: str | None, since: int = 0) -> AsyncIterator[Row]:
    """As `rows`, down to the time `since`, and missing none that was created between then and the call. Otherwise:

        we read page 1;  a context of page 2 gets a commit, and moves to the top;  we read page 2, without it.

    So the top is read again until it shows nothing that was missed.
    """
    seen: set[str] = set()
    began: int | None = None
    since -= _LISTING_MARGIN

    async def unseen(since: int) -> AsyncIterator[Row]:
        async for row in rows(replica, namespace, owner, None):
            if (row.updated_at or 0) < since:
                return
            if row.key not in seen:
                seen.add(row.key)
                yield row

    async for row in unseen(since):
        began = began or row.updated_at
        yield row
    may_have_missed = owner == NOBODY or len(seen) >= _PAGE
    while began and may_have_missed:
        may_have_missed = False
        async for row in unseen(max(began - _LISTING_MARGIN, since)):
            with suppress(CorruptError):  # any other context is no reason to go on, or a busy store would keep us here
                may_have_missed |= since <= ArchivedHead.of(row).head.created_at <= began
            yield row
