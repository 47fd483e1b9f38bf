"""What every section works on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from bench.scale.copies import Population
from bench.scale.place import Place
from bench.scale.plan import Plan
from gridctx.cli.local import LocalCluster


class Stage(NamedTuple):
    plan: Plan
    cluster: LocalCluster
    place: Place
    """Of the store that is filled."""
    active: Population
    archived: Population
    other_cluster: Callable[[], AbstractContextManager[LocalCluster]]
    """Gives running servers for an empty store."""
