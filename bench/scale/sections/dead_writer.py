"""How long a killed replica's commits of grid durability take to reach the archive, by another's search for them."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from bench.gauges import cpu_seconds
from bench.scale.checks import check_content, check_epoch
from bench.scale.copies import Copy
from bench.scale.place import Place
from bench.scale.replica import ReplicaProcess, take_turns
from bench.scale.stage import Stage
from bench.speed.errors import RunError
from bench.speed.report import Report, Table
from bench.speed.targets import at_most
from gridctx.backends.interfaces import Archive
from gridctx.chain.keys import make_key
from gridctx.tiers.archive import Archived

MOST_SECONDS = 60

_NO_FLUSHES = {"flush_interval": 86400, "seal_bytes": 512 << 10}  # that many unflushed bytes are flushed at once
_GLANCE = 0.25


def run(stage: Stage, copies: Sequence[Copy]) -> Report:
    plan, place = stage.plan, stage.place
    with (
        ReplicaProcess(place, plan, janitor_interval=plan.janitor_interval) as survivor,
        ReplicaProcess(place, plan, janitor_interval=plan.janitor_interval, durability="grid", **_NO_FLUSHES) as writer,
    ):
        versions = writer.call(take_turns, [(copy.id, copy.original.next_turn) for copy in copies])
        cpu = cpu_seconds(survivor.pid)
        delays = asyncio.run(_kill_and_watch(stage, writer, {make_key("", id): n for id, n in versions.items()}))
        cpu = cpu_seconds(survivor.pid) - cpu
    asyncio.run(check_epoch(place, stage.active.originals))
    without_grid = Place(place.archive, place.archive)
    asyncio.run(check_content(without_grid, {copy.id: copy.original.continued() for copy in copies}))

    if not delays:
        raise RunError("the archive had every commit before the kill, so nothing was measured")
    row = {
        "Commits": len(copies),
        "Not in the archive at the kill": len(delays),
        "First archived after, s": min(delays),
        "Last archived after, s": max(delays),
        "Survivor's CPU s": cpu,
    }
    targets = [at_most(MOST_SECONDS, "seconds until a dead writer's commits are archived", max(delays))]
    return Report([Table("A dead writer, at grid durability", [row])], targets, row)


async def _kill_and_watch(stage: Stage, writer: ReplicaProcess, versions: Mapping[str, int]) -> list[float]:
    """Return the seconds from the kill until the archive had each commit that it lacked then."""
    delays: list[float] = []
    async with stage.place.archive_alone().tiers() as (_, archive):
        killed_at = time.monotonic()
        writer.kill()
        missing = await _missing(archive, versions)
        while missing:
            if time.monotonic() - killed_at > stage.plan.patience:
                raise RunError(f"the archive lacks {len(missing)} commits {stage.plan.patience:g} s after the kill")
            await asyncio.sleep(_GLANCE)
            before, missing = missing, await _missing(archive, missing)
            delays += [time.monotonic() - killed_at] * (len(before) - len(missing))
    return delays


async def _missing(archive: Archive, versions: Mapping[str, int]) -> dict[str, int]:
    rows = await archive.read_heads(list(versions))
    return {key: n for key, n in versions.items() if Archived.of(rows.get(key)).head.version < n}
