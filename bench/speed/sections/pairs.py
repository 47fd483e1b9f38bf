"""gridctx on each pair of back ends: the rate of many users, and the latency of one."""

from collections.abc import Callable, Mapping

from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import PAIRS, POSTGRES, SAFE_REDIS, Contestant
from bench.speed.contestants.store import Gridctx
from bench.speed.meter import Sample
from bench.speed.plan import is_long
from bench.speed.report import Report, Row, Table
from bench.speed.sections import latency, throughput
from bench.speed.stats import spread


def run(arena: Arena) -> Report:
    plan = arena.plan
    contestants = plan.entrants([*PAIRS, SAFE_REDIS, POSTGRES])
    report = Report()
    many, one = {}, {}
    for workload in plan.workloads:
        name = workload.name
        # One round of long conversations takes as long as a round of all the other workloads.
        repeats = max(1, plan.slow_repeats - 1) if is_long(workload) else plan.slow_repeats
        many[name] = throughput.race(arena, "pairs' throughput", workload, contestants, repeats)
        one[name] = latency.race(arena, "pairs' latency", workload, contestants, repeats)
        report.data[name] = {
            "users": plan.users_of(workload),
            "throughput": columns.to_json(many[name]),
            "latency": columns.to_json(one[name]),
        }
    report.tables += [
        Table("Pairs of back ends: turns a second", [_row(each, many, Sample.rate) for each in contestants]),
        Table("Pairs of back ends: median ms, one user", [_row(each, one, Sample.median_ms) for each in contestants]),
    ]
    return report


def _row(contestant: Contestant, by_workload: Mapping[str, columns.Results], of: Callable[[Sample], float]) -> Row:
    title = contestant.title if issubclass(contestant.replica, Gridctx) else f"{contestant.title}, without gridctx"
    return {"Contestant": title} | {name: spread(map(of, runs[contestant])) for name, runs in by_workload.items()}
