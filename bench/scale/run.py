"""The order of a run."""

from collections.abc import Callable, Collection
from functools import partial

from bench.scale.sections import dead_writer, fill, idle, latency, memory
from bench.scale.stage import Stage
from bench.speed.report import Report

SECTIONS = ("latency", "idle", "memory", "dead-writer")
"""Those that can be left out. The last two change copies for good."""

FEWEST_ACTIVE = memory.CASES + 1


def steps(stage: Stage, chosen: Collection[str]) -> dict[str, Callable[[], Report]]:
    """Return the fill and the chosen sections, in the order in which they have to run."""
    plan = stage.plan
    orphans = min(plan.orphans, plan.active // FEWEST_ACTIVE)
    changed = stage.active.sample(orphans + memory.CASES * plan.memory_contexts, "changed")
    sections = (
        partial(latency.run, stage),
        partial(idle.run, stage),
        partial(memory.run, stage, changed[orphans:]),
        partial(dead_writer.run, stage, changed[:orphans]),
    )
    named = zip(SECTIONS, sections, strict=True)
    return {"fill": partial(fill.run, stage), **{name: step for name, step in named if name in chosen}}
