"""A head: everything about a context that changes, in one small value.

The chain is `spans` (sealed commits, in blocks), then the unsealed commits, which the head lists one by one. After
a grid fault one version can mean two things, so heads are compared by generation and tip, never by version.

Every turn decodes a head and encodes the next. So the unsealed commits are kept in three columns, `ids`, `tips` and
`commits`, which take no Python code for each commit.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gridctx.chain.block import INLINE_LIMIT, BlockRef, slot_names
from gridctx.chain.bounds import LIMIT, is_count
from gridctx.chain.commit import AWAITS_ARCHIVE, ID_SIZE, ROOT, TIP_SIZE, Commit, latest_time, next_tip
from gridctx.chain.reply_endings import ENDINGS, REPLY
from gridctx.values.ops import APPEND, FILES, MESSAGES, NOTES, SERIALS, Op, first_edited, message_growth
from gridctx.values.times import MICROSECONDS

FOREVER = LIMIT - 1
"""The lifetime of a context that is to have none, whatever the default."""
LEASE_MARK = b"lease:"
"""How the token of a lease begins."""
NOBODY = ""
"""In place of an owner's name, for a view of the contexts that have none."""
# In `meta`.
KIND = "kind"
DUE = "due"
HAS_FILES = "files"
FAMILY = "family"
FORGET = "forget"
KEEP_HISTORY = "keep_history"
LENGTH = "length"
SWEEP = "sweep"

Ending = tuple[Literal["expired", "deleted"], int]
Unsealed = bytes | BlockRef | int
"""A commit's record; the block that holds it, if it is large; or its size, if the grid's head has shed it."""

_SWEEP_GRACE = 30 * MICROSECONDS
_MOST_EDITS = 4


class UnsealedCommit(NamedTuple):
    """An unsealed commit."""

    id: bytes
    tip: bytes
    data: Unsealed


class Span(NamedTuple):
    """A block, with the version, tip and number of messages that the context has at its end."""

    ref: BlockRef
    version: int
    tip: bytes
    messages: int


class HeldLock(NamedTuple):
    """The lock."""

    token: bytes
    until: int
    holder: str
    reply: bytes = b""
    """The id of the live reply that has it."""
    is_stopped: bool = False
    """That reply has been asked to stop."""
    is_owned: bool = False
    """That reply was begun for an owner."""


class HistoryEdits(NamedTuple):
    """What has been done to a history. Like the list of blocks, it is the archive's, and the grid only copies it."""

    edition: int = 0
    """Raised by every rewrite."""
    redactions: int = 0
    origin: Span | None = None
    """The snapshot at the oldest readable version. The first span then ends there, and holds only ids."""
    trimmed_at: int = 0
    kept_since: int = 0


