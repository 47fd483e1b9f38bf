"""Reading a store and leaving no trace in it.

A `Store` loads what it reads into the grid, and signs the roster, which is a write. So the commands that only look go
beneath it, to a replica that has its tiers open and is never started.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import reduce
from typing import TypeVar

from prometheus_client import CollectorRegistry

from gridctx.backends.encrypted import EncryptedArchive, EncryptedGrid
from gridctx.backends.interfaces import Archive, Grid, Tier
from gridctx.chain.commit import Commit
from gridctx.chain.head import Head
from gridctx.chain.keyring import wrong_key
from gridctx.chain.keys import describe, inner_namespace
from gridctx.chain.placeholders import is_placeholder
from gridctx.chain.record import NO_KEY, unwrap_encrypted
from gridctx.chain.tips import parse_place
from gridctx.cli.errors import CommandError
from gridctx.cli.output import note
from gridctx.cli.stores import require_store, unopened_tiers
from gridctx.errors import CorruptError, NotFoundError
from gridctx.lifecycle.roster import ROSTER_KEY, Roster, decode_roster
from gridctx.runtime.clock import Runtime
from gridctx.runtime.metrics import metrics_for
from gridctx.settings import Settings, read_settings
from gridctx.tiers.blocks import MissingBlockError
from gridctx.tiers.reader import Reader
from gridctx.tiers.shared import Tiers, archived_head
from gridctx.turns.replica import Replica

T = TypeVar("T")

_SAMPLE = 20


@asynccontextmanager
async def onlooker() -> AsyncIterator[Replica]:
    await require_store()
    settings = read_settings({})
    grid, archive = beneath = unopened_tiers()
    if keys := settings.encryption_keys:
        grid, archive = EncryptedGrid(grid, keys), EncryptedArchive(archive, keys)
    replica = Replica(Tiers(grid, archive, settings, metrics_for(CollectorRegistry()), Runtime()))
    async with AsyncExitStack() as stack:
        for tier in grid, archive:
            stack.push_async_callback(tier.close)
            await _open(replica, tier)
        stack.push_async_callback(replica.tiers.background.cancel)
        await replica.patiently(None, lambda: _require_keys(*beneath, settings))
        yield replica


async def read_roster(grid: Grid) -> Roster:
    return decode_roster(await grid.get(ROSTER_KEY) or b"")


def key_ids(settings: Settings) -> list[int]:
    return settings.encryption_keys.ids if settings.encryption_keys else [NO_KEY]


def key_fault(roster: Roster, settings: Settings) -> str | None:
    """Say why what the replicas write cannot be read with these settings."""
    if roster.key_id is None or roster.key_id in key_ids(settings):
        return None
    return wrong_key("this store", roster.key_id, key_ids(settings))


def joined(names: Sequence[str]) -> str:
    """Return the namespace that names lead to, as keys have it."""
    return reduce(inner_namespace, names, "")


async def read(replica: Replica, key: str, question: Callable[[Reader], Awaitable[T]]) -> T:
    """Put a question to a context's chain; and again to a newer head, if blocks are merged meanwhile."""

    async def attempt() -> T:
        data = await replica.tiers.grid.get(key)
        active = Head.decode(data) if data and not is_placeholder(data) else Head()
        archived = archived_head(await replica.tiers.read_rows.one(key))
        is_active = bool(data) and active.extends(archived)  # if they differ, the archive's chain stands
        head = active.with_blocks_of(archived) if is_active else archived
        if not head.version or head.is_doomed(replica.runtime.now()):
            raise NotFoundError(f"{describe(key)} does not exist; `gridctx inspect` says what became of it")
        return await question(replica.passing_reader(key, head, is_cold=not is_active))

    async def until_settled() -> T:
        missed = None
        while True:
            try:
                return await attempt()
            except MissingBlockError as error:
                if error.piece == missed:
                    raise
                missed = error.piece

    try:
        return await replica.patiently(None, until_settled)  # given the key, it would flush for a missing block
    except CorruptError as error:
        raise CorruptError(f"{describe(key)}: {error}") from None


async def locate(reader: Reader, given: int | str) -> int:
    """Return the version that a version or a tip stands for."""
    place, head = parse_place(given, "a version"), reader.head
    tip = await reader.tip_at(place.version)
    if tip is None or not place.matches(head.generation, place.version, tip):
        what = "that tip" if place.tip else f"version {place.version}"
        raise NotFoundError(f"the context does not have {what}; it has the versions {head.oldest} to {head.version}")
    return place.version


async def newest_first(reader: Reader) -> AsyncIterator[tuple[int, Commit]]:
    """Yield commits with their versions, fetching each block only when it is reached."""
    head = reader.head
    until = head.version
    for after in reversed([0] * (not head.oldest) + [span.version for span in head.spans]):
        for entry in reversed(await reader.entries(after, until)):
            yield entry.version, entry.decode()
        until = after


async def _require_keys(grid: Grid, archive: Archive, settings: Settings) -> None:
    """A grid that is new, or is not the store's, has no roster to go by."""
    roster, known = await read_roster(grid), key_ids(settings)
    if fault := key_fault(roster, settings):
        raise CommandError(fault)
    if roster.key_id is not None:
        return
    if await grid.get(ROSTER_KEY) is None:  # commands sign it too, but name no key
        note(f"No replica has used the grid at {grid.address}. If any is running, check GRIDCTX_GRID.")
    with suppress(CorruptError):  # a malformed row is for the command to report
        rows = await archive.read_heads(await archive.list_keys("", _SAMPLE))
        used = {unwrap_encrypted(row.data)[0] for row in rows.values()}
        if used and used.isdisjoint(known):
            raise CommandError(wrong_key("this store", max(used), known))


async def _open(replica: Replica, tier: Tier) -> None:
    try:
        with replica.tiers.deadline():
            await tier.open()
    except TimeoutError:
        raise CommandError(f"{tier.address} did not answer in {replica.settings.timeout:g} s") from None
