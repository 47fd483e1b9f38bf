"""Taking contexts out: of the grid (evicting), or of every tier (deleting, and expiry).

A delete first marks the grid's head, by compare-and-set. From then on it takes no commits, so the checks of
owner and expiry cannot be overtaken, and whoever meets the mark finishes the work. Subscribers are told next, so
that no crash can keep it from them. Then the archive gets a tombstone: an empty head of the next generation, even if
nothing was found, which shuts out late flushes and rescues. A flush brings the tombstone to the grid, and the blocks go
last.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from gridctx.chain.head import Head
from gridctx.errors import GridctxError
from gridctx.flush.flusher import Flusher
from gridctx.tiers.blocks import Blocks
from gridctx.tiers.local import Local
from gridctx.tiers.shared import Tiers, archived_head
from gridctx.tiers.writer import Writer
from gridctx.values.times import MICROSECONDS


@dataclass(slots=True)
class Deletion:
    """One delete, across its attempts."""

    applies_to: Callable[[Head], bool]
    generation: int | None = None
    """The one that it may have marked. It never touches a context that was created after that."""
    existed: bool = False
    token: bytes = b""
    """It goes into the mark, and from there into the tombstone. So of two deletes at once, only one counts."""


class Remover:
    def __init__(self, tiers: Tiers, blocks: Blocks, local: Local, writer: Writer, flusher: Flusher) -> None:
        self.announce: Callable[[str], Awaitable[None]] | None = None
        self._tiers, self._blocks, self._local, self._writer, self._flusher = tiers, blocks, local, writer, flusher
        self.keeps_tombstones = False
        """While there is an old store, only its tombstone keeps a deleted context from being fetched again."""

    async def delete(self, key: str, deletion: Deletion) -> None:
        """Return once the context has left the grid and the archive, or has turned out not to apply."""
        while True:
            row = await self._tiers.read_rows.one(key)
            if deletion.generation is not None and row and row.generation > deletion.generation:
                break
            archived = archived_head(row)
            head = await self._mark(key, archived, deletion)
            if not head.extends(archived):
                await self._flusher.flush(key)
            elif deletion.generation is not None and head.generation > deletion.generation:
                break
            elif not head.deleting:
                deletion.existed = False
                return
            else:
                if head.version and self.announce:
                    await self.announce(key)
                if await self._tiers.write_head(key, head.tombstone(self._tiers.runtime.now()), row):
                    break
        archived = await self._clear_up(key)
        if archived.generation - 1 == deletion.generation and archived.meta.get("deleted_by") != deletion.token:
            deletion.existed = False

    async def delete_damaged(self, key: str, owner: str | None) -> bool:
        """Delete a context whose head cannot be decoded. Return False if it is not known to be the owner's."""
        tiers = self._tiers
        written = None
        while written is None:
            row = await tiers.read_rows.one(key)
            if owner is not None and (row is None or row.owner != owner):
                return False
            written = await tiers.write_head(
                key, Head(row.generation if row else 0).tombstone(tiers.runtime.now()), row
            )
        while (data := await tiers.grid.get(key)) and not await tiers.grid.remove_if_same(key, data):
            continue
        if self.announce:
            await self.announce(key)
        await self._clear_up(key)
        return True

    async def remove_doomed(self, key: str) -> None:
        """Delete a context if it has expired, or finish a delete that someone else began."""
        await self.delete(key, Deletion(lambda head: head.is_doomed(self._tiers.runtime.now())))

    async def evict(self, key: str, *, only_if_idle: bool = False) -> bool:
        """Flush, and remove from the grid. Return False if the context is locked or being written."""
        tiers = self._tiers
        seen, archived, row = await self._flusher.flush(key)
        if seen and seen.head.is_doomed(tiers.runtime.now()):
            await self.remove_doomed(key)
            seen, archived, row = await self._flusher.flush(key)
        if seen:
            head = seen.head
            if (
                not archived.extends(head)
                or head.deleting
                or head.is_locked(tiers.runtime.now())
                or head.is_frozen(tiers.runtime.now())
                or (only_if_idle and not self.is_idle(head))
            ):
                return False
            await self._blocks.sweep(key, row)
            # Remove only the head that was flushed, or:  A flushes v7;  B writes v8;  A removes the key.
            if not await tiers.grid.remove_if_same(key, seen.data):
                return False
            if head.version:
                tiers.metrics.evictions.inc()
                await tiers.grid.remove_blocks(key, sorted(head.piece_names()))
        self._local.drop(key)
        return True

    def is_idle(self, head: Head) -> bool:
        return self._tiers.runtime.now() - head.used_at >= self._tiers.settings.idle_after * MICROSECONDS

    async def attend(self, key: str) -> bool:
        """Deal with an expired context, or a tombstone that has served its time. Or return True: it needs a trim."""
        tiers = self._tiers
        row = await tiers.read_rows.one(key)
        if row is None or row.due_at is None or row.due_at > tiers.runtime.now():
            return False
        if row.updated_at is not None:
            if not archived_head(row).is_doomed(tiers.runtime.now()):
                return True
            await self.remove_doomed(key)
            if (await self._flusher.flush(key)).archived.version == 0:  # if not, a newer commit has saved it
                await self.evict(key)
        elif self.keeps_tombstones:
            await self._blocks.sweep(key, row)
            await tiers.write_head(key, archived_head(row), row)
        elif await tiers.grid.get(key) is None:
            await self._blocks.sweep(key, row)
            await tiers.archive.remove_head(key, row.revision)
        return False

    def sweep_later(self, key: str) -> None:
        async def sweep() -> None:
            with suppress(GridctxError):  # then its eviction will
                await self._blocks.sweep(key, await self._tiers.read_rows.one(key))

        self._tiers.background.spawn(sweep())

    async def _mark(self, key: str, archived: Head, deletion: Deletion) -> Head:
        def mark(head: Head) -> Head:
            is_newer = deletion.generation is not None and head.generation > deletion.generation
            if is_newer or not head.extends(archived) or not (head.deleting or deletion.applies_to(head)):
                return head
            deletion.generation = head.generation
            if head.deleting:
                return head
            deletion.existed = head.version > 0 and not head.is_doomed(self._tiers.runtime.now())
            deletion.token = deletion.token or self._tiers.runtime.nonce()
            return head._replace(deleting=True, meta=head.meta | {"deleted_by": deletion.token})

        return (await self._writer.change(key, mark)).head

    async def _clear_up(self, key: str) -> Head:
        flushed = await self._flusher.flush(key)
        self._local.drop(key)
        await self._blocks.sweep(key, flushed.row)
        return flushed.archived
