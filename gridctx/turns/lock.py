"""The lock: a token and an expiry in the head, changed by the same compare-and-set as everything else.

The expiry only decides when another turn may take over. Safety comes from the fence:

    A stalls;  B takes the lock, commits and releases it;  A finds no holder.

The head remembers the newest locked commit, so A sees that it is neither its own nor the one from before.

A callee that is sent the token joins the lock: it commits under that token, and leaves renewal and release to the
caller. If it outlives the caller's turn, the same fence decides whether it may still commit. It goes by the caller's
fence, not by the one that it finds, or its commit could hide another's:

    the grid splits;  B takes the lock there and commits;  the merged head has A's lock;  A's callee commits.

A callee whose caller has let go takes the lock for itself. One that is sent a lease never does: its commit rests on
what was read under that lease, so it is refused.
"""

import asyncio
import os
import platform
from collections.abc import Callable
from contextlib import suppress

from gridctx.chain.caller_headers import Segment
from gridctx.chain.head import LEASE_MARK, Head, HeldLock
from gridctx.errors import GridctxError, UnavailableError
from gridctx.tiers.heads import StoredHead
from gridctx.turns.replica import Replica
from gridctx.values.times import MICROSECONDS

_HOST = platform.node()
_SHARE_OF_REPLIES = 0.9  # of the lease, so that the followers of a dead writer have been told by its end


class Lock:
    def __init__(
        self,
        replica: Replica,
        key: str,
        mark: bytes,
        caller: Segment | None,
        *,
        needs_fresh_trust: bool,
        reply: bytes,
        has_owner: bool,
    ) -> None:
        """`mark` is the hash of the turn's key, if it has one. `reply` is the id of its live reply, if it is one."""
        self._mark, self._reply = mark, reply
        self._is_owned = bool(reply) and has_owner
        self.token = self._mark + replica.runtime.nonce()
        self._caller, self._needs_lease = caller, needs_fresh_trust
        self._is_joined = self._is_lost = False
        self._replica = replica
        self._key = key
        self.fence = b""
        self._renewal: asyncio.TimerHandle | None = None

    async def try_take(self, stored: StoredHead) -> StoredHead | None:
        """Return the head with the lock taken or joined, or None if another turn has it."""

        def take(head: Head) -> Head:
            if not self._replica.is_open:  # it has freed its locks already
                raise UnavailableError("the store is closing")
            # The lock of a reply is not taken over: the reply is ended first.
            if head.lock and not self._is_in(head) and (head.lock.reply or head.is_locked(self._replica.runtime.now())):
                return head
            if head.lock is None and self._replica.tiers.trust.may_lack_reply_locks:  # a reply may yet put it back
                return head
            self._replica.held_locks[self._key, self.token] = self.release
            return self._extend(head)

        caller = self._caller
        if caller and caller.lock.startswith(LEASE_MARK):
            self.token, self.fence, self._is_joined = caller.lock, caller.fence, True
            self._is_lost = not self._is_in(stored.head)  # only the commit fails, so a repeat still finds its first
            return stored
        if (hold := stored.head.lock) and hold.until > self._replica.runtime.now():
            if caller and hold.token == caller.lock and is_unbroken(stored.head, caller.lock, caller.fence):
                self.token, self.fence, self._is_joined = caller.lock, caller.fence, True
                return stored
            if hold.token != self.token:
                return None
        stored = await self._replica.writes.change(self._key, take, stored, needs_fresh_trust=self._needs_lease)
        if not self._is_in(stored.head):
            return None
        self.fence = stored.head.fence
        self._renew_later()
        return stored

    def is_held_under_our_key(self, head: Head) -> bool:
        return bool(self._mark and head.lock and head.lock.token.startswith(self._mark))

    def is_kept(self, head: Head) -> bool:
        """Say whether no other turn has had the lock, in any way that left a trace, since it was taken."""
        is_taken = self._is_lost or not (head.lock is None or self._is_in(head))
        return not is_taken and is_unbroken(head, self.token, self.fence)

    def removed_from(self, head: Head) -> Head:
        self._stop_renewing()
        return head._replace(lock=None) if self._is_in(head) and not self._is_joined else head

    async def release(self) -> None:
        if self.forget(None):
            await self.free(None)

    def forget(self, stored: StoredHead | None) -> bool:
        """Stop looking after the lock, and say whether to `free` it. `stored` may show that a commit has done so."""
        self._stop_renewing()
        was_held = not self._is_joined and self._replica.held_locks.pop((self._key, self.token), None) is not None
        return was_held and (stored is None or self._is_in(stored.head))

    async def free(self, guess: StoredHead | None) -> None:
        """If this fails, the lock runs out."""
        await self._change_quietly(self.removed_from, guess)

    def _stop_renewing(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None

    def _is_in(self, head: Head) -> bool:
        return head.lock is not None and head.lock.token == self.token

    def _extend(self, head: Head) -> Head:
        now = self._replica.runtime.now()
        share = _SHARE_OF_REPLIES if self._reply else 1
        until = now + int(self._replica.settings.lock_lease * share * MICROSECONDS)
        holder = f"{self._replica.settings.service} {_HOST}:{os.getpid()}".lstrip()
        is_stopped = head.lock is not None and head.lock.is_stopped and self._is_in(head)
        hold = HeldLock(self.token, until, holder, self._reply, is_stopped, self._is_owned)
        return head._replace(lock=hold, used_at=max(head.used_at, now))

    def _renew_later(self) -> None:
        self._stop_renewing()
        self._renewal = self._replica.tiers.loop.call_later(self._replica.settings.lock_lease / 3, self._tick)

    def _tick(self) -> None:
        if self._replica.is_open:
            self._renew_later()
            self._replica.tiers.background.spawn(self.renew())

    async def renew(self) -> None:
        def renew(head: Head) -> Head:
            # Also where a grid fault has wiped the lock and nobody has used the gap.
            return self._extend(head) if self._renewal and self.is_kept(head) else head

        await self._change_quietly(renew, None)

    async def _change_quietly(self, change: Callable[[Head], Head], guess: StoredHead | None) -> None:
        replica, key = self._replica, self._key
        with suppress(GridctxError):
            await replica.with_retries(key, lambda: replica.writes.change(key, change, guess, needs_fresh_trust=False))


def is_unbroken(head: Head, token: bytes, fence: bytes) -> bool:
    return head.fence == fence or head.fence.startswith(token)