class Head(NamedTuple):
    """With no commits, it stands for a context that does not exist. Times are in microseconds."""

    generation: int = 0
    """Raised by every delete."""
    spans: tuple[Span, ...] = ()
    snapshot: Span | None = None
    ids: bytes = b""
    tips: bytes = b""
    commits: tuple[Unsealed, ...] = ()
    owner: str | None = None
    created_at: int = 0
    updated_at: int = 0
    ttl: int | None = None
    messages: int = 0
    size: int = 0
    fence: bytes = b""
    """The token and the tip of the newest locked commit. Not its id, which a rescue can move past another's."""
    meta: dict[str, Any] = {}  # noqa: RUF012  # never changed in place
    past: HistoryEdits = HistoryEdits()
    lock: HeldLock | None = None
    used_at: int = 0
    """Only in the grid."""
    deleting: bool = False
    frozen_until: int = 0
    epoch: int = 0
    claim: bytes = b""
    """It changes with each load into the grid, so that an append from an earlier load fails: see `tiers.heads`."""
    # The rest is the grid's alone.
    is_confirmed: bool = False
    """The archive has been given its claim."""
    unflushed: int = 0
    """How many of the newest commits the archive lacks. It is counted only after a commit of grid durability."""
    store: bytes = b""
    """The name of the store that wrote it."""
    # These spare a reader the whole context, and are in the archive too.
    card: Any = None
    """The version at which its title or labels last changed, and those: see `chat.cards`."""
    edits: tuple[tuple[int, int], ...] = ()
    """Versions and places, both rising. Each stands for the commits since the one before, which have edited no message
    before that place."""
    renumbered_at: int = 0
    """The version that last set the table of message ids."""

    @property
    def links(self) -> list[UnsealedCommit]:
        return [
            UnsealedCommit(_nth(self.ids, index), _nth(self.tips, index), data)
            for index, data in enumerate(self.commits)
        ]

    @property
    def sealed(self) -> int:
        """The newest version that has been moved into a block."""
        return self.spans[-1].version if self.spans else 0

    @property
    def version(self) -> int:
        return self.spans[-1].version + len(self.commits) if self.spans else len(self.commits)

    @property
    def tip(self) -> bytes:
        if self.tips:
            return self.tips[-TIP_SIZE:]
        return self.spans[-1].tip if self.spans else ROOT

    @property
    def expires_at(self) -> int | None:
        return None if self.ttl is None or self.ttl == FOREVER else self.updated_at + self.ttl

    @property
    def message_count(self) -> int:
        """The length of its conversation. That is not `messages` where those are checkpoints, events or branches."""
        length: int = self.meta.get(LENGTH, -1)
        return length if is_count(length) else self.messages

    @property
    def oldest(self) -> int:
        """The oldest version that can be read."""
        return self.past.origin.version if self.past.origin else 0

    @property
    def ended(self) -> Ending | None:
        """How and when the last context under this key ended. A new one has it from the tombstone."""
        match self.meta.get("ended"):
            case ("expired" | "deleted" as cause, time) if is_count(time):
                return cause, time
        return None

    @property
    def lease(self) -> HeldLock | None:
        """The lock, if it is held by a lease and not by a turn."""
        return self.lock if self.lock and self.lock.token.startswith(LEASE_MARK) else None

    @property
    def awaits_owner(self) -> bool:
        """An owner's first reply has the lock, and has yet to create the context. Nothing shows yet whose it is."""
        return not self.version and self.lock is not None and self.lock.is_owned

    @property
    def newest_reply(self) -> tuple[int, int] | None:
        """The version at which the newest live reply ended, and the number of its ending."""
        match self.meta.get(REPLY):
            case (int(version), int(ending)) if 0 < version <= self.version and 0 <= ending < len(ENDINGS):
                return version, ending
        return None

    @property
    def second_sweep(self) -> tuple[int, list[str]] | None:
        """When to look again for blocks that came after a removal, and the names that the grid may have cached."""
        match self.meta.get(SWEEP):
            case (time, (*names,)) if is_count(time) and all(type(name) is str for name in names):
                return time, names
        return None

    @property
    def claim_due(self) -> int | None:
        """In the record of an attachment, when its oldest claim is overdue."""
        due: int = self.meta.get(DUE, -1)
        return due if is_count(due) else None

    @property
    def unsealed_bytes(self) -> int:
        return sum(map(size_of, self.commits))

    @property
    def stored_size(self) -> int:
        """About what it takes in the archive: with its history, and compressed."""
        refs = {span.ref for span in (*self.spans, self.snapshot, self.past.origin) if span}
        unsealed = (data.stored_size if isinstance(data, BlockRef) else size_of(data) for data in self.commits)
        return sum(ref.stored_size for ref in refs) + sum(unsealed) + len(self.ids) + len(self.tips)

    def bytes_after(self, version: int) -> int:
        """Return the size of the unsealed commits after a version."""
        return sum(map(size_of, self.commits[max(version - self.sealed, 0) :]))

    def version_of(self, id: bytes) -> int | None:
        """Return the version of an unsealed commit."""
        at = self.ids.find(id)
        while at > 0 and at % ID_SIZE:
            at = self.ids.find(id, at + 1)
        return None if at < 0 else self.sealed + at // ID_SIZE + 1

    def has_ended(self, now: int) -> bool:
        """Say whether it has expired or is being deleted. Then it takes no commits, and reads as absent."""
        return self.deleting or (self.ttl is not None and self.updated_at + self.ttl <= now)

    def ending(self, now: int) -> Ending:
        """Return what its tombstone is to say."""
        if self.version and self.expires_at is not None and self.expires_at <= now:
            return "expired", self.expires_at
        if not self.version and self.ended:
            return self.ended
        return "deleted", now

    def tombstone(self, now: int) -> "Head":
        meta: dict[str, Any] = {"ended": self.ending(now)}
        if "deleted_by" in self.meta:
            meta["deleted_by"] = self.meta["deleted_by"]
        return Head(self.generation + 1, meta=meta, epoch=self.epoch, claim=self.claim)

    def with_second_sweep(self, time: int, removed: "Head") -> "Head":
        """Ask the janitor to clear up once more after a head whose content has been removed."""
        names = removed.cached_names()
        if earlier := removed.second_sweep:
            names.update(earlier[1])
        return self._replace(meta=self.meta | {SWEEP: (time, tuple(sorted(names)))})

    def without_second_sweep(self) -> "Head":
        return self._replace(meta={name: value for name, value in self.meta.items() if name != SWEEP})

    def is_frozen(self, now: int) -> bool:
        """Say whether commits have to wait, while its history is rewritten."""
        return self.frozen_until > now

    def is_locked(self, now: int) -> bool:
        return self.lock is not None and self.lock.until > now

    def is_vacant(self, now: int) -> bool:
        """Say whether it only stands for an absent context, which no turn has locked and no delete has marked."""
        return not (self.version or self.deleting or self.is_locked(now))

    def is_foreign_to(self, owner: str | None) -> bool:
        """Say whether a view for `owner` must not see it. No `owner` sees everything."""
        return owner is not None and (self.owner or NOBODY) != owner and self.version > 0

    def tip_at(self, version: int) -> bytes | None:
        """Return the tip at a version, if the head shows it without a block being read."""
        index = version - self.spans[-1].version if self.spans else version
        if index > 0:
            return self.tips[(index - 1) * TIP_SIZE : index * TIP_SIZE] or None
        if version == 0:
            return ROOT
        for span in reversed(self.spans):
            if span.version <= version:
                return span.tip if span.version == version else None
        return None

    def extends(self, other: "Head") -> bool:
        """Say whether the other's chain is known to be a prefix of this one."""
        version = other.version
        if version == 0:
            return other.generation <= self.generation  # less, if a tombstone has been purged
        is_same_chain = other.generation == self.generation and other.past.redactions <= self.past.redactions
        return is_same_chain and self.tip_at(version) == other.tip

    def append(self, commit: Commit, body: bytes, data: bytes | BlockRef, owner: str | None) -> "Head":
        """Return the head with one more commit. The first gives the context its owner."""
        head = self if self.commits or self.spans else self._replace(owner=owner or None, created_at=commit.time)
        if head.meta and (sweep := head.second_sweep) and sweep[0] + _SWEEP_GRACE < commit.time:
            head = head.without_second_sweep()
        tip, ttl, fence = next_tip(head.tip, body), head.ttl, head.fence
        if commit.meta:
            if ttl is None:
                ttl = commit.meta.get("default_ttl")
            ttl = commit.meta.get("ttl", ttl)
            if token := commit.meta.get("lock"):
                fence = token + tip
            if DUE in commit.meta:
                head = head._replace(meta=head.meta | {DUE: commit.meta[DUE]})
            if REPLY in commit.meta:
                head = head._replace(meta=head.meta | {REPLY: (head.version + 1, commit.meta[REPLY][0])})
        updated_at = latest_time(head.updated_at, commit)
        if len(commit.ops) != 1 or commit.ops[0].kind != APPEND or commit.ops[0].path != MESSAGES:
            head = head._noting_edits(commit.ops)
        is_unflushed = head.unflushed or not commit.flags & AWAITS_ARCHIVE
        return head._replace(
            ids=head.ids + commit.id,
            tips=head.tips + tip,
            commits=(*head.commits, data),
            created_at=min(head.created_at, updated_at),
            updated_at=updated_at,
            ttl=ttl,
            messages=head.messages + message_growth(commit.ops),
            size=max(head.size + commit.growth, 0),
            fence=fence,
            used_at=max(head.used_at, commit.time),
            unflushed=head.unflushed + 1 if is_unflushed else 0,
        )

    def _noting_edits(self, ops: Sequence[Op]) -> "Head":
        head, version = self, self.version + 1
        if (place := first_edited(ops)) is not None:
            edits = [*(edit for edit in self.edits if edit[1] < place), (version, place)]
            if len(edits) > _MOST_EDITS:
                edits[:2] = [(edits[1][0], edits[0][1])]
            head = head._replace(edits=tuple(edits))
        for op in ops:
            if op.path[0] != NOTES:
                continue
            if op.path == (NOTES, SERIALS):
                head = head._replace(renumbered_at=version)
            elif op.path[1:2] == (FILES,) or (op.path == (NOTES,) and FILES in op.value):
                head = head._replace(meta=head.meta | {HAS_FILES: True})
        return head

    def with_blocks_of(self, archived: "Head") -> "Head":
        """Return the head with the archive's list of blocks, if that is a later one of this same chain.

        A rewrite brings its rule of trimming along, or the next flush would put the old rule back in the archive.
        """
        if (
            (archived.sealed, archived.past.edition) < (self.sealed, self.past.edition)
            or (archived.spans, archived.snapshot, archived.past) == (self.spans, self.snapshot, self.past)
            or (archived.generation, archived.past.redactions) != (self.generation, self.past.redactions)
            or self.tip_at(archived.sealed) != archived.tip_at(archived.sealed)
        ):
            return self
        head = self.sealed_as(archived.spans, archived.snapshot) if archived.spans else self
        if head.past == archived.past:
            return head
        rule = {KEEP_HISTORY: archived.meta[KEEP_HISTORY]} if KEEP_HISTORY in archived.meta else {}
        return head._replace(past=archived.past, meta=head.meta | rule)

    def sealed_as(self, spans: tuple[Span, ...], snapshot: Span | None) -> "Head":
        """Return the head with other blocks, and without the commits that they hold."""
        held = spans[-1].version - self.sealed
        ids, tips, commits = self.ids[held * ID_SIZE :], self.tips[held * TIP_SIZE :], self.commits[held:]
        unflushed = min(self.unflushed, len(commits))
        return self._replace(spans=spans, snapshot=snapshot, ids=ids, tips=tips, commits=commits, unflushed=unflushed)

    def piece_names(self) -> set[str]:
        refs = [span.ref for span in (*self.spans, self.snapshot, self.past.origin) if span]
        refs += [data for data in self.commits if isinstance(data, BlockRef)]
        return {name for ref in refs for name in ref.piece_names()}

    def cached_names(self) -> set[str]:
        """Return every name under which the grid's cache may have some of its content."""
        return {*self.piece_names(), *slot_names(self.version)}


def size_of(data: Unsealed) -> int:
    """A large commit counts as the most that one in the head may take."""
    if isinstance(data, bytes):
        return len(data)
    return data if isinstance(data, int) else INLINE_LIMIT


def _nth(column: bytes, index: int) -> bytes:
    """Ids and tips are of one size."""
    return column[index * ID_SIZE : (index + 1) * ID_SIZE]
