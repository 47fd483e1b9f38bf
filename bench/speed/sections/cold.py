"""Reading a context that only the archive has: the replica is new, and the grid is empty, its blocks included."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import cycle, islice
from statistics import fmean, median
from typing import cast

from pymongo import monitoring

from bench.command import say
from bench.speed.application import running
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, MONGODB, Contestant
from bench.speed.contestants.interface import Replica
from bench.speed.contestants.store import Gridctx
from bench.speed.errors import RunError
from bench.speed.replays import shuffled, store
from bench.speed.report import Report, Row, Table
from bench.speed.setup import Setup
from bench.speed.stats import ratio, spread
from bench.speed.targets import COLD_ROUND_TRIPS, COLD_TIME_TO_MONGODB, LONG_TAIL_TO_SHORT, at_most
from bench.speed.worker import Worker
from bench.traffic import SocketMeter
from bench.verify import difference
from bench.workload import Conversation, Turn, Workload
from gridctx.backends.interfaces import STORE_KEY

_CONTEXTS = 20
_TAIL = 10
_SKIPPED_TURNS = 500

Contexts = Mapping[str, Conversation]


class _Commands(monitoring.CommandListener):
    """Counts all but those for the store record, which a replica reads twice a second whatever else it does."""

    count = 0

    def started(self, event: monitoring.CommandStartedEvent) -> None:
        if repr(STORE_KEY) not in repr(event.command):
            self.count += 1

    def succeeded(self, event: object) -> None: ...

    def failed(self, event: object) -> None: ...


class _Filler(Gridctx):
    """Never reads the messages. Copying them for every turn would make a long conversation take quadratic time."""

    async def take_turn(self, id: str, turn: Turn) -> None:
        await self.store.append(id, *turn.messages)
        if turn.state is not None:
            async with self.store.open(id) as context:
                context.state = turn.state


async def load(contestant: Contestant, setup: Setup, contexts: Contexts) -> list[float]:
    """Read the contexts one at a time, and return the milliseconds that each took."""
    async with running(contestant, setup) as application:
        await application.greet(4)
        return [await _load(application.replicas[0], id, conversation) for id, conversation in contexts.items()]


async def count_commands(contestant: Contestant, setup: Setup, contexts: Contexts) -> list[int]:
    """Return how many commands each load sends to MongoDB. A listener stays for good, so this spoils its process."""
    monitoring.register(commands := _Commands())
    # No read waits for the janitor, for a beat, or for an earlier context to be put in the grid.
    os.environ.update(GRIDCTX_JANITOR_INTERVAL="3600", GRIDCTX_FLUSH_INTERVAL="3600")
    async with running(contestant, setup) as application:
        await application.greet(1)
        counts = []
        for id, conversation in contexts.items():
            before = commands.count
            await _load(application.replicas[0], id, conversation)
            counts.append(commands.count - before)
        return counts


async def read_tail(contestant: Contestant, setup: Setup, id: str, expected: list[object]) -> int:
    """Return the bytes received."""
    async with running(contestant, setup) as application:
        await application.greet(1)
        meter = SocketMeter(own_port=0)
        before = meter.read()
        found = await cast(Gridctx, application.replicas[0]).store.tail(id, _TAIL)
        received = meter.read().received - before.received
        if problem := difference(expected, found, "the tail"):
            raise RunError(problem)
        return received


def run(arena: Arena) -> Report:
    report = Report()
    if arena.plan.allows(GRIDCTX):
        report.tables.append(Table("A cold load", [_loads(arena, each, report) for each in arena.plan.workloads]))
        report.tables.append(Table(f"A cold `tail(id, {_TAIL})`", _tails(arena, report)))
    return report


def _loads(arena: Arena, workload: Workload, report: Report) -> Row:
    plan, name = arena.plan, workload.name
    sample = Workload(name, shuffled(workload)[:_CONTEXTS])
    contestants = [each for each in (GRIDCTX, MONGODB) if plan.allows(each)]
    contexts = {each: _store(arena, each, sample.conversations) for each in contestants}

    def load_all(contestant: Contestant) -> float:
        arena.rig.site.destroy_maps()
        return median(arena.run_and_keep(load, contestant, contexts[contestant]))

    times = arena.rounds(f"cold, {name}", contestants, plan.repeats, load_all)
    arena.rig.site.destroy_maps()
    with closing(Worker()) as worker:
        counts = worker.run(count_commands, GRIDCTX, arena.setup, contexts[GRIDCTX])
    arena.rig.clear(GRIDCTX)

    against = ratio(times[GRIDCTX], times[MONGODB]) if MONGODB in times else None
    report.targets.append(at_most(COLD_ROUND_TRIPS, f"{name}: a cold load's archive round trips", max(counts)))
    if against:
        report.targets.append(at_most(COLD_TIME_TO_MONGODB, f"{name}: a cold load ÷ MongoDB's read", against.median))
    report.data[name] = {"median_ms": {each.name: times[each] for each in times}, "round_trips": counts}
    return {
        "Workload": name,
        "Mean JSON kB": sample.json_bytes / len(sample.conversations) / 1000,
        **{f"{each.title}, ms": spread(times[each]) for each in times},
        "÷ MongoDB alone": against,
        "Fewest round trips": min(counts),
        "Most round trips": max(counts),
    }


def _tails(arena: Arena, report: Report) -> list[Row]:
    """What a tail reads depends on how full the head happens to be, so each length has several conversations."""
    plan = arena.plan
    sizes = (plan.tail_messages // 10, plan.tail_messages)
    skips = range(0, 2 * plan.slow_repeats * _SKIPPED_TURNS, _SKIPPED_TURNS)
    conversations = [_chained(plan.workloads[0], size, skip) for size in sizes for skip in skips]
    contexts = _store(arena, GRIDCTX._replace(replica=_Filler), conversations)
    received: dict[int, list[int]] = {size: [] for size in sizes}
    say("cold tails")
    for id, conversation in contexts.items():
        messages = conversation.final()["messages"]
        arena.rig.site.destroy_maps()
        received[len(messages)].append(arena.run_and_keep(read_tail, GRIDCTX, id, messages[-_TAIL:]))
    arena.rig.clear(GRIDCTX)

    fewer, more = sizes
    measure = f"bytes that `tail` receives from {more:,} messages ÷ from {fewer:,}"
    report.targets.append(at_most(LONG_TAIL_TO_SHORT, measure, fmean(received[more]) / fmean(received[fewer])))
    report.data["tail_bytes"] = received
    return [{"Messages": size, "Received B": spread(received[size])} for size in sizes]


def _store(arena: Arena, contestant: Contestant, conversations: list[Conversation]) -> Contexts:
    ids = arena.run_and_keep(store, contestant, conversations, arena.plan.users)
    return dict(zip(ids, conversations, strict=True))


def _chained(workload: Workload, messages: int, skip: int) -> Conversation:
    """Return a conversation of exactly so many messages, made of the workload's turns, over again if need be."""
    source: Iterator[Turn] = cycle(turn for conversation in workload.conversations for turn in conversation.turns)
    source = islice(source, skip, None)
    turns: list[Turn] = []
    left = messages
    while left:
        turn = next(source)
        turns.append(turn._replace(messages=turn.messages[:left]))
        left -= len(turns[-1].messages)
    return Conversation(f"{messages} messages from turn {skip}", turns)


async def _load(replica: Replica, id: str, conversation: Conversation) -> float:
    before = replica.archive_reads() if isinstance(replica, Gridctx) else None
    start = time.perf_counter()
    found = await replica.read(id)
    seconds = time.perf_counter() - start
    if problem := difference(conversation.final(), found, "context"):
        raise RunError(f"{conversation.id}: {problem}")
    if isinstance(replica, Gridctx) and replica.archive_reads() == before:
        raise RunError(f"{conversation.id}: the archive did not answer its load")
    return 1000 * seconds
