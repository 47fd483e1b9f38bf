"""The start of a turn: read the head, take the lock, and check what the caller asked for."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from gridctx.chain.caller_headers import Segment
from gridctx.chain.commit import KEY_SIZE, Commit, Entry
from gridctx.chain.head import Head, HeldLock
from gridctx.chain.keys import absent, describe, gone
from gridctx.chain.state import State
from gridctx.errors import ConflictError, LockedError
from gridctx.settings import TurnOptions
from gridctx.tiers.heads import StoredHead
from gridctx.tiers.signals import LOCK_POLL, SLOW_LOCK_POLL, Waiter
from gridctx.turns.call_chain import segment_for
from gridctx.turns.lock import Lock
from gridctx.turns.replica import Replica
from gridctx.turns.turn_key import TurnKey, hash_of

_REPEAT_POLL = 0.1


class Opened(NamedTuple):
    stored: StoredHead
    state: State
    turn_key: TurnKey
    finished: Commit | None = None
    """The commit that finished an earlier turn under the same key."""
    result: Any = None
    """The earlier turn's result: from its last commit if it finished, and otherwise from its first."""
    finished_at: Entry | None = None


class Opening:
    """`reads` is false for a turn that only appends. `is_new` says that its id has just been minted."""

    def __init__(self, replica: Replica, key: str, owner: str | None, options: TurnOptions, reply: bytes) -> None:
        self._replica, self._key, self._owner, self._options, self._reply = replica, key, owner, options, reply
        self._segment = segment = options.caller and segment_for(key, options.caller)
        self._key_hash = hash_of(options.key, segment, replica.settings.service) if options.key else b""
        self._needs_lease = options.durability == "archive"
        self.lock: Lock | None = None
        if options.lock:
            caller = None if reply else segment  # a reply outlives its caller, so it cannot share that one's lock
            self.lock = Lock(
                replica,
                key,
                self._key_hash,
                caller,
                needs_fresh_trust=self._needs_lease,
                reply=reply,
                has_owner=owner is not None,
            )
        self.waited = 0.0
        """For the lock."""
        self._started = replica.time()
        self._is_new = False
        self._waiter: Waiter | None = None  # once it has met someone else's lock
        self._waiting: ExitStack | None = None

    async def run(self, *, reads: bool, is_new: bool) -> Opened:
        self._is_new = is_new
        waits = self._options.lock_wait if self.lock else 0
        # A repeat's long wait is a series of looks, so that an outage still ends it within one deadline.
        try:
            while (opened := await self._replica.with_retries(self._key, lambda: self._open(reads), waits)) is None:
                await self._wait_for_lock(_REPEAT_POLL, SLOW_LOCK_POLL)
        finally:
            if self._waiting:
                self._waiting.close()
        head, options = opened.stored.head, self._options
        has_started = bool(self._reply) and self._key_hash in opened.state.keys
        if opened.finished is None and not has_started:  # a repeat finds the context as its first attempt left it
            if options.create == "only" and head.version:
                raise ConflictError(f"{describe(self._key)}: it already exists")
            if options.expect and not options.expect.matches(head.generation, head.version, head.tip):
                raise ConflictError(f"{describe(self._key)}: it is at version {head.version}, not as expected")
        return opened

    async def _open(self, reads: bool) -> Opened | None:
        """Return None while another attempt at this same turn has the lock."""
        replica, key, given = self._replica, self._key, self._options.key
        while True:
            stored, is_locked_out = (guess, False) if not reads and (guess := self._guess()) else await self._enter()
            head = stored.head
            if is_locked_out and given is None:
                return self._refuse_or_wait(head)
            state = await replica.state(key, stored) if reads or given else State.empty(head.generation)
            if given is None:
                return Opened(stored, state, TurnKey(replica.runtime.random(KEY_SIZE), head.sealed))
            turn_key = TurnKey.given_as(given, self._key_hash, head, state)
            reader = replica.reader(key, stored)
            version = await reader.version_of(turn_key.finishing_id, turn_key.floor)
            if version is None:
                if is_locked_out:  # only a repeat of a finished turn, which stores nothing, can do without the lock
                    return self._refuse_or_wait(head)
                before = state.keys.get(turn_key.hash)
                result = None if before is None else (await reader.entry(before + 1)).decode().meta.get("result")
                return Opened(stored, state, turn_key, result=result)
            entry = await reader.entry(version)
            # Report a repeat as finished only once its commit is archived: the first writer may die before its flush.
            if await replica.flusher.is_archived(key, head, version):
                finished = entry.decode()
                return Opened(stored, state, turn_key, finished, finished.meta.get("result"), entry)

    def _guess(self) -> StoredHead | None:
        """An append that expects the tip of a head which we have need not read it: its commit will find out."""
        expect = self._options.expect
        if expect is None or expect.tip is None or self.lock or self._key_hash or self._segment:
            return None
        stored = self._replica.local.guesses.get(self._key)
        if stored is None or not expect.matches((head := stored.head).generation, head.version, head.tip):
            return None
        is_usable = not (head.has_ended(self._replica.runtime.now()) or head.is_foreign_to(self._owner))
        return stored if is_usable and head.version and self._options.create != "only" else None

    async def _enter(self) -> tuple[StoredHead, bool]:
        """Return the head, and whether the lock was wanted and could not be had in `lock_wait`."""
        replica, key, lock = self._replica, self._key, self.lock
        while True:
            if self._waiter:
                self._waiter.prepare()
            is_new, self._is_new = self._is_new, False
            if is_new:
                stored = replica.heads.empty_for_new_id()
            else:
                stored = await replica.head(key, needs_fresh_trust=self._needs_lease, fetches=not self._options.minted)
            if self._segment:
                stored = await self._follow(self._segment, stored)
            if not self._admit(stored.head):
                await replica.remove_ended(key)
            elif lock is None:
                return stored, False
            elif (hold := stored.head.lock) and hold.reply and hold.token != lock.token and self._has_lapsed(hold):
                await replica.recover_reply(key, hold.reply, stored.head)
            elif hold and hold.reply and hold.token != lock.token and self._skips_lock_of_reply():
                if self._reply:  # which cannot do without it
                    return stored, True
                self.lock = None
                return stored, False
            elif taken := await lock.try_take(stored):
                if self._admit(taken.head):
                    replica.metrics.lock_taken.observe(replica.time() - self._started)
                    return taken, False
            elif hold is None and replica.tiers.trust.may_lack_reply_locks:
                await self._wait_for_lock(LOCK_POLL, SLOW_LOCK_POLL)
            elif replica.time() - self._started >= self._options.lock_wait or self._is_our_reply(stored.head):
                self.waited = replica.time() - self._started
                return stored, True
            else:
                await self._wait_for_lock(LOCK_POLL, self._started + self._options.lock_wait - replica.time())
                self.waited = replica.time() - self._started

    def _skips_lock_of_reply(self) -> bool:
        """A turn that inherits its caller's lock cannot skip it, because it relies on what was read under the lock."""
        return self._options.lock == "unless_replying" and not (self._segment and self._segment.lock)

    def _has_lapsed(self, hold: HeldLock) -> bool:
        return hold.until <= self._replica.runtime.now()

    def _is_our_reply(self, head: Head) -> bool:
        """Then the caller joins it, and does not wait."""
        return bool(self._reply and head.lock and head.lock.reply == self._reply)

    async def _wait_for_lock(self, poll: float, longest: float) -> None:
        """The first call only begins to listen, since the lock may have been freed after it was read."""
        if self._waiter is None:
            self._waiting = ExitStack()
            self._waiter = self._waiting.enter_context(self._replica.tiers.signals.waiter(self._key))
        else:
            await self._waiter.wait_for_lock(poll, longest)

    def _refuse_or_wait(self, head: Head) -> Opened | None:
        assert self.lock
        is_repeat = self.lock.is_held_under_our_key(head) and not self._reply
        if is_repeat and self.waited < self._replica.settings.repeat_wait:
            return None
        self._replica.metrics.lock_refused.observe(self.waited)
        holder = "a reply that is under way" if head.lock and head.lock.reply else "another turn"
        raise LockedError(f"{describe(self._key)} is locked by {holder}")

    async def _follow(self, segment: Segment, stored: StoredHead) -> StoredHead:
        """Return a head that has what the caller saved, so that an answer is not written before its question."""
        if not await self._has(segment, stored):
            await self._replica.flusher.flush(self._key)  # the grid may have lost what the archive has
            if not await self._has(segment, stored := await self._replica.head(self._key)):
                raise ConflictError(
                    f"{describe(self._key)} lacks what the caller saved: the grid has lost it for now, "
                    "or the caller uses another store or namespace"
                )
        return stored

    async def _has(self, segment: Segment, stored: StoredHead) -> bool:
        head, (version, generation, tip) = stored.head, segment.tip
        if self._replica.tiers.denies_access(head, self._owner) or (self._owner is not None and not head.version):
            raise absent(self._key)  # or a stranger could tell an absent context from someone else's
        if head.generation > (generation or 0) or head.has_ended(self._replica.runtime.now()):
            raise gone(self._key)  # a call that was under way must not create the context anew
        reader = self._replica.reader(self._key, stored)
        return head.generation == generation and (
            await reader.tip_at(version) == tip or bool(segment.commit and await reader.version_of(segment.commit, 0))
        )

    def _admit(self, head: Head) -> bool:
        """Raise unless the caller may have this context. Return False if it must first be removed."""
        has_ended = head.has_ended(self._replica.runtime.now())
        if self._options.create is False and (has_ended or not head.version):
            raise absent(self._key)
        if not has_ended and self._replica.tiers.denies_access(head, self._owner):
            raise absent(self._key)
        return not has_ended
