"""The figures that several sections give for their samples."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

from bench.speed.contestants import Contestant
from bench.speed.meter import Sample
from bench.speed.report import Row
from bench.speed.stats import Spread, percentile, ratio, spread

Results = Mapping[Contestant, Sequence[Sample]]


def against(results: Results, ours: Contestant, theirs: Contestant, of: Callable[[Sample], float]) -> Spread | None:
    """Return the ratio of a figure, if these are two contestants and both ran."""
    if ours == theirs or ours not in results or theirs not in results:
        return None
    return ratio(map(of, results[ours]), map(of, results[theirs]))


def latencies(samples: Sequence[Sample]) -> dict[str, object]:
    """The 99th percentile is that of all rounds together, as one round has few turns beyond it."""
    pooled = [seconds for sample in samples for seconds in sample.latencies]
    return {"Median ms": spread(map(Sample.median_ms, samples)), "p99 ms": 1000 * percentile(pooled, 99)}


def costs(samples: Sequence[Sample]) -> Row:
    def per_turn(total: Callable[[Sample], float]) -> float:
        return median(total(sample) / len(sample.latencies) for sample in samples)

    writes = samples[0].documents is not None
    return {
        "CPU µs/turn": round(1e6 * per_turn(lambda sample: sample.cpu_seconds)),
        "Sent B/turn": round(per_turn(lambda sample: sample.sent)),
        "Received B/turn": round(per_turn(lambda sample: sample.received)),
        "Archive writes/turn": per_turn(lambda sample: sample.documents or 0) if writes else None,
    }


def to_json(results: Results) -> dict[str, Any]:
    return {contestant.name: [sample.to_json() for sample in samples] for contestant, samples in results.items()}
