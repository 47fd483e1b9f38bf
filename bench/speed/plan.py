"""What is to be measured, and how much of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.speed.contestants import BY_NAME, CONTESTANTS, Contestant
from bench.workload import Workload

_LONG = 100
_USERS_OF_LONG = 4


class Plan(NamedTuple):
    workloads: list[Workload]
    names_workloads: bool
    """Whether the workloads were asked for by name. Otherwise some sections take only the first."""
    contestants: list[str]
    """The names that were asked for, if any."""
    repeats: int
    slow_repeats: int
    """For runs that take many seconds."""
    seconds: float
    users: int
    warm_up: int
    paced_rate: int
    delay_ms: float
    hot_writes: int
    tail_messages: int
    json_library: str
    loop: str
    chart: Path | None

    def entrants(self, usual: Sequence[Contestant] = CONTESTANTS) -> list[Contestant]:
        """Return the contestants that were asked for, or else a section's usual ones."""
        return [each for name, each in BY_NAME.items() if name in self.contestants] or list(usual)

    def allows(self, contestant: Contestant) -> bool:
        return not self.contestants or contestant.name in self.contestants

    def users_of(self, workload: Workload) -> int:
        return min(self.users, _USERS_OF_LONG) if is_long(workload) else self.users

    def repeats_of(self, workload: Workload) -> int:
        return self.slow_repeats if is_long(workload) else self.repeats

    def few_workloads(self) -> list[Workload]:
        """Return the workloads that were asked for, or else only the first."""
        return self.workloads if self.names_workloads else self.workloads[:1]


def is_long(workload: Workload) -> bool:
    """Whether its conversations have hundreds of turns."""
    return workload.turns >= _LONG * len(workload.conversations)
