"""The marks on the first and the last line of a plain export, by which a reader knows that it has not been cut short.

An export is written in whole lines, so one that has failed or was killed looks like any other file of JSON Lines.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Mapping
from typing import Any

from gridctx.admin.import_forms import POSITION
from gridctx.importing.entries import Entry

_CUT_SHORT = (
    "the export's last line is missing, so the export failed or is cut short, and records may be missing. "
    f'If you have picked these lines yourself, remove their field "{POSITION}"'
)


async def with_ends(records: AsyncIterable[Mapping[str, Any]]) -> AsyncGenerator[Mapping[str, Any]]:
    """Yield each record once it is known whether another follows. A single record needs no mark."""
    held: Mapping[str, Any] | None = None
    mark: dict[str, str] = {POSITION: "first"}
    try:
        async for record in records:
            if held is not None:
                yield {**held, **mark}
                mark = {}
            held = {name: value for name, value in record.items() if name != POSITION}
    except Exception:
        if held is not None:
            yield {**held, **mark}
        raise
    if held is not None:
        yield held if mark else {**held, POSITION: "last"}


def checked_for_ends(entries: Iterator[Entry], name: str) -> Iterator[Entry]:
    """Yield the entries of a file, and a problem for each export in it that begins and does not end."""
    is_in_export = False
    for entry in entries:
        position = entry.data.get(POSITION) if isinstance(entry.data, dict) and "gridctx" in entry.data else None
        if position == "first" and is_in_export:
            yield Entry(name, problem=_CUT_SHORT)
        if position in ("first", "last"):
            is_in_export = position == "first"
        yield entry
    if is_in_export:
        yield Entry(name, problem=_CUT_SHORT)
