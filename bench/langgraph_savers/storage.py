"""What a conversation takes at rest, with every checkpoint, over its text."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from bench.command import say
from bench.langgraph_savers.contestants import GRIDCTX
from bench.langgraph_savers.graph import GraphReplica, Saver
from bench.langgraph_savers.scripts import Script
from bench.speed.application import Application, running
from bench.speed.report import Report, Table
from bench.speed.rig import Rig
from bench.speed.setup import Setup
from bench.speed.targets import at_most

_ARCHIVE_TO_TEXT = 3


class Sqlite(GraphReplica):
    def __init__(self, setup: Setup, file: Path) -> None:
        super().__init__(setup)
        self._file = file

    async def connect(self, stack: AsyncExitStack) -> Saver:
        saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(self._file)))
        await saver.conn.execute("PRAGMA synchronous = OFF")  # only its size is measured
        return saver


def run(rig: Rig, setup: Setup, scripts: Sequence[Script]) -> Report:
    """The rig's archive must be empty."""
    rows, report = [], Report()
    for script in scripts:
        say(f"storage, {script.name}")
        asyncio.run(_fill_archive(setup, script))
        archive = sum(shard.bytes for shard in rig.site.stored().values())
        rig.clear(GRIDCTX)
        file = rig.directory / "checkpoints.db"
        asyncio.run(_fill_file(Sqlite(setup, file), script))
        sqlite = file.stat().st_size
        file.unlink()

        text = max(script.text_bytes, 1)
        report.data[script.name] = {"text": script.text_bytes, "archive": archive, "sqlite": sqlite}
        report.targets.append(at_most(_ARCHIVE_TO_TEXT, f"{script.name}: archive ÷ text", archive / text))
        rows.append(
            {
                "Workload": script.name,
                "Turns": script.turns,
                "Text kB": script.text_bytes / 1000,
                "gridctx kB": archive / 1000,
                "gridctx ÷ text": archive / text,
                "SQLite saver kB": sqlite / 1000,
                "SQLite saver ÷ text": sqlite / text,
            }
        )
    report.tables.append(Table("Storage", rows))
    return report


async def _fill_archive(setup: Setup, script: Script) -> None:
    async with running(GRIDCTX, setup) as application:
        await _fill(application, script)


async def _fill_file(replica: Sqlite, script: Script) -> None:
    await replica.open()
    try:
        await _fill(Application([replica]), script)
    finally:
        await replica.close()


async def _fill(application: Application, script: Script) -> None:
    for conversation in script.conversations:
        await application.replay([conversation], 1)
        await application.verify()
    await application.flush()
