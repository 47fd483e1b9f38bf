"""Contexts that go idle in the full store: when their heads leave the grid, and what a replica spends meanwhile."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from bench.gauges import cpu_seconds, servers_cpu_seconds
from bench.scale import copies
from bench.scale.checks import CHECKED, check_content, check_epoch
from bench.scale.copies import Population
from bench.scale.pool import batches
from bench.scale.replica import ReplicaProcess, counter, flush, take_turns
from bench.scale.stage import Stage
from bench.speed.errors import RunError
from bench.speed.report import Report, Table
from bench.speed.targets import at_most

MOST_PERCENT = 5

_GLANCE = 0.25
_BATCH = 500


class Clocks(NamedTuple):
    """In seconds: the monotonic clock, and CPU times."""

    wall: float
    replica: float
    hazelcast: float
    mongodb: float

    def since(self, before: "Clocks") -> "Clocks":
        return Clocks(*(now - then for now, then in zip(self, before, strict=True)))


def run(stage: Stage) -> Report:
    """Each context takes one turn, so that its expiry is the one that the store gives it."""
    plan, place = stage.plan, stage.place
    idle = list(Population("idle", stage.active.originals, plan.idle))
    keys = [copy.key for copy in idle]
    asyncio.run(copies.put(place, idle))
    with ReplicaProcess(place, plan, idle_after=plan.idle_after, janitor_interval=plan.janitor_interval) as replica:
        replica.call(take_turns, [(copy.id, copy.original.next_turn) for copy in idle])
        replica.call(flush)
        after_turns = _clocks(stage, replica.pid)
        time.sleep(plan.idle_after)
        upkeep = _clocks(stage, replica.pid).since(after_turns)
        gone_after = asyncio.run(_wait_until_gone(stage, keys)) - after_turns.wall
        failures = replica.call(counter, "upkeep_failures")

    before = _clocks(stage, None)
    time.sleep(plan.janitor_interval)
    at_rest = _clocks(stage, None).since(before)
    asyncio.run(check_content(place, {copy.id: copy.original.continued() for copy in idle[:CHECKED]}))
    asyncio.run(copies.remove(place, keys))
    asyncio.run(check_epoch(place, stage.active.originals))

    leaving = {
        "Idle contexts": len(idle),
        "`idle_after`": plan.idle_after,
        "All gone from the grid after, s": gone_after,
        "Failures of upkeep": failures,
    }
    shares = [_shares("one idle replica", upkeep), _shares("no replica", at_rest) | {"Replica": None}]
    return Report(
        [Table("Idle contexts", [leaving]), Table("Upkeep meanwhile: CPU, in % of a core", shares)],
        [at_most(MOST_PERCENT, "an idle replica's CPU, in % of a core", 100 * upkeep.replica / upkeep.wall)],
        {"leaving": leaving, "upkeep": upkeep._asdict(), "at_rest": at_rest._asdict()},
    )


async def _wait_until_gone(stage: Stage, keys: Sequence[str]) -> float:
    """Return when the grid was found to have none of these heads, by the monotonic clock."""
    deadline = time.monotonic() + stage.plan.patience
    async with stage.place.grid_alone().tiers() as (grid, _):
        for batch in batches(keys, _BATCH):
            while any(await grid.get_many(batch)):
                if time.monotonic() > deadline:
                    raise RunError(f"the grid still has idle heads {stage.plan.patience:g} s after they were due")
                await asyncio.sleep(_GLANCE)
        return time.monotonic()


def _clocks(stage: Stage, pid: int | None) -> Clocks:
    hazelcast = servers_cpu_seconds(stage.cluster.hazelcast.servers)
    mongodb = servers_cpu_seconds(stage.cluster.mongodb.servers)
    return Clocks(time.monotonic(), cpu_seconds(pid) if pid else 0, hazelcast, mongodb)


def _shares(name: str, spent: Clocks) -> dict[str, object]:
    return {
        "With": name,
        "Seconds": spent.wall,
        "Replica": 100 * spent.replica / spent.wall,
        "Hazelcast, all members": 100 * spent.hazelcast / spent.wall,
        "MongoDB, all servers": 100 * spent.mongodb / spent.wall,
    }
