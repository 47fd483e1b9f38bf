"""The trials as tables."""

from collections.abc import Sequence
from statistics import fmean, median

from bench.prewarm.rounds import CHOOSING, NONE, OWNERS, WAYS, Plan, Trial, Trials
from bench.speed.report import Report, Row, Table
from bench.speed.stats import Spread, percentile, ratio
from bench.speed.targets import at_most
from bench.workload import Conversation, to_json

_MOST_P99_TO_NONE = 0.6


def report(plan: Plan, trials: Trials) -> Report:
    titles = {NONE: "none", CHOOSING: f"its own choice of {plan.prewarm_limit:,}", OWNERS: "the owners who return"}
    result = Report([Table("The users", [_population(plan)])])
    for rate, ways in trials.items():
        rows = []
        for way in WAYS:
            to_none = None if way == NONE else p99_ratio(ways[way], ways[NONE])
            rows.append({"Prewarm": titles[way], **figures(ways[way], to_none)})
            if to_none:
                measure = f"{rate:,} users a second, {titles[way]}: p99 ÷ that with none"
                result.targets.append(at_most(_MOST_P99_TO_NONE, measure, to_none.median))
        result.tables.append(Table(f"{plan.returning:,} users return, {rate:,} a second", rows))
        result.data[str(rate)] = {way: [trial._asdict() for trial in ways[way]] for way in WAYS}
    return result


def p99_ratio(warmed: Sequence[Trial], cold: Sequence[Trial]) -> Spread:
    def p99(trial: Trial) -> float:
        return percentile(trial.latencies, 99)

    return ratio(map(p99, warmed), map(p99, cold))


def figures(trials: Sequence[Trial], to_none: Spread | None) -> Row:
    """Percentiles are of all rounds together, and of every user, chosen or not, unless the heading says otherwise."""
    turns = [turn for trial in trials for turn in zip(trial.latencies, trial.chosen, strict=True)]
    everyone = [seconds for seconds, _ in turns]
    chosen = [seconds for seconds, was_chosen in turns if was_chosen]
    missed = [seconds for seconds, was_chosen in turns if not was_chosen]
    return {
        "p50 ms": _ms(everyone, 50),
        "p99 ms": _ms(everyone, 99),
        "p99 ÷ none": to_none,
        "Chosen, %": 100 * len(chosen) / len(everyone),
        "p99 of the chosen, ms": _ms(chosen, 99),
        "p99 of the missed, ms": _ms(missed, 99),
        "Archive reads": round(fmean(trial.archive_reads for trial in trials)),
        "Prewarm s": median(trial.prewarm_seconds for trial in trials) or None,
    }


def _ms(latencies: Sequence[float], percent: int) -> float | None:
    return 1000 * percentile(latencies, percent) if latencies else None


def _population(plan: Plan) -> Row:
    sizes = [len(to_json(Conversation(user.name, user.turns).final())) / 1000 for user in plan.users]
    return {
        "Workload": plan.workload.name,
        "Contexts": len(plan.users),
        "Mean turns": fmean(len(user.turns) for user in plan.users),
        "Median JSON kB": median(sizes),
        "p99 JSON kB": percentile(sizes, 99),
        "Median days idle": median(-user.last_visit for user in plan.users),
    }
