"""What a SQLite file says of itself. It is only read, and is never created."""

import asyncio
import os
import re
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from gridctx.backends.sqlite.file import SCHEMA
from gridctx.errors import UnavailableError

_PAGE = "SELECT DISTINCT key FROM gridctx_blocks WHERE key > ? AND typeof(key) = 'text' ORDER BY key LIMIT 1000"


class Survey(NamedTuple):
    version: str
    is_set_up: bool
    lacking: dict[str, str]
    """The tables and indexes that are missing, each with the statement that makes it."""
    is_private: bool


async def survey(address: str, timeout: float) -> Survey:
    present = {name for (name,) in await _read(address, timeout, "SELECT name FROM sqlite_master")}
    made = {found[1]: " ".join(each.split()) for each in SCHEMA if (found := re.match(r"CREATE \w+ (\w+)", each))}
    lacking = {name: statement for name, statement in made.items() if name not in present}
    return Survey(
        sqlite3.sqlite_version, "gridctx_schema" in present, lacking, not _path(address).stat().st_mode & 0o007
    )


async def tiers_set_up(address: str, timeout: float) -> list[str]:
    return ["grid", "archive"] if (await survey(address, timeout)).is_set_up else []


async def keys_with_blocks(address: str, timeout: float, after: str) -> AsyncGenerator[list[str]]:
    """Yield pages of rising keys."""
    while page := [key for (key,) in await _read(address, timeout, _PAGE, after)]:
        after = page[-1]
        yield page


def _path(address: str) -> Path:
    return Path(os.path.expanduser(address.partition(":///")[2])).absolute()


async def _read(address: str, timeout: float, query: str, *arguments: object) -> list[Any]:
    def read() -> list[Any]:
        # Not `mode=ro`, which cannot clear the log away as it closes.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=timeout, uri=True)) as database:
            return database.execute(query, arguments).fetchall()

    path = _path(address)
    try:
        return await asyncio.to_thread(read)
    except sqlite3.Error as error:
        raise UnavailableError(f"Cannot read {path}: {error if path.exists() else 'it does not exist'}") from None
