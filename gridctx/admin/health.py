"""Whether a replica can serve, answered within the time that a readiness probe allows."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from gridctx.errors import GridctxError
from gridctx.turns.replica import Replica

_PATIENCE = 2.0


@dataclass(frozen=True, slots=True, kw_only=True)
class TierHealth:
    address: str | None
    """None until the store has connected."""
    seconds: float | None = None
    """How long it took to answer, if it did."""
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    status: Literal["ok", "degraded", "down"]
    """Degraded: the archive is failing, and only active contexts work."""
    grid: TierHealth
    archive: TierHealth
    replicas: int = 0
    unflushed_commits: int = 0
    oldest_unflushed_seconds: float = 0.0

    @property
    def ready(self) -> bool:
        """True when degraded too: to take every replica out of service would end the conversations that still work."""
        return self.status != "down"


async def health(connect: Callable[[], Awaitable[Replica]], timeout: float) -> Health:
    patience = min(timeout, _PATIENCE)
    try:
        async with asyncio.timeout(patience):
            replica = await connect()
        if not replica.is_open:
            raise GridctxError("the store is shutting down")
    except (GridctxError, TimeoutError) as error:
        failed = TierHealth(address=None, error=str(error) or "the store has not connected yet")
        return Health(status="down", grid=failed, archive=failed)

    async def probe(address: str, call: Awaitable[object]) -> TierHealth:
        started = replica.time()
        try:
            async with asyncio.timeout(patience):
                await call
        except (GridctxError, TimeoutError) as error:
            return TierHealth(address=address, error=str(error) or f"no answer in {patience:g} s")
        return TierHealth(address=address, seconds=replica.time() - started)

    tiers = replica.tiers
    grid, archive = await asyncio.gather(
        probe(tiers.grid.address, replica.janitor.sign_in()),  # a write, which needs the grid's backups
        probe(tiers.archive.address, tiers.archive.due_keys(0, 1)),  # which asks every shard
    )
    commits, age, failure = replica.flusher.backlog()
    if failure and not (grid.error or archive.error):
        archive = TierHealth(address=archive.address, seconds=archive.seconds, error=f"flushes are failing: {failure}")
    return Health(
        status="down" if grid.error else "degraded" if archive.error else "ok",
        grid=grid,
        archive=archive,
        replicas=0 if grid.error else replica.janitor.replicas_alive(),
        unflushed_commits=commits,
        oldest_unflushed_seconds=age,
    )
