"""What a Redis primary says of itself. It uses INFO, since managed services refuse CONFIG."""

import time
from typing import NamedTuple

from gridctx.backends.redis.address import parse
from gridctx.backends.redis.primary import Primary
from gridctx.errors import GridctxError, UnavailableError


class Survey(NamedTuple):
    info: dict[str, str]
    awaited: int | None
    """How many replicas the address has a write of grid durability wait for."""
    latency: float
    clock_ahead: float | None
    """Of this machine's, in seconds, give or take half the latency. None if this user may not run TIME."""


async def survey(address: str, timeout: float) -> Survey:
    scheme, _, rest = address.partition("://")
    parsed = parse(f"{scheme.lower()}://{rest}")
    primary = Primary(parsed, timeout)
    try:
        link, samples = (await primary.links()).direct, []
        for _ in range(5):
            before = time.time()
            reply = await link.ask("TIME")
            middle = (before + (after := time.time())) / 2
            ahead = int(reply[0]) + int(reply[1]) / 1e6 - middle if isinstance(reply, list) else None
            samples.append((after - before, ahead))
        return Survey(primary.info, parsed.replicas, *min(samples, key=lambda sample: sample[0]))
    except GridctxError as error:
        raise UnavailableError(f"Cannot use {parsed.text}: {error}") from None
    finally:
        await primary.close()
