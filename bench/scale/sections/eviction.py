"""What evicting costs the janitor.

The idle contexts share the full archive but have maps of their own, so that the scan of the others is not counted.
"""

import asyncio
import time

from bench.cluster import Cluster
from bench.gauges import calm_down, servers_cpu_seconds
from bench.scale.checks import CHECKED, check_active, check_content
from bench.scale.copies import Population, put_in_archive, put_in_grid
from bench.scale.replica import Inside, ReplicaProcess, counter
from bench.scale.roster import LONG_AGO, date_last_scan, settle
from bench.scale.stage import Stage
from bench.speed.report import Report, Table

_GLANCE = 0.05


def run(stage: Stage) -> Report:
    plan, cluster = stage.plan, stage.cluster
    idle = Population("idle", stage.active.originals, plan.idle)
    with Cluster(cluster).site() as site:
        place = stage.place._replace(grid=site.grid)
        asyncio.run(settle(place))
        asyncio.run(put_in_archive(place, idle))
        asyncio.run(put_in_grid(place, idle, are_idle=True))
        asyncio.run(date_last_scan(place, LONG_AGO))
        calm_down(cluster.servers, plan.janitor_interval)
        with ReplicaProcess(place, plan, **plan.janitor_settings) as replica:
            before = [servers_cpu_seconds(each.servers) for each in (cluster.hazelcast, cluster.mongodb)]
            seconds, cpu = replica.call(wait_for_evictions, len(idle))
            after = [servers_cpu_seconds(each.servers) for each in (cluster.hazelcast, cluster.mongodb)]
        asyncio.run(check_active(place, 0))
    sample = {copy.id: copy.original.conversation for copy in idle.sample(CHECKED, "check")}
    asyncio.run(check_content(place.archive_alone(), sample))

    row = {
        "Idle contexts": len(idle),
        "Seconds": seconds,
        "Contexts/s": len(idle) / seconds,
        "Replica's CPU µs each": 1e6 * cpu / len(idle),
        "Hazelcast's": 1e6 * (after[0] - before[0]) / len(idle),
        "MongoDB's": 1e6 * (after[1] - before[1]) / len(idle),
    }
    return Report([Table("Evicting", [row])], data=row)


async def wait_for_evictions(inside: Inside, count: int) -> tuple[float, float]:
    """Return the time and the CPU time from connecting, when the scan begins, to the last eviction."""
    while True:
        if await counter(inside, "evictions") >= count:
            return time.monotonic() - inside.connected_at, time.process_time() - inside.cpu_at_connect
        await asyncio.sleep(_GLANCE)
