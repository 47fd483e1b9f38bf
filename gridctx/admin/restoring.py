"""Creating a context with its whole chain at once.

Only the archive may name new blocks, so the chain goes there and not through the grid. A reservation stands in the
grid meanwhile, and everyone else waits for it. Otherwise:

    A finds no context;  B creates it in the grid, and is acknowledged;  A writes its chain to the archive.

If A stalls for longer than its reservation lasts, that can still happen, and B's commit is rescued onto A's chain.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

from gridctx.admin.building import Chain
from gridctx.backends.interfaces import Row
from gridctx.chain.head import Head
from gridctx.chain.keys import absent, describe
from gridctx.chain.placeholders import is_placeholder, is_reservation, reservation
from gridctx.errors import ConflictError, GridctxError, LockedError, OutcomeUnknownError, UnavailableError
from gridctx.turns.replica import Replica
from gridctx.values.codec import same

Restored = Literal["created", "present", "deleted", "expired"]


class Reservation:
    """The sole right to create one context. It lasts one `timeout`, so take it under a deadline."""

    def __init__(self, replica: Replica, key: str) -> None:
        self._replica, self._tiers, self._key = replica, replica.tiers, key
        self._data = reservation(replica.runtime.nonce())
        self._may_stand = False
        self.has_written = False
        """Or may have, or may yet. After an error the reservation is then left to run out."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._may_stand and not self.has_written:
            self._replica.saves.spawn(self._release_quietly())

    async def take(self, may_replace: Callable[[Head, int], bool] = Head.is_vacant) -> Head | None:
        """Return None once it stands; or else the head in its way."""
        tiers = self._tiers
        while True:
            self._may_stand = True
            found = await tiers.grid.put_if_absent(self._key, self._data, tiers.settings.timeout)
            if found in (None, self._data):
                return None
            self._may_stand = False
            if is_reservation(found):
                await self._replica.loader.wait_out(self._key, found)
            elif is_placeholder(found) or may_replace(head := Head.decode(found), tiers.runtime.now()):
                await tiers.grid.remove_if_same(self._key, found)
            else:
                return head

    async def fill(self, chain: Chain, row: Row | None) -> bool:
        """Store a chain, if the archive still has `row`: a tombstone, or nothing."""
        tiers, blocks, key = self._tiers, self._replica.blocks, self._key
        generation, revision = (row.generation, row.revision + 1) if row else (0, 1)
        head, made = chain.placed(generation, revision, tiers.settings.seal_bytes)
        await blocks.write(key, made)
        had_written, self.has_written = self.has_written, True
        is_stored = await tiers.write_head(key, head, row) is not None
        self.has_written = had_written or is_stored
        if made and not is_stored:
            await blocks.sweep(key, await tiers.read_rows.one(key))
        return is_stored

    async def release(self, leaving: Head | None = None) -> None:
        if self._may_stand and leaving:
            await self._tiers.grid.replace_if_same(self._key, self._data, leaving.encode(self._tiers.runtime.nonce()))
        elif self._may_stand:
            await self._tiers.grid.remove_if_same(self._key, self._data)
        self._may_stand = False

    async def _release_quietly(self) -> None:
        with suppress(GridctxError, TimeoutError), self._tiers.deadline():
            await self.release()


async def restore(
    replica: Replica, key: str, viewer: str | None, chain: Chain, *, revive: bool, dry_run: bool
) -> Restored:
    """`viewer` is the owner of the view that asks, if it has one."""
    if chain.facts.is_doomed(replica.runtime.now()):
        return "expired"

    async def attempt() -> Restored:
        while True:
            head, row = await replica.loader.peek(key)
            is_doomed = head.is_doomed(replica.runtime.now())
            if head.version and not is_doomed:
                await _check_same(replica, key, viewer, head, row is not None, chain)
                return "created" if reserved.has_written else "present"
            if (head.generation or is_doomed) and not revive:
                return "deleted"
            if dry_run:
                return "created"
            if is_doomed:
                await reserved.release()
                await replica.remover.remove_doomed(key)
            elif (in_the_way := await reserved.take()) is None:
                if await reserved.fill(chain, row):
                    return "created"
            elif not in_the_way.version and not in_the_way.deleting:
                raise LockedError(f"{describe(key)} is locked by a turn that is about to create it")

    async def attempt_and_release() -> Restored:
        outcome = await attempt()
        await reserved.release()
        return outcome

    with Reservation(replica, key) as reserved:
        try:
            return await replica.patiently(key, attempt_and_release)
        except UnavailableError as error:
            if reserved.has_written:
                raise OutcomeUnknownError(f"it may or may not have been restored; repeat the call ({error})") from error
            raise


async def _check_same(replica: Replica, key: str, viewer: str | None, head: Head, is_cold: bool, chain: Chain) -> None:
    """Raise unless the context has this content now, or had it at the version that the chain ends with."""
    if replica.tiers.turns_away(head, viewer):
        raise absent(key)
    if head.owner != chain.facts.owner:
        raise ConflictError(f"{describe(key)} already exists, with another owner")
    reader = replica.passing_reader(key, head, is_cold=is_cold)
    for version in dict.fromkeys([max(min(chain.facts.version, head.version), head.oldest), head.version]):
        if same((await reader.state(version=version)).document, chain.document):
            return
    raise ConflictError(f"{describe(key)} already exists, with other content")
