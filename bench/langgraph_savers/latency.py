"""One user's turns. The contestants advance through the same conversations together, a few turns at a time."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import chain, cycle, islice
from random import Random
from statistics import median

from bench.langgraph_savers.contestants import GRIDCTX, STICKY
from bench.langgraph_savers.scripts import Script
from bench.speed.application import Application, Play, running
from bench.speed.contestants import FLOOR, Contestant
from bench.speed.errors import RunError
from bench.speed.report import Report, Row, Table
from bench.speed.setup import Setup
from bench.speed.stats import percentile, ratio
from bench.speed.targets import IMITATES, at_least
from bench.workload import Conversation

POSTGRES_TO_OURS = {"support-tools": 1.5, "coding-long": 3}

_WARM_USERS = 32
_WARM_DEPTH = 10


class Lane:
    """One contestant's way through the conversations."""

    def __init__(self, contestant: Contestant, application: Application, script: Script) -> None:
        self.contestant = contestant
        self.rounds: list[list[float]] = []
        self.flush_seconds = 0.0
        self._application = application
        self._plays = self._play_of_each_turn(script)

    @property
    def latencies(self) -> list[float]:
        return list(chain.from_iterable(self.rounds))

    async def advance(self, turns: int) -> None:
        self.rounds.append([])
        try:
            for play in islice(self._plays, turns):
                self.rounds[-1].append(await self._application.step(play))
                if play.is_over:
                    await self._application.verify()
        except RunError as error:
            raise RunError(f"{self.contestant.title}: {error}") from None
        start = time.perf_counter()
        await self._application.flush()  # or it would happen during another's turns
        self.flush_seconds += time.perf_counter() - start

    def _play_of_each_turn(self, script: Script) -> Iterator[Play]:
        for conversation in script.conversations:
            yield from [self._application.begin(conversation)] * len(conversation.turns)


async def warm_jvms(setup: Setup, script: Script, calls: int) -> None:
    async with running(FLOOR, setup) as application:
        await application.replay(_beginnings(script, calls // 2), _WARM_USERS)


async def race(contestants: Sequence[Contestant], setup: Setup, script: Script, turns: int, warm_turns: int) -> Report:
    """A round gives each contestant the same `turns`, in a new order."""
    async with AsyncExitStack() as stack:
        lanes = []
        for contestant in contestants:
            application = await stack.enter_async_context(running(contestant, setup))
            await application.replay(_beginnings(script, warm_turns), 1)
            await application.flush()
            await application.verify()
            lanes.append(Lane(contestant, application, script))
        gc.collect()
        gc.freeze()  # the scripts are no part of an application's heap
        stack.callback(gc.unfreeze)
        random = Random(0)
        for _ in range(0, script.turns, turns):
            for lane in random.sample(lanes, len(lanes)):
                await lane.advance(turns)
    return _report(script, lanes)


def _beginnings(script: Script, turns: int) -> Iterator[Conversation]:
    for conversation in cycle(script.conversations):
        if turns <= 0:
            return
        yield (beginning := conversation._replace(turns=conversation.turns[:_WARM_DEPTH]))
        turns -= len(beginning.turns)


def _report(script: Script, lanes: Sequence[Lane]) -> Report:
    medians = {lane: median(lane.latencies) for lane in lanes}
    rivals = [lane for lane in lanes if "postgres" in lane.contestant.services]
    postgres = min(rivals, key=medians.__getitem__, default=None)
    title = f"Latency: {script.name}, {script.turns:,} turns"
    report = Report([Table(title, [_row(lane, postgres, medians) for lane in lanes])])
    report.data = {lane.contestant.name: lane.rounds for lane in lanes}
    if postgres and (bound := POSTGRES_TO_OURS.get(IMITATES.get(script.name, script.name))):
        for lane in lanes:
            if lane.contestant in (GRIDCTX, STICKY):
                measure = f"{script.name}: Postgres's median turn ÷ that of {lane.contestant.title}"
                report.targets.append(at_least(bound, measure, medians[postgres] / medians[lane]))
    return report


def _row(lane: Lane, postgres: Lane | None, medians: Mapping[Lane, float]) -> Row:
    flushes = lane.contestant in (GRIDCTX, STICKY)
    return {
        "Saver": lane.contestant.title,
        "Median ms": 1000 * medians[lane],
        "p99 ms": 1000 * percentile(lane.latencies, 99),
        "Postgres ÷ this": postgres and medians[postgres] / medians[lane],
        "By round": postgres and ratio(map(median, postgres.rounds), map(median, lane.rounds)),
        "Flush ms/turn": 1000 * lane.flush_seconds / len(lane.latencies) if flushes else None,
    }
