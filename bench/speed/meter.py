"""The timed span of a run, and what is counted around it."""

import gc
import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Any, NamedTuple

from bench.speed.application import Application
from bench.speed.contestants import Contestant
from bench.speed.errors import RunError
from bench.speed.oplog import WriteCounter
from bench.speed.proxy_server import totals
from bench.speed.setup import Setup
from bench.speed.stats import percentile
from bench.traffic import SocketMeter

_IN_FLIGHT = 32_768
"""Room for background traffic that the kernel and the proxy count on different sides of a reading."""


class Sample(NamedTuple):
    """One run of one contestant."""

    latencies: list[float]
    seconds: float
    cpu_seconds: float
    sent: int
    received: int
    documents: int | None
    """Written to MongoDB, by a contestant that uses it."""
    proxied: int | None = None
    """The bytes that the delaying proxy carried meanwhile, both ways."""

    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def median_ms(self) -> float:
        return 1000 * median(self.latencies)

    def to_json(self) -> dict[str, Any]:
        totals = {name: value for name, value in self._asdict().items() if name != "latencies"}
        p99 = 1000 * percentile(self.latencies, 99)
        return {"turns": len(self.latencies), **totals, "median_ms": self.median_ms(), "p99_ms": p99}


async def measure(
    contestant: Contestant, setup: Setup, application: Application, work: Callable[[], Awaitable[list[float]]]
) -> Sample:
    """Time `work`, which returns its turns' seconds, together with the flush of both replicas that follows it."""
    meter = SocketMeter(own_port=0)
    gc.collect()
    writes = WriteCounter(setup.shards, setup.database) if "mongodb" in contestant.services else None
    proxied = totals(setup.detour.own_port).bytes if setup.detour else None
    before = meter.read()
    cpu, start = time.process_time(), time.perf_counter()

    latencies = await work()
    await application.flush()

    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    after = meter.read()
    sent, received = after.sent - before.sent, after.received - before.received
    if setup.detour and proxied is not None:
        proxied = totals(setup.detour.own_port).bytes - proxied
        if proxied + _IN_FLIGHT < sent + received:
            raise RunError(f"only {proxied:,} of its {sent + received:,} bytes went through the proxy")
    return Sample(latencies, seconds, cpu, sent, received, writes.read() if writes else None, proxied)
