"""What the aiohttp middleware, lock included, adds to a request: one user."""

from bench.speed import columns
from bench.speed.arena import Arena
from bench.speed.contestants import GRIDCTX, Contestant
from bench.speed.contestants.web import EmptyHandler, IdleHandler, TurnHandler
from bench.speed.meter import Sample
from bench.speed.report import Report, Table
from bench.speed.sections import latency
from bench.speed.stats import ratio, spread
from bench.speed.targets import MIDDLEWARE_TO_TURN, at_most

_BARE = GRIDCTX._replace(title="a bare turn, without HTTP")
_EMPTY = Contestant("empty-handler", "an empty handler", EmptyHandler, ())
_WRAPPED = (
    Contestant("idle-handler", "the middleware, and an empty handler", IdleHandler, GRIDCTX.services),
    Contestant("turn-handler", "the middleware, and a handler that takes the turn", TurnHandler, GRIDCTX.services),
)


def run(arena: Arena) -> Report:
    plan = arena.plan
    report = Report()
    for workload in plan.few_workloads() if plan.allows(GRIDCTX) else []:
        results = latency.race(arena, "middleware", workload, [_BARE, _EMPTY, *_WRAPPED], plan.repeats)
        rows = {each: {"Request": each.title, **columns.latencies(samples)} for each, samples in results.items()}
        for contestant in _WRAPPED:
            pairs = zip(results[contestant], results[_EMPTY], strict=True)
            added = [wrapped.median_ms() - empty.median_ms() for wrapped, empty in pairs]
            times = ratio(added, map(Sample.median_ms, results[_BARE]))
            rows[contestant] |= {"Added ms": spread(added), "Added ÷ a bare turn": times}
            measure = f"{workload.name}: time added by {contestant.title} ÷ a bare turn"
            report.targets.append(at_most(MIDDLEWARE_TO_TURN, measure, times.median))
        report.tables.append(Table(f"The middleware: {workload.name}, one user", list(rows.values())))
        report.data[workload.name] = columns.to_json(results)
    return report
