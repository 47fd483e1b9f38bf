"""The calls that span contexts, or remove them: listing, evicting, deleting and erasing."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from gridctx.backends.interfaces import Row
from gridctx.chain.head import Head
from gridctx.chain.keys import describe, is_context_key, make_key, split_key
from gridctx.chain.tips import Place
from gridctx.errors import ConflictError, CorruptError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.history import Summary, summarise
from gridctx.turns.replica import Replica
from gridctx.upkeep.remover import Deletion
from gridctx.upkeep.scan import scan_heads

_PAGE = 100
_AT_ONCE = 32
_CURSOR = re.compile(r"(-?[0-9]{1,18})-((?:[0-9a-f]{2})+)")


async def list_contexts(
    replica: Replica, namespace: str, owner: str | None, cursor: str | None, limit: int | None
) -> AsyncIterator[Summary]:
    if limit == 0:
        return
    after = None if cursor is None else _read_cursor(namespace, cursor)
    listed = 0
    async for row in _rows(replica, namespace, owner, after, min(limit or _PAGE, _PAGE)):
        if row.due_at is not None and row.due_at <= replica.runtime.now():
            continue
        try:
            head = Head.decode(row.data)
        except CorruptError as error:
            raise CorruptError(f"{describe(row.key)}: {error}") from None
        yield summarise(row.key, head)
        listed += 1
        if listed == limit:
            return


async def delete(replica: Replica, key: str, owner: str | None, expect: Place | None = None) -> bool:
    is_damaged = has_moved = False

    def applies_to(head: Head) -> bool:
        nonlocal has_moved
        if head.is_foreign_to(owner):
            return False
        is_expected = expect is None or expect.matches(head.generation, head.version, head.tip)
        has_moved = not is_expected and head.version > 0
        return is_expected

    deletion = Deletion(applies_to)

    async def attempt() -> bool:
        nonlocal is_damaged
        try:
            if replica.fetch:  # only the old store knows whether it exists, and whose it is
                await replica.head(key)
            await replica.remover.delete(key, deletion)
        except CorruptError:
            is_damaged = True
            if expect or not await replica.remover.delete_damaged(key, owner):
                raise
        if has_moved and not deletion.existed:
            raise ConflictError(f"{describe(key)}: it is not as expected, and has not been deleted")
        return deletion.existed or is_damaged

    try:
        return await replica.patiently(key, attempt)
    except UnavailableError as error:
        if deletion.generation is None and not is_damaged:
            raise
        raise OutcomeUnknownError(f"a delete has begun but not finished; repeat it ({error})") from error


async def evict(replica: Replica, key: str, owner: str | None) -> bool:
    async def attempt() -> bool:
        if owner is not None and (await replica.loader.read(key)).head.is_foreign_to(owner):
            return True  # as for any context that does not exist
        return await replica.remover.evict(key)

    return await replica.patiently(key, attempt)


async def erase(replica: Replica, namespace: str, owner: str) -> int:
    """Look in the grid first and in the archive second, so that a context on its way there is in one of them."""
    keys = dict.fromkeys(key for key in replica.flusher.keys_of(owner) if split_key(key)[0] == namespace)
    async for heads in scan_heads(replica.tiers, lambda key: is_context_key(key) and split_key(key)[0] == namespace):
        keys |= {key: None for key, head in heads.items() if isinstance(head, Head) and head.owner == owner}
    keys |= {row.key: None async for row in _rows(replica, namespace, owner, None, _PAGE)}
    return await count_true(keys, lambda key: delete(replica, key, owner))


async def count_true(keys: Iterable[str], call: Callable[[str], Awaitable[bool]]) -> int:
    """Make a call for each key, several at a time. After a failure, start no more and raise it."""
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

    totals = await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if errors:
        raise errors[0]
    return sum(totals)


async def _rows(
    replica: Replica, namespace: str, owner: str | None, after: tuple[int, str] | None, size: int
) -> AsyncIterator[Row]:
    def page() -> Awaitable[list[Row]]:
        return replica.tiers.ask_archive(replica.tiers.archive.list_heads(namespace, owner, after, size))

    while True:
        rows = await replica.patiently(None, page)
        for row in rows:
            yield row
        if len(rows) < size:
            return
        after = rows[-1].updated_at or 0, rows[-1].key


def _read_cursor(namespace: str, cursor: object) -> tuple[int, str]:
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None:
        raise InvalidError("after must be the cursor of a summary")
    return int(match[1]), make_key(namespace, bytes.fromhex(match[2]).decode(errors="replace"))
