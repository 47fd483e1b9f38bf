"""Reading a head from the grid, and loading it from the archive if it is not there.

A placeholder goes in first, and only then is the archive read. Otherwise:

    A reads v5 from the archive and stalls;  B loads, writes v6, flushes and evicts;  A installs v5.

With the placeholder, B's load replaces it and A's compare-and-set fails. Whoever finds a placeholder finishes
the load, so nobody waits for a loader that has died. A delayed put-if-absent can only bring a placeholder.
The one placeholder that is waited for is a reservation, which is soon removed or runs out: see `transfer.restoring`.
"""

from typing import NamedTuple

from gridctx.backends.interfaces import Row
from gridctx.chain.head import Head
from gridctx.chain.placeholders import is_placeholder, is_reservation, placeholder
from gridctx.errors import UnavailableError
from gridctx.runtime.queues import Lines
from gridctx.tiers.shared import Tiers, archived_head

_PLACEHOLDER_TTL = 60
_RESERVATION_POLL = 0.05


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
            if data is not None and is_reservation(data):
                await self.wait_out(key, data)
                continue
            with self._lines.join(key) as line:
                follows_a_load = line.is_shared
                async with line.lock:
                    if not follows_a_load and (seen := await self._load(key, data)):
                        return seen

    async def wait_out(self, key: str, reservation: bytes) -> None:
        """Raise after a while, so that a caller who runs out of time knows why."""
        tiers, polls = self._tiers, 0
        until = tiers.time() + tiers.settings.timeout / 2
        while tiers.time() < until:
            await tiers.runtime.back_off(polls, _RESERVATION_POLL)
            if await tiers.grid.get(key) != reservation:
                return
            polls += 1
        raise UnavailableError("another call is restoring it, or fetching it with on_miss")

    async def peek(self, key: str) -> tuple[Head, Row | None]:
        """Return the present head without loading it, and the archive's row if the head is from there."""
        data = await self._tiers.grid.get(key)
        if data is not None and not is_placeholder(data) and ((head := Head.decode(data)).version or head.deleting):
            return head, None
        row = await self._tiers.read_rows.one(key)
        return archived_head(row), row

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
