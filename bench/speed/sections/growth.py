"""One long conversation, one user: what a turn costs early in it, and what the same turn costs late."""

from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from bench.speed.application import running
from bench.speed.arena import Arena
from bench.speed.chart import Line, line_chart
from bench.speed.contestants import CONTESTANTS, DIRECT_FLOOR, FLOOR, GRID_DURABILITY, GRIDCTX, STICKY, Contestant
from bench.speed.meter import Sample, measure
from bench.speed.report import Report, Row, Table
from bench.speed.setup import Setup
from bench.speed.stats import ratio, spread
from bench.speed.targets import LATE_BYTES_TO_EARLY, LATE_TIME_TO_EARLY, at_most
from bench.workload import Conversation, to_json

_TURNS = 450
_POINTS = 15


class Growth(NamedTuple):
    latencies: list[float]
    early: Sample
    late: Sample


def windows(turns: int) -> tuple[range, range]:
    """Return turns 10-60 and 400-450, or the same shares of a shorter conversation."""
    start, width = turns // 45, max(1, turns // 9)
    return range(start, start + width), range(turns - width, turns)


def with_echo(conversation: Conversation) -> Conversation:
    """Return its first 450 turns, with the changes of the early window made again in the late one."""
    turns = conversation.turns[:_TURNS]
    early, late = windows(len(turns))
    return conversation._replace(turns=turns[: late.start] + turns[early.start : early.stop])


async def grow(contestant: Contestant, setup: Setup, conversation: Conversation) -> Growth:
    """A window has a flush before it and ends with one, so its bytes are those that its own turns cause."""
    async with running(contestant, setup) as application:
        await application.greet(1)
        play = application.begin(conversation)
        latencies: list[float] = []

        async def up_to(turn: int) -> list[float]:
            taken = [await application.step(play) for _ in range(play.turns_taken, turn)]
            latencies.extend(taken)
            return taken

        async def through(window: range) -> Sample:
            await up_to(window.start)
            await application.flush()
            return await measure(contestant, setup, application, lambda: up_to(window.stop))

        early, late = windows(len(conversation.turns))
        return Growth(latencies, await through(early), await through(late))


def run(arena: Arena) -> Report:
    plan = arena.plan
    everything = [(workload.name, each) for workload in plan.workloads for each in workload.conversations]
    name, longest = max(everything, key=lambda pair: len(pair[1].turns))
    if len(longest.turns) < 2:
        return Report()
    conversation = with_echo(longest)
    left_out = (STICKY, *GRID_DURABILITY, FLOOR, DIRECT_FLOOR)
    contestants = plan.entrants([each for each in CONTESTANTS if each not in left_out])
    results = arena.rounds(
        f"growth, {name}", contestants, plan.slow_repeats, lambda each: arena.run(grow, each, conversation)
    )

    early, late = (f"{window.start}-{window.stop}" for window in windows(len(conversation.turns)))
    report = Report()
    rows = [_row(contestant, runs, early, late) for contestant, runs in results.items()]
    report.tables.append(Table(f"Growth: {name}, one user, the same changes early and late", rows))
    if len(conversation.turns) == _TURNS and (runs := results.get(GRIDCTX)):
        time = ratio((_mean_ms(run.late) for run in runs), (_mean_ms(run.early) for run in runs))
        sent = ratio((run.late.sent for run in runs), (run.early.sent for run in runs))
        report.targets = [
            at_most(LATE_TIME_TO_EARLY, f"{name}: time of turns {late} ÷ turns {early}", time.median),
            at_most(LATE_BYTES_TO_EARLY, f"{name}: bytes sent by turns {late} ÷ turns {early}", sent.median),
        ]

    stretches = _stretches(len(conversation.turns))
    sizes = list(accumulate(len(to_json(turn.messages)) / 1000 for turn in conversation.turns))
    kilobytes = [median(sizes[stretch]) for stretch in stretches]
    series = {
        contestant: [1000 * median(each for run in runs for each in run.latencies[stretch]) for stretch in stretches]
        for contestant, runs in results.items()
    }
    rows = [
        {"Turns": f"{stretch.start}-{stretch.stop}", "Messages, kB": kilobytes[number]}
        | {contestant.title: times[number] for contestant, times in series.items()}
        for number, stretch in enumerate(stretches)
    ]
    report.tables.append(Table(f"Growth: {name}, a turn's median ms by the conversation's length", rows))
    report.data = {"workload": name, "early": early, "late": late, "kilobytes": kilobytes} | {
        contestant.name: {
            "median_ms": series[contestant],
            "runs": [{"early": run.early.to_json(), "late": run.late.to_json()} for run in runs],
        }
        for contestant, runs in results.items()
    }
    if plan.chart:
        lines = [Line(each.title, times, each.replica is GRIDCTX.replica) for each, times in series.items()]
        title = "The time of a turn as a conversation grows"
        labels = ("Messages so far, kB of JSON", "Median turn, ms (log scale)")
        plan.chart.write_text(line_chart(title, *labels, kilobytes, lines), encoding="utf-8")
    return report


def _row(contestant: Contestant, runs: Sequence[Growth], early: str, late: str) -> Row:
    firsts, lasts = [run.early for run in runs], [run.late for run in runs]
    return {
        "Contestant": contestant.title,
        f"Mean ms, turns {early}": spread(map(_mean_ms, firsts)),
        f"Mean ms, turns {late}": spread(map(_mean_ms, lasts)),
        "Late ÷ early time": ratio(map(_mean_ms, lasts), map(_mean_ms, firsts)),
        "Early sent B/turn": round(median(each.sent / len(each.latencies) for each in firsts)),
        "Late sent B/turn": round(median(each.sent / len(each.latencies) for each in lasts)),
        "Late ÷ early bytes": ratio((each.sent for each in lasts), (each.sent for each in firsts)),
    }


def _mean_ms(sample: Sample) -> float:
    return 1000 * fmean(sample.latencies)


def _stretches(turns: int) -> list[slice]:
    count = min(_POINTS, turns)
    return [slice(turns * number // count, turns * (number + 1) // count) for number in range(count)]
