"""Reading a head from the grid, and loading it from the archive if it is not there.

A placeholder goes in first, and only then is the archive read. Otherwise:

    A reads v5 from the archive and stalls;  B loads, writes v6, flushes and evicts;  A installs v5.

With the placeholder, B's load replaces it and A's compare-and-set fails. Whoever finds a placeholder finishes
the load, so nobody waits for a loader that has died. A delayed put-if-absent can only bring a placeholder.
"""

from typing import NamedTuple

from gridctx.chain.head import Head, is_placeholder, placeholder
from gridctx.turns.queues import Lines
from gridctx.turns.tiers import Tiers, archived_head

_PLACEHOLDER_TTL = 60


class Seen(NamedTuple):
    """A head, with the exact bytes that the grid held."""

    data: bytes
    head: Head
    loaded: bool = False
    """It has just come from the archive."""


class Loader:
    def __init__(self, tiers: Tiers) -> None:
        self._tiers = tiers
        self._lines = Lines(lambda: None)

    async def read(self, key: str) -> Seen:
        """Return the present head. That of a context which does not exist has no commits."""
        while True:
            data = await self._tiers.grid.get(key)
            if data is not None and not is_placeholder(data):
                return tuple.__new__(Seen, (data, Head.decode(data), False))
            with self._lines.join(key) as line:
                follows_a_load = line.is_shared
                async with line.lock:
                    if not follows_a_load and (seen := await self._load(key, data)):
                        return seen

    async def claim(self, key: str) -> Seen | None:
        """Return a placeholder that a first write may replace, for an id that nobody else can know yet."""
        data = placeholder(self._tiers.runtime.nonce())
        taken = await self._tiers.grid.put_if_absent(key, data, _PLACEHOLDER_TTL)
        return Seen(data, Head()) if taken is None else None

    async def _load(self, key: str, standing: bytes | None) -> Seen | None:
        tiers = self._tiers
        if standing is None:
            if (claimed := await self.claim(key)) is None:
                return None
            standing = claimed.data
        row = await tiers.read_rows.one(key)
        head = archived_head(row).with_use(None, tiers.runtime.now())
        data = head.encode(tiers.runtime.nonce())
        return Seen(data, head, loaded=True) if await tiers.grid.replace_if_same(key, standing, data) else None
