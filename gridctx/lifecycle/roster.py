"""The roster: one record in the grid that says which replicas are alive and which of them is the janitor.

A replica signs in before its first commit, and signs out only after its last flush. So a name that has
lapsed means that some heads may have no writer left to flush them, and nothing has to be scanned otherwise.
"""

from collections.abc import Callable
from typing import NamedTuple

from gridctx.chain import record
from gridctx.chain.bounds import is_number
from gridctx.errors import CorruptError
from gridctx.tiers.shared import Tiers
from gridctx.values.codec import NewerFormatError, pack, unpack

ROSTER_KEY = "roster"
GUEST = b"guest-"
"""How the name of a replica begins that never acts as the janitor."""
_UNTIL_REPLACED = 60  # seconds; the compare-and-set that follows takes the expiry away


class Roster(NamedTuple):
    replicas: dict[bytes, int]
    """Each replica's name, with the time until which it counts as alive."""
    membership: str | None
    """The grid's members when every head was last flushed."""
    scanned_at: int
    key_id: int | None = None
    """The key that a replica last said it encrypts with."""

    def janitor(self, now: int) -> bytes | None:
        """Return the oldest replica alive. All the janitor's work may be done twice, so this need not be exact."""
        alive = (name for name, until in self.replicas.items() if until > now)
        return next((name for name in alive if not name.startswith(GUEST)), None)

    def keys_in_use(self, now: int) -> set[int]:
        """Return the keys that live replicas encrypt with. Each one's name ends with its key's id."""
        return {int.from_bytes(name[-2:]) for name, until in self.replicas.items() if until > now}

    def lapsed(self, now: int) -> dict[bytes, int]:
        return {name: until for name, until in self.replicas.items() if until <= now}

    def without(self, names: dict[bytes, int]) -> "Roster":
        """Drop these replicas, except any that has renewed its time meanwhile."""
        return self._replace(
            replicas={name: until for name, until in self.replicas.items() if names.get(name) != until}
        )


async def change_roster(tiers: Tiers, change: Callable[[Roster], Roster]) -> Roster:
    """Apply a change that is harmless to repeat."""
    attempt = 0
    while True:
        old = await tiers.grid.get(ROSTER_KEY)
        if old is None:
            await tiers.grid.put_if_absent(ROSTER_KEY, _encode(decode_roster(b"")), _UNTIL_REPLACED)
            continue
        roster = change(decode_roster(old))
        if await tiers.grid.replace_if_same(ROSTER_KEY, old, _encode(roster)):
            return roster
        await tiers.runtime.back_off(attempt)
        attempt += 1


def _encode(roster: Roster) -> bytes:
    return record.wrap(record.Kind.ROSTER, pack(list(roster)), compress=False)


def decode_roster(data: bytes) -> Roster:
    """A roster that is lost or damaged starts empty, which makes the janitor flush every head.

    One of a newer format is an error: to replace it would sign out replicas that are alive.
    """
    try:
        fields = unpack(record.unwrap(record.Kind.ROSTER, data))
    except NewerFormatError:
        raise
    except CorruptError:
        fields = None
    match fields:
        case [dict(replicas), str() | None as membership, scanned_at, int() | None as key_id, *_] if is_number(
            scanned_at
        ) and all(type(name) is bytes and is_number(until) for name, until in replicas.items()):
            return Roster(dict(replicas), membership, scanned_at, key_id)
    return Roster({}, None, 0)
