"""The order of a run."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from bench.cluster import Cluster
from bench.command import say
from bench.scale.copies import Population, remove
from bench.scale.originals import write_originals
from bench.scale.place import Place
from bench.scale.plan import Plan
from bench.scale.roster import settle
from bench.scale.sections import dead_writer, eviction, fill, janitor, latency, memory
from bench.scale.stage import Stage
from bench.speed.report import Report
from gridctx.cli.local import LocalCluster

SECTIONS = ("janitor", "latency", "eviction", "memory", "dead-writer")
"""Those that can be left out. The last two change copies for good, and the very last leaves a scan unfinished."""

FEWEST_ACTIVE = memory.CASES + 1


@contextmanager
def staged(
    plan: Plan, cluster: LocalCluster, other_cluster: Callable[[], AbstractContextManager[LocalCluster]]
) -> Iterator[Stage]:
    """Make the originals, and yield a store that is empty again. It is removed afterwards."""
    with Cluster(cluster).site() as site:
        place = Place(site.grid, site.archive)
        say(f"Writing {len(plan.workload.conversations):,} conversations of {plan.workload.name}, twice")
        asyncio.run(settle(place))
        originals = asyncio.run(write_originals(place, plan.workload.conversations))
        asyncio.run(remove(place, [each.row.key for each in (*originals.active, *originals.archived)]))
        active = Population("active", originals.active, plan.active)
        archived = Population("archived", originals.archived, plan.archived)
        yield Stage(plan, cluster, place, active, archived, other_cluster)


def steps(stage: Stage, chosen: Collection[str]) -> dict[str, Callable[[], Report]]:
    """Return the fill and the chosen sections, in the order in which they have to run."""
    plan = stage.plan
    orphans = min(plan.orphans, plan.active // FEWEST_ACTIVE)
    changed = stage.active.sample(orphans + memory.CASES * plan.memory_contexts, "changed")
    sections = (
        partial(janitor.run, stage),
        partial(latency.run, stage),
        partial(eviction.run, stage),
        partial(memory.run, stage, changed[orphans:]),
        partial(dead_writer.run, stage, changed[:orphans]),
    )
    named = zip(SECTIONS, sections, strict=True)
    return {"fill": partial(fill.run, stage), **{name: step for name, step in named if name in chosen}}
