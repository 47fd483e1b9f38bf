"""The janitor: flushes what dead writers left, evicts idle heads, deletes what has expired, and trims history.

It runs in every replica and needs no leader, since all that it does may be done twice. The roster only
spares the others the work.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from gridctx.chain.head import Head
from gridctx.chain.keyring import wrong_key
from gridctx.chain.keys import describe
from gridctx.chain.record import NO_KEY
from gridctx.errors import CorruptError, GridctxError, InvalidError
from gridctx.flush.flusher import Flusher
from gridctx.lifecycle.remover import Remover
from gridctx.lifecycle.rewrite import Rewrite
from gridctx.lifecycle.roster import GUEST, Roster, change_roster
from gridctx.runtime.clock import Tasks
from gridctx.tiers.local import Local
from gridctx.tiers.scan import scan_heads
from gridctx.tiers.shared import Tiers, archived_head
from gridctx.values.times import MICROSECONDS

log = logging.getLogger("gridctx")

BEATS_TO_LAPSE = 4
_DUE_AT_ONCE = 256
_TRIMS_AT_ONCE = 8
_SCAN_PAUSE = 0.02


class Janitor:
    def __init__(
        self, tiers: Tiers, local: Local, flusher: Flusher, remover: Remover, rewrite: Callable[[str], Rewrite]
    ) -> None:
        self._tiers, self._local, self._flusher, self._remover = tiers, local, flusher, remover
        self._rewrite = rewrite
        self._key_ids = tiers.settings.encryption_keys.ids if tiers.settings.encryption_keys else [NO_KEY]
        self._name = GUEST * (not tiers.settings.janitor) + tiers.runtime.nonce() + self._key_ids[0].to_bytes(2)
        self._roster = Roster({}, None, 0)
        self._membership: str | None = None
        self._loops = Tasks(tiers.loop)

    def start(self) -> None:
        for chore in (self._beat, self._scan, self._attend_to_due):
            self._loops.spawn(self._repeat(chore))

    async def stop(self) -> None:
        await self._loops.cancel()

    async def sign_in(self) -> None:
        """A replica that could not read what the others write is refused, before it writes what they cannot read."""
        key_ids = self._key_ids

        def renew(roster: Roster) -> Roster:
            if not self._roster.replicas and roster.key_id is not None and roster.key_id not in key_ids:
                raise InvalidError(wrong_key("this store", roster.key_id, key_ids))
            lease = int(self._tiers.settings.janitor_interval * BEATS_TO_LAPSE * MICROSECONDS)
            replicas = roster.replicas | {self._name: self._tiers.runtime.now() + lease}
            # A command that was run without the keys must not shut the replicas out.
            return roster._replace(
                replicas=replicas, key_id=key_ids[0] if self._tiers.settings.janitor else roster.key_id
            )

        self._roster = await change_roster(self._tiers, renew)

    async def sign_out(self) -> None:
        await change_roster(
            self._tiers, lambda roster: roster.without({self._name: roster.replicas.get(self._name, 0)})
        )

    def replicas_alive(self) -> int:
        return len(self._roster.replicas) - len(self._roster.lapsed(self._tiers.runtime.now()))

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        is_failing = False
        while True:
            try:
                await chore()
                is_failing = False
            except Exception as error:
                self._tiers.metrics.upkeep_failures.inc()
                if not is_failing:
                    cause = self._tiers.silence() if isinstance(error, TimeoutError) else error
                    is_expected = isinstance(error, GridctxError | TimeoutError)
                    log.warning("The janitor will try again: %s", cause, exc_info=not is_expected)
                is_failing = True
            await asyncio.sleep(self._tiers.settings.janitor_interval)

    async def _beat(self) -> None:
        self._local.expire()
        with self._tiers.deadline():
            await self.sign_in()

    def _is_on_duty(self) -> bool:
        return self._roster.janitor(self._tiers.runtime.now()) == self._name

    async def _scan(self) -> None:
        tiers, roster, now = self._tiers, self._roster, self._tiers.runtime.now()
        before, self._membership = self._membership, tiers.grid.membership()
        if not self._is_on_duty():
            return
        lapsed = roster.lapsed(now)
        # Only once the members have been the same for a while: data is merged after they have joined.
        flushes_all = bool(lapsed) or roster.membership != before == self._membership
        membership = self._membership if before == self._membership else roster.membership
        if not flushes_all and abs(now - roster.scanned_at) < tiers.settings.idle_after * MICROSECONDS / 2:
            return

        async for heads in scan_heads(tiers):
            sound = {key: head for key, head in heads.items() if not isinstance(head, CorruptError)}
            idle = [key for key, head in sound.items() if self._remover.is_idle(head) or head.deleting]
            await self._each(idle, lambda key: self._remover.evict(key, only_if_idle=True))
            if flushes_all:  # commits are at risk until it ends, so it takes no pauses
                active = {key: head for key, head in sound.items() if key not in idle}
                await self._each(await self._unflushed(active), self._flusher.flush)
            elif self._roster.lapsed(tiers.runtime.now()):
                return  # to begin again, and flush
            else:
                await asyncio.sleep(_SCAN_PAUSE)
        with tiers.deadline():
            self._roster = await change_roster(
                tiers, lambda latest: latest.without(lapsed)._replace(membership=membership, scanned_at=now)
            )

    async def _unflushed(self, heads: dict[str, Head]) -> list[str]:
        """Return the keys whose heads in the archive may differ from these."""
        try:
            rows = await self._tiers.ask_archive(self._tiers.archive.read_heads(list(heads)))
            return [key for key, head in heads.items() if archived_head(rows.get(key)) != head.for_archive()]
        except CorruptError:  # the flush of each will say which
            return list(heads)

    async def _attend_to_due(self) -> None:
        async def attend(key: str) -> None:
            if await self._remover.attend(key):
                to_trim.append(key)

        to_trim: list[str] = []
        done: set[str] = set()
        while self._is_on_duty():
            keys = await self._tiers.ask_archive(self._tiers.archive.due_keys(self._tiers.runtime.now(), _DUE_AT_ONCE))
            await self._each([key for key in keys if key not in done], attend)
            while to_trim:
                batch, to_trim[:] = to_trim[:_TRIMS_AT_ONCE], to_trim[_TRIMS_AT_ONCE:]
                await self._each(batch, lambda key: self._rewrite(key).trim_if_due())
            if len(keys) < _DUE_AT_ONCE or done.issuperset(keys):
                return
            done = set(keys)

    async def _each(self, keys: Iterable[str], work: Callable[[str], Awaitable[object]]) -> None:
        """Work on contexts side by side. A damaged one is reported; any other failure ends the chore."""

        async def one(key: str) -> None:
            try:
                with self._tiers.deadline():
                    await work(key)
            except CorruptError as error:
                self._tiers.metrics.upkeep_failures.inc()
                log.error("The janitor left %s alone: %s", describe(key), error)

        for outcome in await asyncio.gather(*map(one, keys), return_exceptions=True):
            if outcome:
                raise outcome
