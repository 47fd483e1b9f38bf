"""One user, whose turns follow each other without a pause."""

from collections.abc import Sequence

from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import FLOOR, GRIDCTX, MONGODB, POSTGRES, STICKY, Contestant
from bench.speed.meter import Sample
from bench.speed.plan import is_long
from bench.speed.replays import first_turns, replay, shuffled
from bench.speed.report import Report, Row, Table
from bench.workload import Workload

_TURNS = 150


def run(arena: Arena) -> Report:
    plan = arena.plan
    report = Report()
    for workload in plan.workloads:
        name = workload.name
        # On long conversations the other peers take minutes, and the growth section has their figures.
        contestants = plan.entrants([GRIDCTX, STICKY, MONGODB, FLOOR]) if is_long(workload) else plan.entrants()
        results = race(arena, "latency", workload, contestants, plan.repeats_of(workload))
        report.tables.append(Table(f"Latency: {name}, one user", [row(results, each) for each in results]))
        report.data[name] = columns.to_json(results)
    return report


def race(
    arena: Arena, label: str, workload: Workload, contestants: Sequence[Contestant], repeats: int
) -> columns.Results:
    """Every contestant replays the same few conversations, a whole number of times."""
    conversations = first_turns(shuffled(workload), _TURNS)
    seconds = arena.plan.seconds / 2
    return arena.rounds(
        f"{label}, {workload.name}",
        contestants,
        repeats,
        lambda contestant: arena.run(replay, contestant, conversations, 1, seconds, len(conversations)),
    )


def row(results: columns.Results, contestant: Contestant) -> Row:
    return {
        "Contestant": contestant.title,
        **columns.latencies(results[contestant]),
        "÷ the floor": columns.against(results, contestant, FLOOR, Sample.median_ms),
        "÷ MongoDB alone": columns.against(results, contestant, MONGODB, Sample.median_ms),
        "÷ Postgres": columns.against(results, contestant, POSTGRES, Sample.median_ms),
    }
