"""What the tiers really hold, for tests that search it for a text."""

from collections import defaultdict

from gridctx.backends.addresses import tiers
from gridctx.backends.interfaces import BlockId
from gridctx.chain import record
from gridctx.chain.block import COMMIT_SLOTS, slot_names
from gridctx.chain.head_format import decode_head
from gridctx.chain.row import decode_row, has_frames, records_of
from gridctx.errors import CorruptError


def decompressed(heads, pieces):
    """Return records as they are, and with every layer of compression removed. `pieces` are by key and name."""
    blocks = defaultdict(dict)
    for (key, name), piece in pieces.items():
        block, _, index = name.rpartition(".") if "." in name else (name, "", 0)  # or it is the slot of a commit
        blocks[key, block][int(index)] = piece
    records = [*heads, *(b"".join(found[index] for index in sorted(found)) for found in blocks.values())]
    for data in heads:
        records += records_of(data) if has_frames(data) else []
        if records_of(data)[0][2] == record.Kind.HEAD:
            head = decode_row(data)[0] if has_frames(data) else decode_head(data)
            records += [commit for commit in head.commits if isinstance(commit, bytes)]
    return b"".join(data + _body(data) for data in records)


def _body(data):
    try:
        return record.unwrap(record.Kind(data[2]), data)
    except (CorruptError, ValueError, IndexError):
        return b""  # it is encrypted, or only some of its pieces are there


class RawTiers:
    """Real back ends, read past any store. The grid cannot list its blocks, so every name ever seen is asked for."""

    def __init__(self, addresses):
        self._make, self._names = tiers(*addresses, timeout=30), set()

    async def read(self, prefix):
        """Return the decompressed content of the grid and of the archive, for the keys that begin with `prefix`."""
        grid, archive = self._make()
        try:
            await grid.open()
            await archive.open()
            active = [key async for page in grid.scan() for key in page if key.startswith(prefix)]
            keys = [key for key in await archive.list_keys(prefix, 1000) if key.startswith(prefix)]
            ids = await archive.list_blocks(list({*keys, *active}))
            self._names.update(ids, (BlockId(key, name) for key in keys for name in slot_names(COMMIT_SLOTS)))
            cached = {id: data for id in self._names for data in (await grid.get_blocks(id.key, [id.name])).values()}
            rows = (await archive.read_heads(keys)).values()
            return (
                decompressed([data for data in await grid.get_many(active) if data], cached),
                decompressed([row.data for row in rows], await archive.read_blocks(ids)),
            )
        finally:
            await grid.close()
            await archive.close()
