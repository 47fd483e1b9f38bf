"""What the janitor costs over one cycle, from the end of one scan to the end of the next, with nothing to evict."""

import asyncio
import time
from typing import NamedTuple

from bench.gauges import calm_down, cpu_seconds, resident, servers_cpu_seconds
from bench.scale.checks import check_active
from bench.scale.replica import ReplicaProcess, counter
from bench.scale.roster import LONG_AGO, date_last_scan, end_of_scan
from bench.scale.stage import Stage
from bench.speed.errors import RunError
from bench.speed.report import Report, Table
from bench.speed.targets import at_most

MOST_PERCENT = 5


class Clocks(NamedTuple):
    """In seconds: the time of day, and CPU times."""

    wall: float
    replica: float
    hazelcast: float
    mongodb: float

    def since(self, before: "Clocks") -> "Clocks":
        return Clocks(*(now - then for now, then in zip(self, before, strict=True)))


def run(stage: Stage) -> Report:
    plan = stage.plan
    asyncio.run(date_last_scan(stage.place, LONG_AGO))
    calm_down(stage.cluster.servers, plan.janitor_interval)
    with ReplicaProcess(stage.place, plan, **plan.janitor_settings) as replica:
        memory = resident(replica.pid).now
        try:
            cycle, scan_seconds = asyncio.run(_watch_cycle(stage, replica.pid))
        except TimeoutError:
            raise RunError(f"the janitor did not end two scans in {plan.idle_after + plan.patience:g} s") from None
        rise = resident(replica.pid).peak - memory
        failures = replica.call(counter, "upkeep_failures")

    before = _clocks(stage, None)
    time.sleep(plan.janitor_interval)
    at_rest = _clocks(stage, None).since(before)
    asyncio.run(check_active(stage.place, len(stage.active)))

    scan = {
        "Seconds": scan_seconds,
        "The cycle's CPU µs per active context": 1e6 * cycle.replica / len(stage.active),
        "Rise of resident MiB": rise / 2**20,
        "Failures": failures,
    }
    shares = [_shares("one cycle of the janitor", cycle), _shares("no replica", at_rest) | {"Replica": None}]
    return Report(
        [Table("The janitor: CPU, in % of a core", shares), Table("The janitor: one scan", [scan])],
        [at_most(MOST_PERCENT, "the janitor's CPU, in % of a core", 100 * cycle.replica / cycle.wall)],
        {"cycle": cycle._asdict(), "at_rest": at_rest._asdict(), "scan": scan},
    )


async def _watch_cycle(stage: Stage, pid: int) -> tuple[Clocks, float]:
    """Return what a cycle took, and how long its scan lasted. The scan before it warms both sides."""
    patience = stage.plan.idle_after + stage.plan.patience
    async with stage.place.grid_alone().tiers() as (grid, _), asyncio.timeout(patience):
        began = await end_of_scan(grid, LONG_AGO)
        before = _clocks(stage, pid)
        began = await end_of_scan(grid, began)
        after = _clocks(stage, pid)
    return after.since(before), after.wall - began / 1e6


def _clocks(stage: Stage, pid: int | None) -> Clocks:
    hazelcast, mongodb = (
        servers_cpu_seconds(each.servers) for each in (stage.cluster.hazelcast, stage.cluster.mongodb)
    )
    return Clocks(time.time(), cpu_seconds(pid) if pid else 0, hazelcast, mongodb)


def _shares(name: str, spent: Clocks) -> dict[str, object]:
    return {
        "During": name,
        "Seconds": spent.wall,
        "Replica": 100 * spent.replica / spent.wall,
        "Hazelcast, all members": 100 * spent.hazelcast / spent.wall,
        "MongoDB, all servers": 100 * spent.mongodb / spent.wall,
    }
