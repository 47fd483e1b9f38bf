"""What is to be measured, and how much of it."""

from typing import NamedTuple

from bench.workload import Workload


class Plan(NamedTuple):
    workload: Workload
    active: int
    archived: int
    repeats: int
    conversations: int
    """New ones in a round of the latency section."""
    warm_up: int
    idle: int
    memory_contexts: int
    local_bytes: int
    orphans: int
    """Contexts that the writer commits to before it is killed."""
    idle_after: float
    janitor_interval: float
    patience: float
    loop: str
