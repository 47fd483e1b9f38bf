"""One context, and 64 writers on two replicas who each add a message at a time."""

import time
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple, cast

import gridctx
from bench.speed import columns
from bench.speed.application import running, together
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, SAFE_REDIS, Contestant
from bench.speed.contestants.interface import Replica
from bench.speed.contestants.redis import QueuedRedis
from bench.speed.contestants.store import Gridctx
from bench.speed.errors import RefusedError, RunError
from bench.speed.meter import Sample, measure
from bench.speed.report import Report, Table
from bench.speed.setup import Setup
from bench.speed.stats import spread
from bench.speed.targets import at_most
from bench.text import Text
from bench.workload import Turn, to_json

_WRITERS = 64
_OPEN = GRIDCTX._replace(name="gridctx-open", title="gridctx, `open`")
_APPEND = GRIDCTX._replace(name="gridctx-append", title="gridctx, `append`")
_QUEUED = Contestant("queued-redis", "safe Redis, with a queue in each replica", QueuedRedis, SAFE_REDIS.services)
_REFUSALS = (RefusedError, gridctx.ConflictError, gridctx.LockedError, gridctx.UnavailableError)


class Hot(NamedTuple):
    sample: Sample
    """Of the writes that were acknowledged."""
    refused: int


async def contend(contestant: Contestant, setup: Setup, messages: Sequence[Any]) -> Hot:
    """Each writer takes the next message that nobody has taken."""
    async with running(contestant, setup) as application:
        await application.greet(_WRITERS)
        id = application.new_id()
        waiting = iter(messages)
        acknowledged: list[list[Any]] = [[] for _ in range(_WRITERS)]
        latencies: list[float] = []

        async def write(replica: Replica, own: list[Any]) -> None:
            for message in waiting:
                known, start = len(latencies), time.perf_counter()
                try:
                    seen = await _add(contestant, replica, id, message)
                except _REFUSALS:
                    continue
                latencies.append(time.perf_counter() - start)
                own.append(message)
                if seen is not None and seen < known:
                    raise RunError(f"a turn saw {seen} messages after {known} had been acknowledged")

        async def work() -> list[float]:
            await together(write(application.replicas[number % 2], own) for number, own in enumerate(acknowledged))
            if not latencies:
                raise RunError("every write was refused")
            return latencies

        sample = await measure(contestant, setup, application, work)
        for replica in application.replicas:
            check((await replica.read(id))["messages"], acknowledged)
        return Hot(sample, len(messages) - len(latencies))


def check(stored: Sequence[Any], acknowledged: Sequence[Sequence[Any]]) -> None:
    """The context must hold each acknowledged message once, in its writer's order, and no other."""
    expected = sorted(to_json(message) for own in acknowledged for message in own)
    if sorted(map(to_json, stored)) != expected:
        raise RunError(f"the context's {len(stored)} messages are not the {len(expected)} that were acknowledged")
    positions = {to_json(message): position for position, message in enumerate(stored)}
    for own in acknowledged:
        order = [positions[to_json(message)] for message in own]
        if order != sorted(order):
            raise RunError("a writer's messages are out of order")


def run(arena: Arena) -> Report:
    plan = arena.plan
    contestants = [_OPEN, _APPEND] if plan.allows(GRIDCTX) else []
    contestants += [SAFE_REDIS, _QUEUED] if plan.allows(SAFE_REDIS) else []
    text = Text(Random(0))
    messages = [{"role": "user", "content": f"{number}: {text.prose(100)}"} for number in range(plan.hot_writes)]
    runs = arena.rounds("hot", contestants, plan.slow_repeats, lambda each: arena.run(contend, each, messages))

    results = {contestant: [run.sample for run in runs[contestant]] for contestant in contestants}
    report = Report()
    rows = []
    for contestant, samples in results.items():
        refused = sum(run.refused for run in runs[contestant])
        times = columns.against(results, contestant, SAFE_REDIS, Sample.rate)
        rate = spread(map(Sample.rate, samples))
        row = {"Contestant": contestant.title, "Writes/s": rate, "÷ safe Redis": times, "Refused, all rounds": refused}
        rows.append(row | columns.latencies(samples))
        report.data[contestant.name] = [run.sample.to_json() | {"refused": run.refused} for run in runs[contestant]]
        if contestant.replica is Gridctx:
            report.targets.append(at_most(0, f"hot context, {contestant.title}: writes refused", refused))
    report.tables.append(Table(f"One hot context: {_WRITERS} writers, {plan.hot_writes:,} messages", rows))
    return report


async def _add(contestant: Contestant, replica: Replica, id: str, message: Any) -> int | None:
    if contestant != _APPEND:
        return await replica.take_turn(id, Turn([message]))
    await cast(Gridctx, replica).store.append(id, message)
    return None
