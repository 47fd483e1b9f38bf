"""A replica's way to the grid, and its own judgement of whether the grid works.

Every request has a short deadline. If requests go on failing for as long again, the replica gives the grid up, and
probes it until it takes writes again. Each time it waits longer before that, so a grid that is nearly full is not
tried all the time.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import TypeVar

from gridctx.backends.interfaces import BLOCK_TTL, STORE_KEY, Grid
from gridctx.chain.format_1_roster import ROSTER_KEY, UPGRADED, Roster, decode_roster
from gridctx.chain.store_record import GridRecord, hash_address
from gridctx.errors import GridctxError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.runtime.clock import Runtime
from gridctx.runtime.tasks import Tasks

T = TypeVar("T")

log = logging.getLogger("gridctx")

REQUEST_TIMEOUT = 1.0
"""The seconds that a request may take."""
_LONGEST_BACKOFF = 30
_TEN_YEARS = 10 * 365 * 86400


class ForeignGridError(InvalidError):
    """The grid is, or may be, another archive's."""


class GridTier:
    """`on_change` is called when what the replica has to report of its grid has changed."""

    def __init__(self, server: Grid, runtime: Runtime, tasks: Tasks) -> None:
        self.server = server
        self.address = server.address
        self.address_hash = hash_address(server.address)
        self.on_change: Callable[[], None] = lambda: None
        self.is_reachable = False
        """It answers, and is this store's."""
        self.problem: str | None = None
        """Why it is not."""
        self.record: GridRecord | None = None
        self.old_roster: Roster | None = None
        """Set while the grid may hold heads of format 1."""
        self._runtime, self._tasks = runtime, tasks
        self._time = asyncio.get_running_loop().time
        self._opening: asyncio.Task[None] | None = None
        self._is_upgraded = False
        self._membership: str | None = None
        self._incarnation: bytes | None = None
        self._failing_since = self._failed_at = self._backoff_until = -float("inf")
        self._backoff = REQUEST_TIMEOUT
        self._watched: tuple[GridRecord, float] | None = None  # a record, and since when it has stayed the same

    @property
    def incarnation(self) -> bytes | None:
        """What names the grid since it last lost data, or may have. None if the replica cannot use it."""
        return self._incarnation if self.is_reachable and self.server.membership() == self._membership else None

    @property
    def has_just_failed(self) -> bool:
        """Then it soon works again or is given up, so what has failed with it is worth another try."""
        return self._time() < self._failed_at + REQUEST_TIMEOUT

    @property
    def is_backing_off(self) -> bool:
        return self._time() < self._backoff_until

    @property
    def ahead_of_archive_message(self) -> str:
        """The problem of a grid that is ahead of its archive."""
        return (
            f"The grid at {self.address} has seen a later state of the archive. If that has been restored, run "
            "`gridctx reset-grid`. If it is a copy, give it a grid of its own, such as by ?store=NAME in the address."
        )

    async def open(self) -> None:
        """Wait for the connection, which goes on being made if that takes long."""
        if self._opening is None or (self._opening.done() and (self._opening.cancelled() or self._opening.exception())):
            self._opening = self._tasks.spawn(self.server.open())
        if not self._opening.done():
            await asyncio.wait([self._opening], timeout=2 * REQUEST_TIMEOUT)
        if not self._opening.done():
            raise UnavailableError(f"the grid at {self.address} did not answer")
        if self._opening.cancelled():
            raise UnavailableError("the store is closed")
        self._opening.result()

    async def ask(self, call: Awaitable[T], failure: type[GridctxError] = UnavailableError) -> T:
        """Wait for a call to the server that a turn depends on, and count its failure against the grid."""
        asked_at = self._time()
        try:
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    return await call
            except TimeoutError:
                raise failure(f"the grid at {self.address} did not answer") from None
        except (UnavailableError, OutcomeUnknownError) as error:
            self._note_failure(asked_at, error)
            raise

    async def get_blocks(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        """Whatever the cache cannot give in time, the archive has."""
        if self.is_reachable:
            with suppress(GridctxError, TimeoutError):
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    return await self.server.get_blocks(key, names)
        return {}

    async def put_blocks(self, key: str, pieces: Mapping[str, bytes], ttl: int = BLOCK_TTL) -> None:
        if self.is_reachable:
            with suppress(GridctxError, TimeoutError):
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    await self.server.put_blocks(key, pieces, ttl)

    async def remove_blocks(self, key: str, names: Sequence[str]) -> None:
        """In a grid that cannot be reached, they expire."""
        if self.is_reachable and names:
            await self.ask(self.server.remove_blocks(key, names), OutcomeUnknownError)

    async def read_record(self, store: bytes | None) -> GridRecord | None:
        """Connect, and read whose the grid is. Raise if it is another store's."""
        await self.open()
        return self._check_owner(GridRecord.decode(await self.ask(self.server.get(STORE_KEY))), store)

    async def look(self, store: bytes | None) -> None:
        """Make the grid reachable, without writing to it."""
        await self.read_record(store)
        await self._read_roster()
        self.is_reachable = True

    async def reset_if_abandoned(self, id: bytes, store: bytes, revision: int, *, after: float) -> None:
        """Start the grid anew if it still has this id, once nobody has written its record for `after` seconds.

        A restored archive and a copy of one look the same, but the replicas of the original go on writing it.
        """
        found = await self.read_record(store)
        if found is None or found.id != id:
            return
        if self._watched is None or self._watched[0] != found:
            self._watched = found, self._time()
        if self._time() < self._watched[1] + after:
            raise ForeignGridError(self.ahead_of_archive_message)
        await self.start_anew(store, revision)

    async def probe(self, store: bytes, revision: int, *, writes: bool) -> None:
        """Learn the grid's incarnation, and make the grid this store's if it is nobody's. Raise unless it works.

        `revision` is one that the store record has had. It is left in the grid if `writes`.
        """
        await self.open()
        membership, before = self.server.membership(), self.record
        found = await self.read_record(store)
        if not self._is_upgraded and await self._read_roster() is None:
            await self.write(ROSTER_KEY, lambda data: data or UPGRADED)
        has_gone_back = found and before and found.id == before.id and found.revision < before.revision
        if found is None:
            ours = GridRecord(store, self._runtime.nonce(), revision).encode()
            await self._write_record(lambda data: data if data and GridRecord.decode(data) else ours)
        elif has_gone_back:
            await self.start_anew(store, revision)
        elif writes or not self.is_reachable:
            await self._write_record(lambda data: _at_least(data, found, revision))
        else:
            self.record = found
        assert self.record
        self._check_owner(self.record, store)
        self._membership = membership
        self._report(sha256(self.record.id + membership.encode()).digest()[:8], None)

    async def start_anew(self, store: bytes, revision: int) -> None:
        """Give the grid a new id, and so a new incarnation, under which none of its heads is trusted."""
        record = GridRecord(store, self._runtime.nonce(), revision)
        await self.write(STORE_KEY, lambda _: record.encode())
        self.record, self._membership = record, None
        self.on_change()

    async def write(self, key: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """Change one of the store's own records, and return it. To lose it does no harm, so it needs no backup."""
        server = self.server
        while True:
            old = await self.ask(server.get(key))
            new = change(old)
            if old is None:
                is_written = await self.ask(server.put_if_absent(key, new, _TEN_YEARS), OutcomeUnknownError) is None
            else:
                is_written = await self.ask(server.replace_expiring(key, old, new, _TEN_YEARS, {}), OutcomeUnknownError)
            if is_written:
                return new

    def give_up(self, problem: str | None) -> None:
        if self.is_reachable:
            now = self._time()
            has_lasted = now > self._backoff_until + _LONGEST_BACKOFF * REQUEST_TIMEOUT
            self._backoff = (
                REQUEST_TIMEOUT if has_lasted else min(2 * self._backoff, _LONGEST_BACKOFF * REQUEST_TIMEOUT)
            )
            self._backoff_until = now + self._backoff
        self._report(None, problem)

    def _report(self, incarnation: bytes | None, problem: str | None) -> None:
        if problem and not self.problem:
            log.warning("Working on the archive alone, until the grid can be used: %s", problem)
        elif self.problem and incarnation:
            log.warning("The grid at %s works again", self.address)
        has_changed = incarnation != self._incarnation
        self._incarnation, self.is_reachable, self.problem = incarnation, incarnation is not None, problem
        if has_changed:
            self.on_change()

    def _note_failure(self, asked_at: float, error: GridctxError) -> None:
        """One failure proves little: a blocked event loop makes every request under way overdue."""
        now = self._time()
        if asked_at > self._failed_at + REQUEST_TIMEOUT:
            self._failing_since = now
        self._failed_at = now
        if asked_at >= self._failing_since and now >= self._failing_since + 0.9 * REQUEST_TIMEOUT:
            self.give_up(str(error))

    async def _write_record(self, change: Callable[[bytes | None], bytes]) -> None:
        self.record = GridRecord.decode(await self.write(STORE_KEY, change))

    async def _read_roster(self) -> bytes | None:
        data = await self.ask(self.server.get(ROSTER_KEY))
        self._is_upgraded = data == UPGRADED
        self.old_roster = None if data is None or self._is_upgraded else decode_roster(data)
        return data

    def _check_owner(self, found: GridRecord | None, store: bytes | None) -> GridRecord | None:
        if found and found.store != store:
            raise ForeignGridError(
                f"The grid at {self.address} belongs to another archive's store. Give each store a grid of its own, "
                "such as by ?store=NAME in its address. If that other archive is gone, run `gridctx reset-grid`."
            )
        return found


def _at_least(data: bytes | None, found: GridRecord, revision: int) -> bytes:
    present = GridRecord.decode(data) or found
    if present[:2] != found[:2]:  # another replica has given it a new id meanwhile
        return present.encode()
    return present._replace(revision=max(present.revision, revision)).encode()
