"""Reading contexts out as records. Nothing is loaded into the grid, so an export does not push active contexts out."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from gridctx.admin.export_format import write_record
from gridctx.chain.head import Head
from gridctx.chain.keys import absent, first_key_within, is_key_within
from gridctx.errors import CorruptError, GridctxError, NotFoundError
from gridctx.tiers.scan import scan_heads
from gridctx.turns.replica import Replica

_AT_ONCE = 16
_PAGE = 1000


async def export(
    replica: Replica,
    namespace: str,
    owner: str | None,
    keys: Iterable[str] | None,
    history: bool,
    on_error: Callable[[GridctxError], object] | None,
) -> AsyncIterator[dict[str, Any]]:
    async def read(key: str) -> dict[str, Any]:
        head, row = await replica.loader.peek(key)
        is_foreign = head.is_foreign_to(owner) if keys is None else replica.tiers.turns_away(head, owner)
        if not head.version or head.is_doomed(replica.runtime.now()) or is_foreign:
            raise absent(key)
        reader = replica.passing_reader(key, head, is_cold=row is not None)
        document = (await reader.state()).document
        return write_record(key, namespace, head, document, await reader.chronicle() if history else None)

    def patiently(key: str) -> Awaitable[dict[str, Any]]:
        return replica.patiently(key, lambda: read(key))

    async for page in every_key(replica, namespace) if keys is None else _one_page(keys):
        for start in range(0, len(page), _AT_ONCE):
            for found in await asyncio.gather(*map(patiently, page[start : start + _AT_ONCE]), return_exceptions=True):
                if isinstance(found, dict):
                    yield found
                elif keys is None and isinstance(found, NotFoundError):
                    continue
                elif on_error and isinstance(found, CorruptError | NotFoundError):
                    on_error(found)
                else:
                    raise found


async def every_key(replica: Replica, namespace: str) -> AsyncIterator[list[str]]:
    """Yield, in pages and once each, the keys in a namespace and in those inside it. Some may be tombstones'.

    The grid comes first and the archive second, so that a context on its way there is in one of them.
    """
    tiers = replica.tiers
    active: set[str] = set()
    async for heads in scan_heads(tiers, lambda key: is_key_within(namespace, key)):
        active.update(key for key, head in heads.items() if not isinstance(head, Head) or head.version)
    after = first_key_within(namespace)

    def next_page() -> Awaitable[list[str]]:
        return tiers.ask_archive(tiers.archive.list_keys(after, _PAGE))

    while page := [key for key in await replica.patiently(None, next_page) if is_key_within(namespace, key)]:
        active.difference_update(page)
        after = page[-1]
        yield page
    yield sorted(active)


async def _one_page(keys: Iterable[str]) -> AsyncIterator[list[str]]:
    yield list(keys)
