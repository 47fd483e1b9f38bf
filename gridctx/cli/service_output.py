"""What `token` and `audit` share: the store that the service uses, and columns."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from gridctx import Store
from gridctx.cli.errors import CommandError
from gridctx.cli.stores import missing_file, open_store

T = TypeVar("T")


def with_store(call: Callable[[Store], Awaitable[T]], *, creates: bool = False) -> T:
    async def run() -> T:
        async with open_store(None) as store:
            return await call(store)

    if not creates and (path := missing_file()):
        raise CommandError(f"there is no store at {path}; set GRIDCTX_GRID and GRIDCTX_ARCHIVE as for the service")
    return asyncio.run(run())


def print_columns(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(heading), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    text = "-" if value in (None, "") else str(value)
    return text if text.isprintable() else json.dumps(text)
