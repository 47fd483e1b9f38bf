"""Finding a reply, and telling from the context's head whether it has ended."""

import asyncio
from typing import NamedTuple

from gridctx.chain.commit import KEY_SIZE, keyed_id
from gridctx.chain.head import Head, HeldLock
from gridctx.chain.keys import absent, describe
from gridctx.chain.reply_endings import ENDINGS, Ending, ReplyEnding
from gridctx.errors import CorruptError, NotFoundError
from gridctx.messages import conversation_of
from gridctx.replies.logs import Logs, log_name
from gridctx.replies.recovery import recover
from gridctx.replies.text import joined
from gridctx.tiers.heads import StoredHead
from gridctx.turns.replica import Replica
from gridctx.values.times import MICROSECONDS

_POLL = 0.1


class End(NamedTuple):
    ending: Ending
    version: int
    """Of its last commit."""


async def head_with_its_lock(replica: Replica, key: str, owner: str | None) -> StoredHead:
    """Read a head. After a grid fault, give a reply under way time to put back its lock, which only the grid had."""
    while True:
        stored = await replica.head(key, needs_fresh_trust=replica.is_durable)
        if replica.tiers.denies_access(stored.head, owner):
            raise absent(key)
        if stored.head.lock or not replica.tiers.trust.may_lack_reply_locks:
            return stored
        await asyncio.sleep(_POLL)


class ReplyFinder:
    """Of one reply, on behalf of one owner or of none."""

    def __init__(self, replica: Replica, key: str, owner: str | None, reply: bytes, head: Head) -> None:
        self.reply, self.head = reply, head
        self.end: End | None = None
        self._replica, self._key, self._owner = replica, key, owner
        self._floor = 0  # the last commit is after this version
        self._epoch = replica.tiers.trust.record.epoch
        self._lapses_at: int | None = None

    @classmethod
    async def find(cls, replica: Replica, key: str, owner: str | None, reply: bytes | None) -> "ReplyFinder":
        """Return a finder for the named reply or of the newest, or raise `NotFoundError`."""

        async def attempt() -> ReplyFinder:
            stored = await head_with_its_lock(replica, key, owner)
            head = stored.head
            if head.has_ended(replica.runtime.now()) or head.awaits_owner or (owner and not head.version):
                raise absent(key)
            found = reply or await _newest(replica, key, stored)
            if found:
                finder = cls(replica, key, owner, found, head)
                await finder._judge(stored)
                if finder.end or finder.hold or await finder._is_listed():
                    return finder
            if not head.version:
                raise absent(key)
            raise NotFoundError(f"{describe(key)} has no {'such reply' if reply else 'reply'}")

        return await replica.with_retries(key, attempt)

    @property
    def hold(self) -> HeldLock | None:
        return self.head.lock if self.head.lock and self.head.lock.reply == self.reply else None

    @property
    def log_name(self) -> str:
        return log_name(self.head.generation, self.head.past.redactions, self.reply)

    @property
    def seconds_to_lapse(self) -> float:
        """Unless its writer renews the lock."""
        return 0 if self._lapses_at is None else max(self._lapses_at - self._replica.runtime.now(), 0) / MICROSECONDS

    async def look(self) -> End | None:
        """Return the reply's end once that is durable. Raise `NotFoundError` if the context has been deleted."""

        async def attempt() -> None:
            await self._judge(await self._read(needs_fresh_trust=False))

        await self._replica.with_retries(self._key, attempt)
        return self.end

    async def stored_text(self) -> str:
        """Call it once the reply has ended."""
        replica, key = self._replica, self._key

        async def attempt() -> str:
            assert self.end
            reader = replica.reader(key, await self._read(needs_fresh_trust=True))
            meta = (await reader.entry(self.end.version)).decode().meta
            if (ended := ReplyEnding.read(meta)) is None:
                raise self._trimmed()
            document = (await reader.state(replica.local.get(key), version=self.end.version)).document
            return joined(ended.pieces, conversation_of(document["messages"], document["state"]).messages)

        return await replica.with_retries(key, attempt)

    async def _read(self, *, needs_fresh_trust: bool) -> StoredHead:
        """Only with the lease is the head sure to have a last commit that is known to be durable."""
        replica = self._replica
        stored = await replica.head(self._key, needs_fresh_trust=needs_fresh_trust, fetches=False)
        head = stored.head
        if head.generation != self.head.generation or head.has_ended(replica.runtime.now()):
            raise NotFoundError(f"{describe(self._key)} expired or was deleted during a reply")
        if replica.tiers.denies_access(head, self._owner):
            raise absent(self._key)
        return stored

    async def _judge(self, stored: StoredHead) -> None:
        replica, now = self._replica, self._replica.runtime.now()
        self.head = head = stored.head
        if self.end:
            return
        hold, epoch = self.hold, replica.tiers.trust.record.epoch
        if hold and hold.until > now:
            self._lapses_at, self._epoch, self._floor = hold.until, epoch, self._floor or _before_last(head)
            return
        if not hold and (end := await self._find_end(stored)):
            self.end = end if await replica.flusher.is_archived(self._key, head, end.version) else None
            return
        if not hold and (self._lapses_at is None or epoch != self._epoch):  # its writer may yet put the lock back
            self._lapses_at, self._epoch = now + int(replica.settings.lock_lease * MICROSECONDS), epoch
        if hold or not self.seconds_to_lapse:
            await recover(replica, self._key, self.reply, head)
            self._floor = 0  # the lock may have been a retry's, which had yet to find that the reply had ended
            stored = await self._read(needs_fresh_trust=True)
            self.head, self.end = stored.head, await self._find_end(stored)
            if self.end is None:
                raise CorruptError("a reply whose writer has died cannot be stored")

    async def _find_end(self, stored: StoredHead) -> End | None:
        head, id = stored.head, keyed_id(self.reply, 0)
        reader = self._replica.reader(self._key, stored)
        if not (newest := head.newest_reply):
            return None
        if (await reader.entry(newest[0])).id == id:
            return End(ENDINGS[newest[1]], newest[0])
        if newest[0] <= self._floor or (version := await reader.version_of(id, self._floor)) is None:
            return None
        if (ended := ReplyEnding.read((await reader.entry(version)).decode().meta)) is None:
            raise self._trimmed()
        return End(ended.ending, version)

    async def _is_listed(self) -> bool:
        writer = self._replica.replies.get((self._key, self.reply))
        if writer and writer.generation == self.head.generation:
            return True
        return any(log.name == self.log_name for log in await Logs(self._replica.tiers, self._key).directory())

    def _trimmed(self) -> NotFoundError:
        return NotFoundError(f"the history of {describe(self._key)} no longer has that reply")


def _before_last(head: Head) -> int:
    """A reply that has the lock may just have been ended by someone else."""
    return head.newest_reply[0] - 1 if head.newest_reply else head.version


async def _newest(replica: Replica, key: str, stored: StoredHead) -> bytes | None:
    head = stored.head
    if head.lock and head.lock.reply:
        return head.lock.reply
    version = head.newest_reply[0] if head.newest_reply else 0
    logs = await Logs(replica.tiers, key).directory()
    if later := [log for log in logs if log.is_of(head) and log.version >= version]:
        return later[-1].reply
    return (await replica.reader(key, stored).entry(version)).id[:KEY_SIZE] if version else None
