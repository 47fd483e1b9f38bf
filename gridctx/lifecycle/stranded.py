"""Working on many contexts behind the turns, such as those whose heads have no writer left to flush them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from gridctx.chain.head import Head
from gridctx.errors import CorruptError
from gridctx.tiers.scan import scan_heads
from gridctx.turns.replica import Replica

log = logging.getLogger("gridctx")


async def flush_heads(replica: Replica, is_wanted: Callable[[Head], bool]) -> None:
    """Search the grid, and flush the contexts whose heads are wanted."""
    async for heads in scan_heads(replica.tiers):
        keys = [key for key, head in heads.items() if isinstance(head, Head) and is_wanted(head)]
        await side_by_side(replica, keys, replica.flusher.flush)


async def side_by_side(replica: Replica, keys: Iterable[str], work: Callable[[str], Awaitable[object]]) -> None:
    """A damaged context is reported and left alone. Any other failure is raised, once all have been tried."""

    async def one(key: str) -> None:
        try:
            await replica.with_retries(key, lambda: work(key))
        except CorruptError as error:
            replica.metrics.upkeep_failures.inc()
            log.error("The janitor left a context alone: %s", error)

    for outcome in await asyncio.gather(*map(one, keys), return_exceptions=True):
        if outcome:
            raise outcome
