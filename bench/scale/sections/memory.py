"""The memory of a replica that takes turns on many more contexts than its local tier holds."""

import asyncio
from collections.abc import Sequence
from typing import Any

from bench.gauges import resident
from bench.scale.checks import CHECKED, check_content, check_epoch
from bench.scale.copies import Copy
from bench.scale.pool import batches
from bench.scale.replica import ReplicaProcess, take_turns
from bench.scale.stage import Stage
from bench.speed.report import Report, Table
from bench.speed.targets import at_most
from gridctx.settings import read_settings

CASES = 3

_BATCH = 500
_WARM_UP = 8
_MIB = 2**20


def run(stage: Stage, copies: Sequence[Copy]) -> Report:
    """Each case has a new process and its own share of the copies. The first shows what is not the local tier's."""
    cases: dict[str, dict[str, Any]] = {
        "no local tier": {"local_entries": 0},
        "default settings": {},
        "a small budget": {"local_entries": 1_000_000, "local_bytes": stage.plan.local_bytes},
    }
    report, rows, working = Report(), [], 0
    for number, (name, keywords) in enumerate(cases.items()):
        share = copies[number::CASES]
        before, peak = _measure(stage, share, keywords)
        rise, settings = peak - before, read_settings(keywords)
        budget = settings.local_bytes if settings.local_entries else None
        report.data[name] = {"contexts": len(share), "before": before, "peak": peak, "budget": budget}
        rows.append(
            {
                "Replica": name,
                "Contexts": len(share),
                "`local_entries`": settings.local_entries,
                "`local_bytes`, MiB": budget and budget / _MIB,
                "Resident MiB at first": before / _MIB,
                "Rise to the peak": rise / _MIB,
                "Beyond that of no local tier": budget and (rise - working) / _MIB,
            }
        )
        if "local_bytes" in keywords:  # by default the count of entries is reached long before the budget
            for what, size in (("rise of memory", rise), ("the local tier's part of it", rise - working)):
                report.targets.append(at_most(1, f"{name}: {what} ÷ `local_bytes`", size / settings.local_bytes))
        elif not budget:
            working = rise
    report.tables.append(Table("A replica's memory", rows))
    return report


def _measure(stage: Stage, copies: Sequence[Copy], settings: dict[str, Any]) -> tuple[int, int]:
    """Return the resident bytes after a few turns, and at the peak."""
    with ReplicaProcess(stage.place, stage.plan, **settings) as replica:

        def serve(batch: Sequence[Copy]) -> None:
            replica.call(take_turns, [(copy.id, copy.original.next_turn) for copy in batch])

        serve(copies[:_WARM_UP])
        before = resident(replica.pid).now
        for batch in batches(copies[_WARM_UP:], _BATCH):
            serve(batch)
        peak = resident(replica.pid).peak
    asyncio.run(check_epoch(stage.place, stage.active.originals))
    asyncio.run(check_content(stage.place, {copy.id: copy.original.continued() for copy in copies[-CHECKED:]}))
    return before, peak
