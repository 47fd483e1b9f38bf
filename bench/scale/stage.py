"""What every section works on."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from bench.cluster import Cluster
from bench.command import say
from bench.scale.copies import Population, remove
from bench.scale.originals import write_originals
from bench.scale.place import Place
from bench.scale.plan import Plan
from gridctx.cli.local import LocalCluster

OtherCluster = Callable[[], AbstractContextManager[LocalCluster]]


class Stage(NamedTuple):
    plan: Plan
    cluster: LocalCluster
    place: Place
    active: Population
    archived: Population
    """Copies are good only for this place, since a head names its store and its epoch."""
    other_cluster: OtherCluster
    """Gives running servers for a second store."""


@contextmanager
def staged(plan: Plan, cluster: LocalCluster, other_cluster: OtherCluster) -> Iterator[Stage]:
    """Make the originals, and yield a store that is empty again. It is removed afterwards."""
    with Cluster(cluster).site() as site:
        place = Place(site.grid, site.archive)
        say(f"Writing {len(plan.workload.conversations):,} conversations of {plan.workload.name}, twice")
        originals = asyncio.run(write_originals(place, plan.workload.conversations))
        asyncio.run(remove(place, [each.row.key for each in (*originals.active, *originals.archived)]))
        active = Population("active", originals.active, plan.active)
        archived = Population("archived", originals.archived, plan.archived)
        yield Stage(plan, cluster, place, active, archived, other_cluster)
