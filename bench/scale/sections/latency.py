"""One user's turns on the full store and on an empty one, round by round.

Both get the same turns, on copies of the same ids. The empty store holds only the copies that one round continues, and
the full one is put back as it was.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from random import Random
from statistics import median
from typing import NamedTuple

from bench.command import say
from bench.gauges import calm_down
from bench.scale import copies
from bench.scale.checks import check_active, check_epoch
from bench.scale.copies import Copy
from bench.scale.place import Place
from bench.scale.pool import for_each
from bench.scale.stage import Stage, staged
from bench.speed.application import Play, running
from bench.speed.contestants import GRIDCTX, Contestant
from bench.speed.report import Report, Row, Table
from bench.speed.setup import Setup
from bench.speed.stats import Spread, percentile, ratio, spread
from bench.speed.targets import at_most
from bench.speed.worker import Worker
from bench.workload import Conversation
from gridctx.chain.keys import make_key

MOST_TIMES_EMPTY = 1.2

ALL = "all turns"
FIRST = "first turns"
LATER = "later turns"
ACTIVE = "turns on active contexts"
ARCHIVED = "turns on archived contexts"

_UNTIMED = 4
_ACTIVE_PER_NEW, _ARCHIVED_PER_NEW = 3, 2
_CALLS_PER_KEY = 8
_WARM_VALUE = bytes(2048)
_WARM_TTL = 300
_CALM_PATIENCE = 2

Latencies = dict[str, list[float]]
"""Each turn's seconds, by its kind."""


class Visit(NamedTuple):
    """The rest of one conversation."""

    id: str
    conversation: Conversation
    turns_taken: int
    kind: str


class Round(NamedTuple):
    full: Latencies
    empty: Latencies


def run(full: Stage) -> Report:
    plan = full.plan
    with full.other_cluster() as other, staged(plan, other, full.other_cluster) as empty, closing(Worker()) as worker:

        def take_round(stage: Stage, number: int) -> Latencies:
            visits, continued = _script(stage, str(number))
            if stage is empty:
                asyncio.run(copies.put(stage.place, continued))
            calm_down([*{*full.cluster.servers, *other.servers}], _CALM_PATIENCE if plan.warm_up else 0)
            latencies = worker.run(take_turns, GRIDCTX, stage.place.setup(plan.loop), visits)
            asyncio.run(copies.remove(stage.place, [make_key("", visit.id) for visit in visits]))
            if stage is full:
                asyncio.run(copies.put(stage.place, continued))
            return latencies

        def race(number: int) -> Round:
            if number % 2:
                return Round(full=take_round(full, number), empty=take_round(empty, number))
            return Round(empty=take_round(empty, number), full=take_round(full, number))

        if plan.warm_up:
            say("Warming the JVMs")
            for stage in (full, empty):
                asyncio.run(_warm(stage.place, plan.warm_up))
            race(-1)
        rounds = []
        for number in range(plan.repeats):
            say(f"latency: round {number + 1} of {plan.repeats}")
            rounds.append(race(number))
        asyncio.run(check_active(empty.place, 0))
        for stage in (full, empty):
            asyncio.run(check_epoch(stage.place, stage.active.originals))
    asyncio.run(check_active(full.place, len(full.active)))
    return _report(rounds)


async def take_turns(contestant: Contestant, setup: Setup, visits: Sequence[Visit]) -> Latencies:
    """The first few visits only open connections."""
    latencies: Latencies = defaultdict(list)
    async with running(contestant, setup) as application:
        for number, visit in enumerate(visits):
            play = Play(visit.id, visit.conversation, home=number)
            play.turns_taken = visit.turns_taken
            play.messages = sum(len(turn.messages) for turn in visit.conversation.turns[: visit.turns_taken])
            application.plays.append(play)
            while not play.is_over:
                kind = visit.kind if play.turns_taken else FIRST
                seconds = await application.step(play)
                if number >= _UNTIMED:
                    latencies[ALL].append(seconds)
                    latencies[kind].append(seconds)
            if number == _UNTIMED - 1:
                await application.flush()
    return dict(latencies)


def _script(stage: Stage, seed: str) -> tuple[list[Visit], list[Copy]]:
    """Return a round's visits, with the kinds mixed evenly, and the copies that they continue."""
    count = stage.plan.conversations
    conversations = Random(seed).choices(stage.plan.workload.conversations, k=_UNTIMED + count)
    new = [Visit(secrets.token_hex(16), each, 0, LATER) for each in conversations]
    active = stage.active.sample(_ACTIVE_PER_NEW * count, seed)
    archived = stage.archived.sample(_ARCHIVED_PER_NEW * count, seed)
    returning = [
        Visit(copy.id, copy.original.continued(), len(copy.original.conversation.turns), kind)
        for kind, sample in ((ACTIVE, active), (ARCHIVED, archived))
        for copy in sample
    ]
    timed = new[_UNTIMED:] + returning
    Random(seed).shuffle(timed)
    return new[:_UNTIMED] + timed, active + archived


async def _warm(place: Place, calls: int) -> None:
    """Make the calls that turns make, and leave nothing behind."""
    async with place.grid_alone().tiers() as (grid, _):

        async def use(key: str) -> None:
            await grid.get(key)
            await grid.put_if_absent(key, b"", _WARM_TTL)
            for old in (b"", _WARM_VALUE):
                await grid.replace_expiring(key, old, _WARM_VALUE, _WARM_TTL, {})
                await grid.get(key)
            await grid.get(key)
            await grid.remove_if_same(key, _WARM_VALUE)

        await for_each((f"warm-{number}" for number in range(calls // _CALLS_PER_KEY)), use)


def _report(rounds: Sequence[Round]) -> Report:
    kinds = [kind for kind in (ALL, FIRST, LATER, ACTIVE, ARCHIVED) if all(kind in each.full for each in rounds)]
    report = Report([Table("Latency for one user", [_row(rounds, kind) for kind in kinds])])
    for kind in kinds:
        measure = f"latency ÷ an empty store's: {kind}"
        report.targets.append(at_most(MOST_TIMES_EMPTY, measure, _ratio(rounds, kind).median))
    report.data["rounds"] = [
        {
            "turns": {kind: len(each.full[kind]) for kind in kinds},
            "full_ms": {kind: 1000 * median(each.full[kind]) for kind in kinds},
            "empty_ms": {kind: 1000 * median(each.empty[kind]) for kind in kinds},
        }
        for each in rounds
    ]
    return report


def _ratio(rounds: Sequence[Round], kind: str) -> Spread:
    return ratio((median(each.full[kind]) for each in rounds), (median(each.empty[kind]) for each in rounds))


def _row(rounds: Sequence[Round], kind: str) -> Row:
    """The 99th percentile is that of all rounds together."""
    stores = {"Empty": [each.empty[kind] for each in rounds], "Full": [each.full[kind] for each in rounds]}
    return {
        "Turns": kind,
        **{f"{name}, median ms": spread(1000 * median(run) for run in runs) for name, runs in stores.items()},
        "Full ÷ empty": _ratio(rounds, kind),
        **{
            f"{name}, p99 ms": 1000 * percentile([seconds for run in runs for seconds in run], 99)
            for name, runs in stores.items()
        },
    }
