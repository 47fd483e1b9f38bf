"""One user's turns on the full store and on an empty one, round by round.

Both get the same turns under the same ids. The empty store holds only the contexts that one round continues, and
after a round both are put back as they were.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from random import Random
from statistics import median
from typing import NamedTuple

from bench.cluster import Cluster
from bench.command import say
from bench.gauges import calm_down
from bench.scale import copies
from bench.scale.checks import check_active
from bench.scale.copies import Copy, microseconds
from bench.scale.place import Place
from bench.scale.pool import for_each
from bench.scale.roster import LONG_AGO, date_last_scan, scanned_at, settle
from bench.scale.stage import Stage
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
    is_within_scan: bool
    """Whether a scan of the full store was under way from its first turn to its last."""


def run(stage: Stage) -> Report:
    plan = stage.plan
    rounds: dict[bool, list[Round]] = {False: [], True: []}
    with stage.other_cluster() as other, Cluster(other).site() as site, closing(Worker()) as worker:
        empty = Place(site.grid, site.archive)
        asyncio.run(settle(empty))

        def race(number: int, scans: bool) -> Round:
            visits, continued = _script(stage, f"{number}/{scans}")
            asyncio.run(copies.put(empty, continued))
            results = {}
            for place in (stage.place, empty) if number % 2 else (empty, stage.place):
                asyncio.run(date_last_scan(place, LONG_AGO if scans else microseconds()))
                calm_down([*{*stage.cluster.servers, *other.servers}], _CALM_PATIENCE if plan.warm_up else 0)
                results[place] = worker.run(take_turns, GRIDCTX, place.setup(plan.loop), visits)
            is_within_scan = asyncio.run(scanned_at(stage.place)) == LONG_AGO
            for place in results:
                asyncio.run(copies.remove(place, [make_key("", visit.id) for visit in visits]))
            asyncio.run(copies.put(stage.place, continued))
            return Round(results[stage.place], results[empty], is_within_scan)

        if plan.warm_up:
            say("Warming the JVMs")
            for place in (stage.place, empty):
                asyncio.run(_warm(place, stage.active.copy(0).original.head or b"", plan.warm_up))
            race(-1, scans=True)
        for number in range(plan.repeats):
            say(f"latency: round {number + 1} of {plan.repeats}")
            for scans, results in rounds.items():
                results.append(race(number, scans))
        asyncio.run(check_active(empty, 0))
    asyncio.run(check_active(stage.place, len(stage.active)))
    return _report(rounds[False], rounds[True])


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


async def _warm(place: Place, value: bytes, calls: int) -> None:
    """Make the calls that turns make, and leave nothing behind."""
    async with place.grid_alone().tiers() as (grid, _):

        async def use(key: str) -> None:
            await grid.get(key)
            await grid.put_if_absent(key, b"", 60)
            for old in (b"", value):
                await grid.replace_if_same(key, old, value)
                await grid.get(key)
            await grid.get(key)
            await grid.remove_if_same(key, value)

        await for_each((f"warm-{number}" for number in range(calls // _CALLS_PER_KEY)), use)


def _report(between: Sequence[Round], during: Sequence[Round]) -> Report:
    report = Report()
    within = sum(each.is_within_scan for each in during)
    for name, rounds, note in (
        ("between scans", between, ""),
        ("during a scan", during, f" (it outlasted {within} of {len(during)} rounds)"),
    ):
        kinds = [kind for kind in (ALL, FIRST, LATER, ACTIVE, ARCHIVED) if all(kind in each.full for each in rounds)]
        report.tables.append(Table(f"Latency for one user, {name}{note}", [_row(rounds, kind) for kind in kinds]))
        for kind in kinds if rounds is between else [ALL]:
            measure = f"latency ÷ an empty store's: {kind}, {name}"
            report.targets.append(at_most(MOST_TIMES_EMPTY, measure, _ratio(rounds, kind).median))
        report.data[name] = [
            {
                "turns": {kind: len(each.full[kind]) for kind in kinds},
                "full_ms": {kind: 1000 * median(each.full[kind]) for kind in kinds},
                "empty_ms": {kind: 1000 * median(each.empty[kind]) for kind in kinds},
                "is_within_scan": each.is_within_scan,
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
