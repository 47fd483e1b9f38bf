"""The start of a turn: read the head, take the lock, and check what the caller asked for."""

from typing import NamedTuple

from gridctx.chain.commit import KEY_SIZE, Commit
from gridctx.chain.head import Head
from gridctx.chain.keys import describe
from gridctx.chain.state import State
from gridctx.errors import ConflictError, LockedError
from gridctx.settings import TurnOptions
from gridctx.turns.loader import Seen
from gridctx.turns.lock import Lock
from gridctx.turns.replica import Replica, absent
from gridctx.turns.turn_key import TurnKey

_LONGEST_LOCK_POLL = 0.02


class Opened(NamedTuple):
    seen: Seen | None
    """None for a new context, if nothing had to be read."""
    head: Head
    state: State
    turn_key: TurnKey
    finished: Commit | None
    """The commit that finished an earlier turn under the same key."""


class Opening:
    """`reads` is false for a turn that only appends. `is_new` says that no tier can know the context."""

    def __init__(self, replica: Replica, key: str, owner: str | None, options: TurnOptions, lock: Lock | None) -> None:
        self._replica, self._key, self._owner, self._options, self._lock = replica, key, owner, options, lock
        self._started = replica.time()
        self._is_new = False

    async def run(self, *, reads: bool, is_new: bool) -> Opened:
        self._is_new = is_new
        waits = self._options.lock_wait if self._lock else 0
        opened = await self._replica.patiently(self._key, lambda: self._open(reads), waits)
        head, options = opened.head, self._options
        if opened.finished is None:  # a repeat finds the context as its first attempt left it
            if options.create == "only" and head.version:
                raise ConflictError(f"{describe(self._key)}: it already exists")
            if options.expect and not options.expect.matches(head.generation, head.version, head.tip):
                raise ConflictError(f"{describe(self._key)}: it is at version {head.version}, not as expected")
        return opened

    async def _open(self, reads: bool) -> Opened:
        replica, key, given = self._replica, self._key, self._options.key
        while True:
            seen = await self._enter()
            head = seen.head if seen else Head()
            state = await replica.state(key, seen) if seen and (reads or given) else State.empty(head.generation)
            if given is None:
                turn_key = tuple.__new__(TurnKey, (replica.runtime.random(KEY_SIZE), head.sealed, None, False))
                return tuple.__new__(Opened, (seen, head, state, turn_key, None))
            turn_key = TurnKey.given_as(given, head, state)
            reader = replica.reader(key, seen or Seen(b"", head))
            version = await reader.version_of(turn_key.finishing_id, turn_key.floor)
            if version is None:
                return Opened(seen, head, state, turn_key, None)
            entry = await reader.entry(version)
            # To say "done" is to acknowledge it, and its writer may die before it is flushed.
            if await replica.is_archived(key, head, version, entry.tip):
                return Opened(seen, head, state, turn_key, entry.decode())

    async def _enter(self) -> Seen | None:
        replica, key, lock = self._replica, self._key, self._lock
        if self._is_new and not lock:
            self._admit(Head())
            return None
        polls = 0
        while True:
            is_new, self._is_new = self._is_new, False
            seen = (await replica.loader.claim(key) if is_new else None) or await replica.head(key)
            if not self._admit(seen.head):
                await replica.remover.remove_doomed(key)
            elif lock is None:
                return seen
            elif taken := await lock.try_take(seen):
                if self._admit(taken.head):
                    replica.metrics.lock_taken.observe(replica.time() - self._started)
                    return taken
            elif (waited := replica.time() - self._started) >= self._options.lock_wait:
                replica.metrics.lock_refused.observe(waited)
                raise LockedError(f"{describe(key)} is locked by another turn")
            else:
                await replica.runtime.back_off(polls, _LONGEST_LOCK_POLL)
                polls += 1

    def _admit(self, head: Head) -> bool:
        """Raise unless the caller may have this context. Return False if it must first be removed."""
        is_doomed = head.is_doomed(self._replica.runtime.now())
        if self._options.create is False and (is_doomed or not head.version):
            raise absent(self._key)
        if head.is_foreign_to(self._owner) and not is_doomed:
            raise absent(self._key)
        return not is_doomed
