"""From the grid's head and the archive's, the one head that both should have.

The archive decides, because it never goes back:

- If its generation is later, the context has been deleted. Its head stands.
- If its chain is a prefix of the grid's, all is well. The grid's head stands.
- Otherwise the grid has lost commits or was split, or the context has been redacted. The archive's head stands, and
  the grid's commits that it lacks are rescued onto it.

Then come the commits that this replica has acknowledged and that are in neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gridctx.chain.block import Block, place
from gridctx.chain.commit import AWAITS_ARCHIVE, ID_SIZE, Commit
from gridctx.chain.head import Head
from gridctx.chain.rescue import rescue
from gridctx.errors import CorruptError
from gridctx.tiers.blocks import Blocks, MissingBlockError
from gridctx.tiers.local import Local
from gridctx.tiers.reader import Reader


class Kept(NamedTuple):
    """An acknowledged commit, which its writer keeps until it has seen it in the archive."""

    body: bytes
    """Encoded, since its objects could take many times as much memory."""
    generation: int
    owner: str | None
    floor: int
    """Wherever it ends up, it is after this version."""

    @property
    def id(self) -> bytes:
        return self.body[:ID_SIZE]


class Reconciled(NamedTuple):
    head: Head
    outcomes: list[str]
    """What became of each commit that was missing."""


class Reconciler:
    def __init__(self, blocks: Blocks, local: Local) -> None:
        self._blocks, self._local = blocks, local

    async def run(self, key: str, grid: Head, archived: Head, kept: Sequence[Kept]) -> Reconciled:
        _check_not_behind(grid, archived)
        if grid.extends(archived):
            head, strays = grid.with_blocks_of(archived), [one for one in kept if not grid.version_of(one.id)]
        elif grid.generation < archived.generation:
            head, strays = archived._replace(used_at=grid.used_at), list(kept)
        else:
            head = archived._replace(used_at=grid.used_at, lock=grid.lock)
            strays = [*await self._losing_side(key, grid, archived), *kept]
        return await self._rescue(key, head, await self.missing(key, head, strays))

    async def missing(self, key: str, head: Head, kept: Sequence[Kept]) -> list[Kept]:
        """Return the commits that the head's chain lacks, once each. Those from before a delete stay deleted."""
        alive = [one for one in kept if one.generation >= head.generation]
        if not alive:
            return []
        present = await Reader(self._blocks, key, head).ids(min(one.floor for one in alive))
        found: dict[bytes, Kept] = {}
        for one in alive:
            if one.id not in present:
                found.setdefault(one.id, one)
        return list(found.values())

    async def _losing_side(self, key: str, grid: Head, archived: Head) -> list[Kept]:
        present = await Reader(self._blocks, key, archived).ids(grid.sealed)
        reader = Reader(self._blocks, key, grid)
        strays = []
        for version, link in enumerate(grid.links, grid.sealed + 1):
            if link.id not in present:
                try:
                    entry = await reader.entry(version)
                except MissingBlockError:
                    if grid.past.redactions < archived.past.redactions:
                        continue  # a large commit that the redaction has swept; its writer still has it
                    raise
                if not entry.decode().flags & AWAITS_ARCHIVE:
                    strays.append(Kept(entry.body, grid.generation, grid.owner, grid.sealed))
        return strays

    async def _rescue(self, key: str, head: Head, missing: list[Kept]) -> Reconciled:
        if not missing:
            return Reconciled(head, [])
        state = await Reader(self._blocks, key, head).state(self._local.get(key))
        outcomes = []
        for one in missing:
            if one.owner is not None and head.owner not in (None, one.owner):
                outcomes.append("dropped")  # both sides of a split created this id, for different people
                continue
            commit = rescue(Commit.decode(one.body), state.document)
            body = commit.encode()
            data = place(body, head.generation, head.past.redactions, commit.time)
            if isinstance(data, Block):
                await self._blocks.write(key, [data])
            head = head.append(commit, body, data.ref if isinstance(data, Block) else data, one.owner)
            state = state.advance([commit], head.tip)
            outcomes.append("set_aside" if "set_aside" in commit.meta else "rescued")
        return Reconciled(head, outcomes)


def _check_not_behind(grid: Head, archived: Head) -> None:
    """Generations and blocks come from the archive, so the grid can only be ahead in them by a fault there."""
    is_behind = (archived.generation, archived.sealed) < (grid.generation, grid.sealed)
    if is_behind and (grid.sealed or archived.version):  # with neither, a tombstone has been purged
        raise CorruptError(
            "the archive's head is older than one that it has held; if the archive was restored from a "
            "backup or replaced, restart the grid"
        )
