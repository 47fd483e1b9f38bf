"""A replica's grid and archive. Calls to the archive for different contexts travel in batches."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from gridctx.backends.interfaces import Archive, BlockId, Grid, Row
from gridctx.chain.head import Head
from gridctx.chain.keys import split_key
from gridctx.chain.retention import trim_due
from gridctx.errors import GridctxError, OutcomeUnknownError, UnavailableError
from gridctx.runtime.clock import Runtime, Tasks
from gridctx.runtime.deadlines import Deadlines
from gridctx.runtime.metrics import Metrics
from gridctx.runtime.queues import Batcher
from gridctx.settings import Settings
from gridctx.values.times import MICROSECONDS

T = TypeVar("T")

TOMBSTONE_LIFE = 30 * 86400 * MICROSECONDS


class Tiers:
    """What every part of a replica works with."""

    def __init__(self, grid: Grid, archive: Archive, settings: Settings, metrics: Metrics, runtime: Runtime) -> None:
        self.grid = grid
        self.archive = archive
        self.settings = settings
        self.metrics = metrics
        self.runtime = runtime
        self.loop = asyncio.get_running_loop()
        self.time = self.loop.time
        self.deadline = Deadlines(self.loop, settings.timeout).start
        self.trim_grace = int(settings.idle_after * MICROSECONDS)
        self.background = Tasks(self.loop)
        self.is_closed = False
        self._archive_asked_at: float | None = None  # the first question since its last answer
        spawn = self.background.spawn
        self.read_rows = Batcher(self._read_rows, spawn, 256)
        self._write_rows = Batcher(self._send_rows, spawn, 256)
        self.read_pieces = Batcher(self._read_pieces, spawn, 128)
        self.write_pieces = Batcher(self._write_pieces, spawn, 64)
        self.remove_pieces = Batcher(self._remove_pieces, spawn, 256)
        self.list_pieces = Batcher(self._list_pieces, spawn, 256)

    async def close(self) -> None:
        """End the work in the background, fail the calls that wait for it, and disconnect."""
        self.is_closed = True
        await self.background.cancel()
        for part in vars(self).values():
            if isinstance(part, Batcher):
                part.abandon()
        try:
            await self.grid.close()
        finally:
            await self.archive.close()

    def turns_away(self, head: Head, owner: str | None) -> bool:
        """Say whether a caller has asked for someone else's context, and count it."""
        if owner is None or not head.is_foreign_to(owner):
            return False
        self.metrics.foreign_accesses.inc()
        return True

    def silence(self) -> str:
        """Explain a deadline that passed with no error from either tier."""
        asked = self._archive_asked_at
        if asked is not None and self.time() - asked > self.settings.timeout / 4:
            return f"the archive at {self.archive.address} is slow or silent"
        return f"the grid at {self.grid.address} is slow or silent"

    async def ask_archive(self, call: Awaitable[T], failure: type[GridctxError] = UnavailableError) -> T:
        """Wait for a call to the archive, up to the deadline."""
        if self._archive_asked_at is None:
            self._archive_asked_at = self.time()
        try:
            with self.deadline():
                answer = await call
        except TimeoutError:
            raise failure(f"the archive at {self.archive.address} did not answer") from None
        self._archive_asked_at = None
        return answer

    async def write_head(self, key: str, head: Head, after: Row | None) -> Row | None:
        """Put a head in the archive if the archive still has `after`. With no commits, it is a tombstone."""
        due_at = head.expires_at if head.version else self.runtime.now() + TOMBSTONE_LIFE
        if head.meta and (trim_at := trim_due(head, self.trim_grace)) is not None:
            due_at = trim_at if due_at is None else min(due_at, trim_at)
        row = Row(
            key=key,
            revision=after.revision + 1 if after else 1,
            generation=head.generation,
            data=head.encode_for_archive(),
            namespace=split_key(key)[0],
            owner=head.owner,
            updated_at=head.updated_at if head.version else None,
            due_at=due_at,
        )
        return row if await self._write_rows.one(row) else None

    async def _read_rows(self, keys: list[str]) -> list[Row | None]:
        rows = await self.ask_archive(self.archive.read_heads(list(dict.fromkeys(keys))))
        return [rows.get(key) for key in keys]

    async def _send_rows(self, rows: list[Row]) -> list[bool]:
        chosen = {row.key: row for row in rows}  # of two rows for one key, one could not have won anyway
        stored = await self._write(self.archive.write_heads(list(chosen.values())))
        won = dict(zip(chosen, stored, strict=True))
        return [chosen[row.key] is row and won[row.key] for row in rows]

    async def _read_pieces(self, ids: list[BlockId]) -> list[bytes | None]:
        pieces = await self.ask_archive(self.archive.read_blocks(list(dict.fromkeys(ids))))
        return [pieces.get(id) for id in ids]

    async def _write_pieces(self, pieces: list[tuple[BlockId, bytes]]) -> list[None]:
        await self._write(self.archive.write_blocks(dict(pieces)))
        return [None] * len(pieces)

    async def _remove_pieces(self, ids: list[BlockId]) -> list[None]:
        await self._write(self.archive.remove_blocks(list(dict.fromkeys(ids))))
        return [None] * len(ids)

    async def _list_pieces(self, keys: list[str]) -> list[list[str]]:
        names: dict[str, list[str]] = {key: [] for key in keys}
        for key, name in await self.ask_archive(self.archive.list_blocks(list(names))):
            names[key].append(name)
        return [names[key] for key in keys]

    async def _write(self, call: Awaitable[T]) -> T:
        started = self.time()
        try:
            return await self.ask_archive(call, OutcomeUnknownError)
        finally:
            self.metrics.persist.observe(self.time() - started)


def archived_head(row: Row | None) -> Head:
    return Head.decode(row.data) if row else Head()
