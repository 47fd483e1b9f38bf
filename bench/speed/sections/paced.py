"""Users who pause between turns, as real ones do. At grid durability, no two turns of a context then share a flush."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import cycle
from random import Random
from statistics import median
from typing import NamedTuple

from bench.speed import columns
from bench.speed.application import Application, Play, running, together
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, MONGODB, SAFE_REDIS, Contestant
from bench.speed.meter import Sample, measure
from bench.speed.replays import shuffled
from bench.speed.report import Report, Row, Table
from bench.speed.sections import throughput
from bench.speed.setup import Setup
from bench.workload import Conversation, Turn, Workload

_SPARE = 1.2
"""A steady run has this many times the contexts that it needs, so that a late turn does not change its schedule."""


class Paced(NamedTuple):
    sample: Sample
    contexts: int
    first_turns: int


class Rotation:
    """Contexts that take turns in order. If none has rested long enough, a new conversation joins them."""

    def __init__(self, application: Application, conversations: Sequence[Conversation], rest: float) -> None:
        self.resting: deque[tuple[float, Play]] = deque()
        self.first_turns = 0
        self._application = application
        self._conversations = cycle(conversations)
        self._rest = rest

    async def fill(self, is_full: Callable[[int], bool], users: int) -> None:
        """Add contexts at random points of their conversations, each written by one turn, and flush."""
        random = Random(0)

        async def user() -> None:
            while not is_full(len(self.resting)):
                conversation = next(self._conversations)
                taken = random.randrange(len(conversation.turns))
                play = self._application.begin(_merged(conversation, taken))
                self.resting.append((0, play))
                if taken:
                    await self._application.step(play)

        await together(user() for _ in range(users))
        await self._application.flush()

    async def step(self) -> float:
        has_rested = self.resting and self.resting[0][0] <= time.monotonic()
        play = self.resting.popleft()[1] if has_rested else self._begin()
        self.first_turns += play.turns_taken == 0
        seconds = await self._application.step(play)
        self.resting.append((time.monotonic() + self._rest, self._begin() if play.is_over else play))
        return seconds

    def _begin(self) -> Play:
        return self._application.begin(next(self._conversations))


async def flat_out(
    contestant: Contestant, setup: Setup, conversations: Sequence[Conversation], users: int, rest: float
) -> Paced:
    """The users never wait. Filling for two rests gives a contestant about as many contexts as its rate needs."""
    async with running(contestant, setup) as application:
        await application.greet(users)
        rotation = Rotation(application, conversations, rest)
        filled_at = time.monotonic() + 2 * rest
        await rotation.fill(lambda _: time.monotonic() > filled_at, users)

        async def work() -> list[float]:
            deadline = time.monotonic() + 2 * rest
            latencies: list[float] = []

            async def user() -> None:
                while not latencies or time.monotonic() < deadline:
                    latencies.append(await rotation.step())

            await together(user() for _ in range(users))
            return latencies

        return Paced(await measure(contestant, setup, application, work), len(rotation.resting), rotation.first_turns)


async def steady(
    contestant: Contestant, setup: Setup, conversations: Sequence[Conversation], users: int, rest: float, rate: int
) -> Paced:
    """Turns begin at even intervals, whether or not earlier ones have ended."""
    async with running(contestant, setup) as application:
        await application.greet(users)
        rotation = Rotation(application, conversations, rest)
        await rotation.fill(lambda contexts: contexts >= rate * rest * _SPARE, users)
        for replica in application.replicas:
            if replica.keeps_content:  # after their real turns, both replicas would have seen these contexts
                for play in application.plays:
                    await replica.read(play.id)

        async def work() -> list[float]:
            start = time.monotonic()
            turns = []
            for number in range(math.ceil(rate * 2 * rest)):
                await asyncio.sleep(max(0, start + number / rate - time.monotonic()))
                turns.append(asyncio.create_task(rotation.step()))
            await together(turns)
            return [turn.result() for turn in turns]

        return Paced(await measure(contestant, setup, application, work), len(rotation.resting), rotation.first_turns)


def run(arena: Arena) -> Report:
    report = Report()
    for workload in arena.plan.few_workloads():
        _run_workload(arena, workload, report)
    return report


def _run_workload(arena: Arena, workload: Workload, report: Report) -> None:
    plan, name = arena.plan, workload.name
    contestants = plan.entrants([GRIDCTX, SAFE_REDIS, MONGODB])
    rest = plan.seconds
    conversations = shuffled(workload)
    fastest = arena.rounds(
        f"paced, flat out, {name}",
        contestants,
        plan.slow_repeats,
        lambda contestant: arena.run(flat_out, contestant, conversations, plan.users, rest),
    )
    even = arena.rounds(
        f"paced, steady, {name}",
        contestants,
        plan.slow_repeats,
        lambda contestant: arena.run(steady, contestant, conversations, plan.users, rest, plan.paced_rate),
    )
    rates, times = ({each: [run.sample for run in runs[each]] for each in contestants} for runs in (fastest, even))

    title = f"Paced, a context's turns at least {rest:g} s apart: {name}"
    rows = [
        {**throughput.row(rates, each), **columns.latencies(rates[each]), **_crowd(fastest[each])}
        for each in contestants
    ]
    report.tables.append(Table(f"{title}, {plan.users} turns at a time", rows))
    rows = [
        {"Contestant": each.title, **columns.latencies(times[each]), **columns.costs(times[each]), **_crowd(even[each])}
        for each in contestants
    ]
    report.tables.append(Table(f"{title}, {plan.paced_rate:,} turns a second", rows))
    report.data[name] = {
        kind: {each.name: [run._asdict() | {"sample": run.sample.to_json()} for run in runs[each]] for each in runs}
        for kind, runs in (("flat_out", fastest), ("steady", even))
    }


def _crowd(runs: Sequence[Paced]) -> Row:
    return {
        "Contexts": round(median(run.contexts for run in runs)),
        "First turns, %": round(median(100 * run.first_turns / len(run.sample.latencies) for run in runs)),
    }


def _merged(conversation: Conversation, turns: int) -> Conversation:
    """Return it with so many of its first turns made into one."""
    if not turns:
        return conversation
    so_far = conversation._replace(turns=conversation.turns[:turns]).final()
    return conversation._replace(turns=[Turn(so_far["messages"], so_far["state"] or None), *conversation.turns[turns:]])
