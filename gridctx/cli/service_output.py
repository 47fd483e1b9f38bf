"""What `token` and `audit` share: the store that the service uses, and columns."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import TypeVar

from gridctx import Store
from gridctx.cli.output import moment, note, say, table
from gridctx.cli.running import run_async
from gridctx.cli.stores import missing_file, open_store, require_store

T = TypeVar("T")


def with_store(call: Callable[[Store], Awaitable[T]], *, creates: bool = False) -> T:
    async def run() -> T:
        if not creates:
            await require_store()
        elif path := missing_file():  # so that a mistyped name does not pass unseen
            note(f"Creating a new store at {path}")
        async with open_store(None) as store:
            return await call(store)

    return run_async(run())


def print_columns(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = ([moment(value) if isinstance(value, datetime) else value or None for value in row] for row in rows)
    say(*table([heading, *cells]))
