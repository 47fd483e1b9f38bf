"""One flush of one context: the only way in which commits reach the archive, and the only rescue.

Read the grid's head, then the archive's. Reconcile them. Put the result in the grid if its chain differs,
then in the archive, on condition that its revision has not moved. Any refusal starts it over.

The archive is read second, so it has every block that the grid names. A sealed head goes to the archive before
the grid, which therefore only ever copies a list of blocks, and can lose its own copies freely.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gridctx.backends.interfaces import Row
from gridctx.chain.head import Head
from gridctx.chain.keys import describe
from gridctx.chain.placeholders import is_placeholder
from gridctx.errors import CorruptError
from gridctx.flush.reconcile import Kept, Reconciled, Reconciler
from gridctx.flush.sealer import Sealed, seal
from gridctx.tiers.blocks import Blocks, MissingBlockError
from gridctx.tiers.loader import Loader, Seen
from gridctx.tiers.local import Local
from gridctx.tiers.shared import Tiers, archived_head
from gridctx.tiers.writer import Writer

log = logging.getLogger("gridctx")


class Flushed(NamedTuple):
    seen: Seen | None
    """The grid's head, if it has one. It may have newer commits."""
    archived: Head
    row: Row | None


class Flush:
    def __init__(self, tiers: Tiers, loader: Loader, blocks: Blocks, local: Local, writer: Writer) -> None:
        self._tiers, self._loader, self._blocks, self._local, self._writer = tiers, loader, blocks, local, writer
        self._reconciler = Reconciler(blocks, local)

    async def run(self, key: str, kept: Sequence[Kept], *, touches: bool) -> Flushed:
        """Return once the archive has `kept`, and all that the grid had when this began."""
        missed = None
        attempts = 0
        while True:
            try:
                if flushed := await self._attempt(key, kept, touches):
                    return flushed
            except MissingBlockError as error:
                # Another replica may have merged it since we read the archive's head. The next attempt reads it anew.
                if error.piece == missed:
                    raise
                missed = error.piece
            attempts += 1
            if attempts > 2:
                await self._tiers.runtime.back_off(attempts - 3, longest=0.05)

    async def _attempt(self, key: str, kept: Sequence[Kept], touches: bool) -> Flushed | None:
        tiers = self._tiers
        data = await tiers.grid.get(key)
        if data is not None and is_placeholder(data):
            await self._loader.read(key)  # its loader may have read the archive before a tombstone came
            return None
        row = await tiers.read_rows.one(key)
        archived = archived_head(row)
        if data is None:
            if not await self._reconciler.missing(key, archived, kept):
                return Flushed(None, archived, row)
            await self._loader.read(key)
            return None

        seen = Seen(data, Head.decode(data))
        reconciled = await self._reconciler.run(key, seen.head, archived, kept)
        head = reconciled.head
        if _chain_of(head) != _chain_of(seen.head):
            seen = Seen(head.encode(tiers.runtime.nonce()), head)
            if not await tiers.grid.replace_if_same(key, data, seen.data):
                return None
        self._report(key, reconciled)

        sealed = await self._seal(key, head, row)
        if sealed.head is not head or head.tip != archived.tip:
            await self._blocks.write_sealed(key, sealed.blocks)
            row = await tiers.write_head(key, sealed.head, row)
            if row is None:
                if sealed.blocks:
                    await self._blocks.sweep(key, await tiers.read_rows.one(key), sealed.blocks)
                return None
            archived = sealed.head.for_archive()

        seen = await self._tell_grid(key, seen, archived, touches)
        if sealed.head is not head:
            await self._blocks.remove(key, sorted(head.piece_names() - archived.piece_names()))
        return Flushed(seen, archived, row)

    async def _seal(self, key: str, head: Head, row: Row | None) -> Sealed:
        if head.unsealed_bytes > self._tiers.settings.seal_bytes:
            with suppress(CorruptError):  # damage to old blocks must not keep new commits from the archive
                return await seal(self._blocks, self._local, key, head, row.revision + 1 if row else 1)
        return Sealed(head, [])

    async def _tell_grid(self, key: str, seen: Seen, archived: Head, touches: bool) -> Seen:
        """Give the grid the archive's blocks, and the time of a read."""

        def change(head: Head) -> Head:
            head = head.with_blocks_of(archived)
            return head._replace(used_at=max(head.used_at, self._tiers.runtime.now())) if touches else head

        return seen if change(seen.head) is seen.head else await self._writer.change(key, change, seen)

    def _report(self, key: str, reconciled: Reconciled) -> None:
        for outcome in reconciled.outcomes:
            self._tiers.metrics.missing[outcome].inc()
            log.warning(
                "The grid lost an acknowledged commit of %s; it was %s",
                describe(key),
                outcome.replace("_", " "),
            )


def _chain_of(head: Head) -> tuple[int, int, bytes]:
    return head.generation, head.past.redactions, head.tip
