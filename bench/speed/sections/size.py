"""The room that the archive takes, with all history, when contexts are left to go idle."""

from bench.command import say
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX
from bench.speed.replays import store
from bench.speed.report import Report, Row, Table
from bench.speed.targets import ARCHIVE_TO_JSON, at_most
from bench.workload import Workload


def run(arena: Arena) -> Report:
    report = Report()
    if arena.plan.allows(GRIDCTX):
        rows = [_measure(arena, workload, report) for workload in arena.plan.workloads]
        report.tables.append(Table("The archive, with all history", rows))
    return report


def _measure(arena: Arena, workload: Workload, report: Report) -> Row:
    say(f"archive size, {workload.name}")
    arena.run_and_keep(store, GRIDCTX, workload.conversations, arena.plan.users_of(workload))
    stored = sum(shard.bytes for shard in arena.rig.site.stored().values())
    arena.rig.clear(GRIDCTX)
    as_json = workload.json_bytes
    report.data[workload.name] = {"archive_bytes": stored, "json_bytes": as_json}
    if bound := ARCHIVE_TO_JSON.get(workload.name):
        report.targets.append(at_most(bound, f"{workload.name}: archive bytes ÷ final JSON", stored / as_json))
    return {"Workload": workload.name, "Archive B": stored, "Final JSON B": as_json, "Archive ÷ JSON": stored / as_json}
