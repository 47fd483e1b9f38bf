"""What a section finds, and its tables as Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bench.speed.stats import figure
from bench.speed.targets import Target

Row = Mapping[str, object]
"""Cells by their column's heading. Text is aligned left and all else right; None leaves a cell empty."""


class Table(NamedTuple):
    title: str
    rows: Sequence[Row]

    def markdown(self) -> str:
        """A column with no cells is left out."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        columns = [heading for heading in headings if any(row.get(heading) is not None for row in self.rows)]
        rules = ["---" if any(isinstance(row.get(name), str) for row in self.rows) else "--:" for name in columns]
        body = [_line([_cell(row.get(name)) for name in columns]) for row in self.rows]
        return "\n".join([f"### {self.title}", "", _line(columns), f"|{'|'.join(rules)}|", *body])


@dataclass
class Report:
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    """Every round's figures, for JSON."""

    def markdown(self) -> str:
        return "\n\n".join(table.markdown() for table in self.tables if table.rows)


def target_table(targets: Sequence[Target]) -> Table:
    rows = [
        {
            "Measure": target.measure,
            "Target": f"{'at least' if target.is_minimum else 'at most'} {target.bound:g}",
            "Measured": target.measured,
            "Result": "met" if target.is_met else "**missed**",
        }
        for target in targets
    ]
    return Table("Targets", rows)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return figure(value)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)
