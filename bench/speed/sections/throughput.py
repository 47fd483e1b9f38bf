"""Many users who never pause: the rate, its costs, and the room that the archive takes."""

from collections.abc import Sequence

from bench.command import say
from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, MONGODB, SAFE_REDIS, Contestant
from bench.speed.meter import Sample
from bench.speed.replays import replay, shuffled, store_and_evict
from bench.speed.report import Report, Row, Table
from bench.speed.stats import spread
from bench.speed.targets import GOALS, at_least, at_most
from bench.workload import Workload


def run(arena: Arena) -> Report:
    plan = arena.plan
    report = Report()
    for workload in plan.workloads:
        results = race(arena, "throughput", workload, plan.entrants(), plan.repeats_of(workload))
        title = f"Throughput: {workload.name}, {plan.users_of(workload)} users"
        report.tables.append(Table(title, [row(results, contestant) for contestant in results]))
        report.data[workload.name] = {"users": plan.users_of(workload), "runs": columns.to_json(results)}
        if goals := GOALS.get(workload.name):
            for peer, bound in ((SAFE_REDIS, goals.rate_to_safe_redis), (MONGODB, goals.rate_to_mongodb)):
                if times := columns.against(results, GRIDCTX, peer, Sample.rate):
                    report.targets.append(at_least(bound, f"{workload.name}: turns/s ÷ {peer.title}", times.median))
    if plan.allows(GRIDCTX):
        report.tables.append(Table("The archive, with all history", [_room(arena, w, report) for w in plan.workloads]))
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
        "÷ safe Redis": columns.against(results, contestant, SAFE_REDIS, Sample.rate),
        "÷ MongoDB alone": columns.against(results, contestant, MONGODB, Sample.rate),
        **columns.costs(results[contestant]),
    }


def _room(arena: Arena, workload: Workload, report: Report) -> Row:
    say(f"archive size, {workload.name}")
    arena.run_and_keep(store_and_evict, GRIDCTX, workload.conversations, arena.plan.users_of(workload))
    stored, as_json = sum(shard.bytes for shard in arena.rig.site.stored().values()), workload.json_bytes
    arena.rig.clear(GRIDCTX)
    report.data[workload.name] |= {"archive_bytes": stored, "json_bytes": as_json}
    if goals := GOALS.get(workload.name):
        measure = f"{workload.name}: archive bytes ÷ final JSON"
        report.targets.append(at_most(goals.archive_to_json, measure, stored / as_json))
    return {"Workload": workload.name, "Archive B": stored, "Final JSON B": as_json, "Archive ÷ JSON": stored / as_json}
