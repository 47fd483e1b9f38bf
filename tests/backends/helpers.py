"""Awkward data, and small tools, for the tests of every back end."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from gridctx.backends.addresses import tiers
from gridctx.backends.interfaces import Archive, Grid, Row, Tier
from gridctx.errors import OutcomeUnknownError, UnavailableError

AnyTier = TypeVar("AnyTier", bound=Tier)

TIMEOUT = 60
BINARY = bytes(range(256))
KEYS = [
    *("app\x1fchat", "app\x1fChat", "app\x1fchat ", "app\x1fchat\x01", "app\x1f", "\x1f", "app"),
    *("$set", "$_id", "$$NOW", "a.b", "a%", "a_", "ab", "a*", "a@b", "c@b", "'; --", '"', "\\"),
    *("1", "01", "1.0", "\u00e9", "e\u0301", "\uffff", "\U0001f600", "\U0001f600" * 513),
]


def unique() -> str:
    return f"t{secrets.token_hex(6)}"


def row(key: str, revision: int = 1, **fields: Any) -> Row:
    return Row(key, revision, 1, BINARY, "app", None, 1000, None)._replace(**fields)


def grid_at(address: object, timeout: float = TIMEOUT) -> Grid:
    if isinstance(address, str | Grid):
        return tiers(address, "memory://", timeout=timeout)()[0]
    return tiers(None, address, timeout=timeout)()[0]


def archive_at(address: object, timeout: float = TIMEOUT) -> Archive:
    return tiers("memory://", address, timeout=timeout)()[1]


@asynccontextmanager
async def opened(tier: AnyTier) -> AsyncIterator[AnyTier]:
    try:
        await tier.open()
        yield tier
    finally:
        await tier.close()


@asynccontextmanager
async def opened_at_once(*many: Tier) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for tier in many:
            stack.push_async_callback(tier.close)
        await asyncio.gather(*(tier.open() for tier in many))
        yield


async def store(grid: Grid, key: str, value: bytes) -> None:
    """Store a value that does not expire."""
    assert await grid.put_if_absent(key, b"placeholder", 60) is None
    assert await grid.replace_if_same(key, b"placeholder", value)


async def scanned(grid: Grid) -> set[str]:
    return {key async for page in grid.scan() for key in page}


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    """Poll, through outages, until `condition` is true. The test's own time limit ends a hopeless wait."""
    while True:
        try:
            if await condition():
                return
        except (UnavailableError, OutcomeUnknownError):
            pass
        await asyncio.sleep(0.05)


async def is_absent(grid: Grid, key: str) -> bool:
    return await grid.get(key) is None
