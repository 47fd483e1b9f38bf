"""The checks on what a store holds. Each raises `RunError`."""

from collections.abc import Mapping
from typing import Any

import gridctx
from bench.scale.place import TIMEOUT, Place
from bench.scale.pool import for_each
from bench.speed.errors import RunError
from bench.verify import difference
from bench.workload import Conversation
from gridctx.chain.keys import is_context_key

CHECKED = 200
"""How many contexts a sample has."""

_NO_SCAN: dict[str, Any] = {"idle_after": 365 * 86400}


async def check_content(place: Place, contexts: Mapping[str, Conversation]) -> None:
    """Read contexts through the public API, and compare them with their sources in value and type."""
    async with gridctx.connect(*place, timeout=TIMEOUT, handle_sigterm=False, **_NO_SCAN) as store:

        async def check(id: str) -> None:
            if (context := await store.get(id)) is None:
                raise RunError(f"{id}, a copy of {contexts[id].id}, is missing")
            found = {"messages": context.messages, "state": context.state}
            if problem := difference(contexts[id].final(), found, "context"):
                raise RunError(f"{id}, a copy of {contexts[id].id}: {problem}")

        await for_each(contexts, check)


async def check_active(place: Place, expected: int) -> None:
    async with place.grid_alone().tiers() as (grid, _):
        found = len({key async for page in grid.scan() for key in page if is_context_key(key)})
    if found != expected:
        raise RunError(f"the grid holds {found:,} contexts, not {expected:,}")
