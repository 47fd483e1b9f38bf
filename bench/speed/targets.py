"""The speed that gridctx aims for."""

from typing import NamedTuple


class Target(NamedTuple):
    measure: str
    bound: float
    is_minimum: bool
    measured: float

    @property
    def is_met(self) -> bool:
        return self.measured >= self.bound if self.is_minimum else self.measured <= self.bound


RATE_TO_DATABASE_ALONE = 1
"""At default settings, on every workload."""

IMITATES = {"generated-short": "slots", "generated-tools": "support-tools", "generated-coding": "coding-long"}
_PUBLIC = {"slots": 0.8, "support-tools": 0.6, "coding-agent": 0.5, "coding-long": 0.35}
ARCHIVE_TO_JSON = _PUBLIC | {name: _PUBLIC[model] for name, model in IMITATES.items()}
USUAL_WORKLOADS = tuple(ARCHIVE_TO_JSON)

LATE_TIME_TO_EARLY = 2
LATE_BYTES_TO_EARLY = 1.5
MIDDLEWARE_TO_TURN = 2
COLD_ROUND_TRIPS = 3
COLD_TIME_TO_MONGODB = 2
LONG_TAIL_TO_SHORT = 1.5
"""What counts as about as much."""


def at_least(bound: float, measure: str, measured: float) -> Target:
    return Target(measure, bound, True, measured)


def at_most(bound: float, measure: str, measured: float) -> Target:
    return Target(measure, bound, False, measured)
