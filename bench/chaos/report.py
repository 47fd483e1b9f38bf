"""Rows as Markdown."""

from collections.abc import Callable, Iterator, Sequence

from bench.chaos.clients import STORES
from bench.chaos.trial import Row

_COUNTS: dict[str, Callable[[Row], int]] = {
    "Acknowledged": lambda row: row.counts.acknowledged,
    "Lost": lambda row: len(row.counts.lost),
    "Duplicated": lambda row: row.counts.duplicated,
    "Set aside": lambda row: row.counts.set_aside,
    "Unknown": lambda row: row.counts.unknown,
    "Refused": lambda row: row.counts.refused,
}


def table(rows: Sequence[Row]) -> str:
    """Return a line for each row, and a total for each store."""
    lines = [["Fault", "Store", *_COUNTS, "Loss metric", "Longest stall, s"]]
    lines += [_cells(row.fault + " (FAILED)" * bool(row.problems), [row]) for row in rows]
    for store in STORES:
        if len(own := [row for row in rows if row.store == store]) > 1:
            lines.append(_cells("**all**", own))
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---|---|" + "--:|" * (len(lines[0]) - 2), *body])


def notes(row: Row) -> str:
    """Return what the table has no room for."""
    return f"{row.fault}; {STORES[row.store].title}: {'; '.join(_remarks(row))}"


def _cells(name: str, rows: Sequence[Row]) -> list[str]:
    store = STORES[rows[0].store]
    metric = f"{sum(row.loss_metric.total() for row in rows):,}" if store.durability else ""
    stall = f"{max(row.counts.longest_stall for row in rows):.1f}" + " (stuck)" * any(row.stuck for row in rows)
    return [name, store.title, *(f"{sum(map(count, rows)):,}" for count in _COUNTS.values()), metric, stall]


def _remarks(row: Row) -> Iterator[str]:
    counts = row.counts
    yield f"{counts.acknowledged:,} acknowledged"
    if counts.lost:
        yield f"{len(counts.lost):,} lost"
    if row.oldest_loss is not None:
        yield f"the oldest loss was acknowledged {row.oldest_loss:.2f} s before the kill"
    if counts.repeated:
        yield f"{counts.repeated:,} repeated under a key"
    if counts.unknown:
        yield f"{counts.unknown_stored:,} of {counts.unknown:,} unknown were stored"
    if row.merges:
        yield f"{row.merges} member(s) came back from a split brain"
    if row.loss_metric:
        yield "the loss metric has " + ", ".join(f"{n:,} {outcome}" for outcome, n in sorted(row.loss_metric.items()))
    if not STORES[row.store].durability:
        if counts.refused_stored:
            yield f"{counts.refused_stored:,} refused were stored"
        if counts.failures:
            yield f"{len(counts.failures):,} failed, the first with {counts.failures[0]}"
        yield from (f"{name} did not recover" for name in row.stuck)
    yield from (f"FAILED: {problem}" for problem in row.problems)
