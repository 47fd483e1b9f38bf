"""Storing, fetching and removing blocks. The archive has them all; the grid's copies are pure cache."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from gridctx.backends.interfaces import BLOCK_TTL, BlockId, Row
from gridctx.chain import record
from gridctx.chain.block import Block, BlockRef, is_abandoned
from gridctx.chain.head import Head
from gridctx.chain.placeholders import is_placeholder
from gridctx.errors import CorruptError, GridctxError
from gridctx.tiers.shared import Tiers, archived_head

_MOST_CACHED = 16 << 20  # of one read; more would push every other context's blocks out of the grid


class MissingBlockError(CorruptError):
    """Damage only if the newest head names the block. An older head may name one that has been merged."""

    def __init__(self, piece: str) -> None:
        super().__init__(f"the block {piece} is missing from the archive")
        self.piece = piece


class Blocks:
    def __init__(self, tiers: Tiers, *, caches: bool = True) -> None:
        self._tiers, self._caches = tiers, caches

    async def read(
        self, key: str, wanted: Mapping[BlockRef, record.Kind], *, is_cold: bool
    ) -> tuple[dict[BlockRef, bytes], bool]:
        """Return the blocks' bodies, and whether the archive was needed. Eviction took a cold context's copies."""
        bodies: dict[BlockRef, bytes] = {}
        with suppress(GridctxError):  # whatever the cache lacks or has damaged, the archive has
            cached = {} if is_cold else await self._tiers.grid.get_blocks(key, _piece_names(wanted))
            for ref, kind in wanted.items():
                with suppress(KeyError):
                    bodies[ref] = _join(ref, kind, cached)
        names = _piece_names(ref for ref in wanted if ref not in bodies)
        if not names:
            return bodies, False
        pieces = await self._archived(key, names)
        bodies |= {ref: _join(ref, kind, pieces) for ref, kind in wanted.items() if ref not in bodies}
        self.cache(key, pieces)
        return bodies, True

    async def write(self, key: str, blocks: Iterable[Block]) -> None:
        await self._tiers.write_pieces.many([(BlockId(key, name), piece) for name, piece in _pieces(blocks).items()])

    async def write_sealed(self, key: str, blocks: Sequence[Block]) -> None:
        """Store blocks for a head that is yet to be written. If that is refused, call `sweep` with them.

        They are cached before any head names them, or:  A seals;  the archive stops;  B needs the new block.
        """
        await self.write(key, blocks)
        if is_cacheable(pieces := _pieces(blocks)):
            with suppress(GridctxError):
                await self._tiers.grid.put_blocks(key, pieces)

    def cache(self, key: str, pieces: Mapping[str, bytes]) -> None:
        """Copy pieces that the grid's head names into the grid, in the background."""
        if self._caches and is_cacheable(pieces):
            self._tiers.background.spawn(self._cache(key, pieces))

    async def hold(self, key: str, head: Head, ttl: int) -> None:
        """Keep in the grid's cache, for `ttl` seconds, the blocks that the present value is read from."""
        since = head.snapshot.version if head.snapshot else 0
        spans = [span for span in head.spans if span.version > since] + [head.snapshot] * bool(since)
        refs = [span.ref for span in spans if span] + [data for data in head.commits if isinstance(data, BlockRef)]
        if is_cacheable(pieces := await self._archived(key, _piece_names(refs))):
            await self._cache(key, {name: _sound(piece) for name, piece in pieces.items()}, ttl)

    async def remove(self, key: str, names: Sequence[str]) -> None:
        # The cache first: only the archive can say, to a second attempt, which names there are.
        if names:
            await self._tiers.grid.remove_blocks(key, names)
            await self._tiers.remove_pieces.many([BlockId(key, name) for name in names])

    async def sweep(self, key: str, row: Row | None, own: Iterable[Block] = ()) -> None:
        """Remove the pieces that neither this head from the archive nor any later one names.

        The caller's `own` blocks may have been swept from the archive already, and have reached the cache after that.
        """
        head = archived_head(row)
        generation, revision = (row.generation, row.revision) if row else (0, 0)
        now = self._tiers.runtime.now()
        names = sorted({*await self._tiers.list_pieces.one(key), *_pieces(own)} - head.piece_names())
        await self.remove(
            key, [name for name in names if is_abandoned(name, generation, revision, head.past.redactions, now)]
        )

    async def _archived(self, key: str, names: list[str]) -> dict[str, bytes]:
        pieces = {}
        found = await self._tiers.read_pieces.many([BlockId(key, name) for name in names]) if names else []
        for name, piece in zip(names, found, strict=True):
            if piece is None:
                raise MissingBlockError(name)
            pieces[name] = piece
        return pieces

    async def _cache(self, key: str, pieces: Mapping[str, bytes], ttl: int = BLOCK_TTL) -> None:
        grid = self._tiers.grid
        with suppress(GridctxError, TimeoutError), self._tiers.deadline():
            await grid.put_blocks(key, pieces, ttl)
            # Look again, or:  A reads a block;  B deletes the context;  A caches the block.
            data = await grid.get(key)
            head = Head.decode(data) if data and not is_placeholder(data) else Head()
            named = () if head.deleting else head.piece_names()  # then its blocks may have been swept already
            if stale := [name for name in pieces if name not in named]:
                await grid.remove_blocks(key, stale)


def is_cacheable(pieces: Mapping[str, bytes]) -> bool:
    return 0 < sum(map(len, pieces.values())) <= _MOST_CACHED


def _pieces(blocks: Iterable[Block]) -> dict[str, bytes]:
    return {name: piece for block in blocks for name, piece in block.pieces.items()}


def _piece_names(refs: Iterable[BlockRef]) -> list[str]:
    return [name for ref in refs for name in ref.piece_names()]


def _join(ref: BlockRef, kind: record.Kind, pieces: Mapping[str, bytes]) -> bytes:
    return record.unwrap(kind, b"".join([_sound(pieces[name]) for name in ref.piece_names()]))


def _sound(piece: bytes) -> bytes:
    if isinstance(piece, record.Unreadable):
        raise CorruptError(piece.cause)
    return piece
