"""Many users who never pause: the rate, and its costs."""

from collections.abc import Sequence

from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, MONGODB, ON_REDIS_POSTGRES, POSTGRES, SAFE_REDIS, Contestant
from bench.speed.meter import Sample
from bench.speed.replays import replay, shuffled
from bench.speed.report import Report, Row, Table
from bench.speed.stats import spread
from bench.speed.targets import RATE_TO_DATABASE_ALONE, at_least
from bench.workload import Workload

_DATABASE_ALONE = {GRIDCTX: MONGODB, ON_REDIS_POSTGRES: POSTGRES}


def run(arena: Arena) -> Report:
    plan = arena.plan
    report = Report()
    for workload in plan.workloads:
        results = race(arena, "throughput", workload, plan.entrants(), plan.repeats_of(workload))
        title = f"Throughput: {workload.name}, {plan.users_of(workload)} users"
        report.tables.append(Table(title, [row(results, contestant) for contestant in results]))
        report.data[workload.name] = {"users": plan.users_of(workload), "runs": columns.to_json(results)}
        for ours, database in _DATABASE_ALONE.items():
            if times := columns.against(results, ours, database, Sample.rate):
                measure = f"{workload.name}: turns/s of {ours.title} ÷ {database.title}"
                report.targets.append(at_least(RATE_TO_DATABASE_ALONE, measure, times.median))
    return report


def race(
    arena: Arena, label: str, workload: Workload, contestants: Sequence[Contestant], repeats: int
) -> columns.Results:
    conversations, users, seconds = shuffled(workload), arena.plan.users_of(workload), arena.plan.seconds
    # A long conversation that began alone would also end alone, with the other users gone.
    batch = users if users < arena.plan.users else 1
    return arena.rounds(
        f"{label}, {workload.name}",
        contestants,
        repeats,
        lambda contestant: arena.run(replay, contestant, conversations, users, seconds, batch),
    )


def row(results: columns.Results, contestant: Contestant) -> Row:
    return {
        "Contestant": contestant.title,
        "Turns/s": spread(map(Sample.rate, results[contestant])),
        "÷ MongoDB alone": columns.against(results, contestant, MONGODB, Sample.rate),
        "÷ Postgres": columns.against(results, contestant, POSTGRES, Sample.rate),
        "÷ safe Redis": columns.against(results, contestant, SAFE_REDIS, Sample.rate),
        **columns.costs(results[contestant]),
    }
