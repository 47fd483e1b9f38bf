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


class Goals(NamedTuple):
    """The bounds that depend on the workload."""

    rate_to_safe_redis: float
    rate_to_mongodb: float
    archive_to_json: float
    latency_to_floor: float | None


_PUBLIC = {
    "slots": Goals(1.0, 6, 0.8, 1.6),
    "support-tools": Goals(1.3, 6, 0.6, 1.6),
    "coding-agent": Goals(1.5, 5, 0.5, 1.6),
    "coding-long": Goals(10, 8, 0.35, None),
}
IMITATES = {"generated-short": "slots", "generated-tools": "support-tools", "generated-coding": "coding-long"}

GOALS = _PUBLIC | {name: _PUBLIC[model] for name, model in IMITATES.items()}

MONGODB_LATENCY_TO_OURS = 7
LATE_TIME_TO_EARLY = 2
LATE_BYTES_TO_EARLY = 1.5
MIDDLEWARE_TO_TURN = 2
HOT_RATE_TO_SAFE_REDIS = 5
COLD_ROUND_TRIPS = 3
COLD_TIME_TO_MONGODB = 2
LONG_TAIL_TO_SHORT = 1.5
"""What counts as about as much."""


def at_least(bound: float, measure: str, measured: float) -> Target:
    return Target(measure, bound, True, measured)


def at_most(bound: float, measure: str, measured: float) -> Target:
    return Target(measure, bound, False, measured)
