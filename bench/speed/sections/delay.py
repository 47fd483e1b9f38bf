"""Throughput and latency when each round trip between the application and a server takes longer."""

import socket
import time
from collections.abc import Sequence
from statistics import median

from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import FLOOR, GRIDCTX, MONGODB, SAFE_REDIS
from bench.speed.meter import Sample
from bench.speed.proxy_server import DelayingProxy, totals
from bench.speed.report import Report, Row, Table
from bench.speed.sections import latency, throughput
from gridctx.cli.local.ports import HOST

_PINGS = 200


def run(arena: Arena) -> Report:
    plan, rig = arena.plan, arena.rig
    entrants = plan.entrants([GRIDCTX, SAFE_REDIS, MONGODB, FLOOR])
    contestants = [each for each in entrants if "sqlite" not in each.services]  # a file has no round trips
    if not contestants:
        return Report()
    for contestant in contestants:
        arena.worker(contestant)  # warms it without the delay
    rig.start("redis")
    report = Report()
    proxy = DelayingProxy(rig.directory / "proxy", plan.delay_ms / 1000, [server.port for server in rig.front_doors])
    with proxy, arena.using(proxy.reroute(arena.setup)):
        direct, proxied = _ping_ms(rig.redis.port), _ping_ms(proxy.ports[rig.redis.port])
        before = totals(proxy.port)
        for workload in plan.few_workloads():
            many = throughput.race(arena, "delayed throughput", workload, contestants, plan.slow_repeats)
            one = latency.race(arena, "delayed latency", workload, contestants, plan.slow_repeats)
            title = f"with {plan.delay_ms:g} ms more for each round trip: {workload.name}"
            rates = [{**throughput.row(many, each), **_share(many[each])} for each in contestants]
            times = [{**latency.row(one, each), **_share(one[each])} for each in contestants]
            report.tables.append(Table(f"Throughput {title}, {plan.users_of(workload)} users", rates))
            report.tables.append(Table(f"Latency {title}, one user", times))
            report.data[workload.name] = {"throughput": columns.to_json(many), "latency": columns.to_json(one)}
        after = totals(proxy.port)

    held = 1000 * (after.held_seconds - before.held_seconds) / (after.replies - before.replies)
    row = {
        "Asked for, ms": plan.delay_ms,
        "Redis PING, ms": direct,
        "Through the proxy, ms": proxied,
        "Added when idle, ms": proxied - direct,
        "Mean hold of a reply in the runs, ms": held,
    }
    report.tables.append(Table("The delay that the proxy adds", [row]))
    report.data["proxy"] = {"asked_ms": plan.delay_ms, "direct_ms": direct, "proxied_ms": proxied, "held_ms": held}
    return report


def _share(samples: Sequence[Sample]) -> Row:
    """The proxy's count of bytes against the kernel's, in the run where that was lowest."""
    return {"Through the proxy, %": min(100 * (each.proxied or 0) / (each.sent + each.received) for each in samples)}


def _ping_ms(port: int) -> float:
    times = []
    with socket.create_connection((HOST, port), timeout=30) as connection, connection.makefile("rb") as replies:
        for _ in range(_PINGS):
            start = time.perf_counter()
            connection.sendall(b"PING\r\n")
            replies.readline()
            times.append(time.perf_counter() - start)
    return 1000 * median(times)
