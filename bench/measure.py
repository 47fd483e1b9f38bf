"""One workload in one set-up: replay it, count, and verify."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.driver import name_contexts, replay
from bench.replicas import Replicas
from bench.setups import Servers, Setup, Stored
from bench.verify import check_spread, evict_all, read_back
from bench.workload import Workload
from gridctx.cli.local import CommandError


@dataclass(frozen=True)
class Result:
    workload: str
    setup: str
    conversations: int
    turns: int
    """Those that succeeded."""
    turns_per_second: float
    p50_ms: float
    p99_ms: float
    sent_per_turn: float
    received_per_turn: float
    commit_bytes: float
    stored_bytes: int
    json_bytes: int
    shards: dict[str, Stored]
    counters: dict[str, float]
    """How far the replicas' counters rose."""
    logs: list[str]
    problems: list[str]


def measure(workload: Workload, setup: Setup, servers: Servers, users: int, on_turn: Callable[[], object]) -> Result:
    """Replay a workload on new replicas and an empty site."""
    with servers.site() as site, TemporaryDirectory(prefix="gridctx-bench-") as directory:
        keywords = setup.keywords(site)
        contexts = name_contexts(workload.conversations, salt=site.archive)
        with Replicas(Path(directory), keywords) as replicas:
            before = replicas.counters()
            seconds, latencies, problems = asyncio.run(replay(contexts, replicas.urls, users, on_turn))
            try:
                counters = replicas.counters()
                counters.subtract(before)
            except CommandError as error:
                counters = Counter()
                problems.append(str(error))
        shards = site.stored()  # before `evict` compresses the rows, which nothing does for an idle context
        problems += asyncio.run(evict_all(keywords, contexts))
        problems += asyncio.run(read_back(keywords, contexts))
        logs = replicas.logs()

    problems += check_spread([shards], len(contexts))
    turns = len(latencies)
    return Result(
        workload=workload.name,
        setup=setup.title,
        conversations=len(contexts),
        turns=turns,
        turns_per_second=turns / seconds,
        p50_ms=percentile(latencies, 50) * 1000,
        p99_ms=percentile(latencies, 99) * 1000,
        sent_per_turn=counters["sent"] / max(turns, 1),
        received_per_turn=counters["received"] / max(turns, 1),
        commit_bytes=counters["commit_size_bytes_sum"] / max(counters["commit_size_bytes_count"], 1),
        stored_bytes=sum(shard.bytes for shard in shards.values()),
        json_bytes=workload.json_bytes,
        shards=shards,
        counters=dict(counters),
        logs=logs,
        problems=problems,
    )


def percentile(values: Sequence[float], percent: int) -> float:
    """Return it by nearest rank, or 0 if there are no values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else 0.0
