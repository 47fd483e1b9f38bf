"""Under what conditions a commit may be made, and what its tries so far have shown."""

from dataclasses import dataclass, field

from gridctx.chain.commit import ROOT, Commit
from gridctx.chain.family import Family
from gridctx.chain.head import Head
from gridctx.chain.keys import describe, gone
from gridctx.chain.kinds import Kind
from gridctx.errors import ConflictError, LockedError, UnavailableError
from gridctx.turns.draft import Draft
from gridctx.turns.lock import Lock
from gridctx.turns.turn_key import TurnKey


class StaleError(ConflictError):
    """Someone has committed since `update` read the context, so its function has to run again."""


@dataclass(slots=True)
class CommitRules:
    generation: int
    owner: str | None
    turn_key: TurnKey
    exact_tip: bytes | None
    """The tip that the head must have."""
    ignores_quiet_commits: bool
    """Commits that only describe or annotate do not count against `exact_tip`."""
    reruns: bool
    """The caller answers `StaleError` with a new draft under the same id."""
    must_create: bool
    overwrite: bool
    awaits_archive: bool
    lock: Lock | None
    releases_lock: bool
    service: str
    kind: Kind | None
    family: Family | None
    forgets_history: bool
    is_quiet: bool

    def check(self, key: str, head: Head, draft: Draft, now: int, *, is_as_good_as_exact: bool) -> None:
        """Raise unless the draft may go onto this head."""
        if head.has_ended(now):
            raise gone(key)
        if head.is_frozen(now):
            raise UnavailableError("its history is being rewritten")
        if self.must_create and head.version:
            raise draft.conflict(key, "it already exists", [])
        if self.family and Family.joined_by(head) not in (None, self.family):
            raise draft.conflict(key, "it is a fork of another context", [])
        if self.lock and not self.lock.is_kept(head):
            raise draft.conflict(key, "the lock ran out, and another turn took it", [])
        live_reply = head.lock.reply if head.lock and head.is_locked(now) else None
        is_beside_reply = live_reply and live_reply != self.turn_key.hash and not self.lock
        if is_beside_reply and not self.kind and draft.moves_the_end():
            raise LockedError(f"{describe(key)}: the reply under way answers its last message; stop that reply first")
        if self.exact_tip is not None and self.exact_tip != head.tip and not is_as_good_as_exact:
            kind = StaleError if self.reruns else ConflictError
            raise draft.conflict(key, "another writer has committed since this turn began", [], kind)


@dataclass(slots=True)
class CommitAttempts:
    """What is known about one commit id. `update` carries it from one run of its function to the next."""

    floor: int | None = None
    drafts: list[bytes] = field(default_factory=list)  # the mark of each
    in_doubt: bool = False
    highest_version: int = 0
    """That any try has given the commit."""
    may_be_rescued: bool = False
    """Some try was of grid durability, and so can come back on any chain."""
    absent_up_to: tuple[int, bytes] = (0, ROOT)
    """The version and tip of a chain that is known not to have it. That spares a retry reading new blocks."""

    def draft_of(self, commit: Commit) -> int | None:
        """Return which of our drafts a commit under our key is, or None if it is another call's."""
        mark = commit.meta.get("draft", b"")
        return self.drafts.index(mark) if mark in self.drafts else None
