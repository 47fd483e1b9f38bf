"""A head: everything about a context that changes, in one small value.

The chain is `spans` (sealed commits, in blocks), then `links` (the newest commits, in the head itself). After
a grid fault one version can mean two things, so heads are compared by generation and tip, never by version.

Every turn decodes a head and encodes the next. So links are kept in three columns, which take no Python code
for each link, and tuples are made without their classes' code.
"""

from functools import lru_cache
from operator import countOf
from typing import Any, Literal, NamedTuple

from gridctx.chain import record
from gridctx.chain.block import INLINE_LIMIT, BlockRef, read_ref
from gridctx.chain.bounds import LIMIT, is_count, is_number
from gridctx.chain.commit import ID_SIZE, ROOT, TIP_SIZE, Commit, next_tip
from gridctx.errors import CorruptError
from gridctx.values.codec import MAX_DEPTH, NewerFormatError, is_deeper, pack_tuples, unpack_tuples
from gridctx.values.ops import message_growth

FOREVER = LIMIT - 1
"""The lifetime of a context that is to have none, whatever the default."""
KEEP_HISTORY = "keep_history"
"""In `meta`."""
Ending = tuple[Literal["expired", "deleted"], int]

_only_bytes = frozenset({bytes}).issuperset


class Link(NamedTuple):
    """An unsealed commit: its record, or the block that holds it if it is large."""

    id: bytes
    tip: bytes
    data: bytes | BlockRef


class Span(NamedTuple):
    """A block, with the version, tip and number of messages that the context has at its end."""

    ref: BlockRef
    version: int
    tip: bytes
    messages: int


class Hold(NamedTuple):
    """The lock."""

    token: bytes
    until: int
    holder: str


class Past(NamedTuple):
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
    commits: tuple[bytes | BlockRef, ...] = ()
    owner: str | None = None
    created_at: int = 0
    updated_at: int = 0
    ttl: int | None = None
    messages: int = 0
    size: int = 0
    fence: bytes = b""
    """The token and the tip of the newest locked commit. Not its id, which a rescue can move past another's."""
    meta: dict[str, Any] = {}  # noqa: RUF012  # never changed in place
    past: Past = Past()
    # The rest is the grid's alone.
    lock: Hold | None = None
    used_at: int = 0
    deleting: bool = False
    frozen_until: int = 0

    @property
    def links(self) -> list[Link]:
        return [Link(_nth(self.ids, index), _nth(self.tips, index), data) for index, data in enumerate(self.commits)]

    @property
    def sealed(self) -> int:
        return self.spans[-1].version if self.spans else 0

    @property
    def version(self) -> int:
        return self.spans[-1].version + len(self.commits) if self.spans else len(self.commits)

    @property
    def tip(self) -> bytes:
        return self.tips[-TIP_SIZE:] if self.tips else self.spans[-1].tip if self.spans else ROOT

    @property
    def expires_at(self) -> int | None:
        return None if self.ttl is None or self.ttl == FOREVER else self.updated_at + self.ttl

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
    def unsealed_bytes(self) -> int:
        """A large commit counts as the most that one in the head may take."""
        large = countOf(map(type, self.commits), BlockRef)
        return sum(map(len, self.commits)) + large * (INLINE_LIMIT - len(BlockRef._fields))

    def version_of(self, id: bytes) -> int | None:
        """Return the version of an unsealed commit."""
        at = self.ids.find(id)
        while at > 0 and at % ID_SIZE:
            at = self.ids.find(id, at + 1)
        return None if at < 0 else self.sealed + at // ID_SIZE + 1

    def is_doomed(self, now: int) -> bool:
        """Say whether it has expired or is being deleted. Then it takes no commits, and reads as absent."""
        return self.deleting or (self.ttl is not None and self.updated_at + self.ttl <= now)

    def ending(self, now: int) -> Ending:
        """Return what its tombstone is to say."""
        if self.version and self.expires_at is not None and self.expires_at <= now:
            return "expired", self.expires_at
        return (not self.version and self.ended) or ("deleted", now)

    def tombstone(self, now: int) -> "Head":
        marked = {"deleted_by": self.meta["deleted_by"]} if "deleted_by" in self.meta else {}
        return Head(self.generation + 1, meta={"ended": self.ending(now)} | marked)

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
        return owner is not None and self.owner != owner and self.version > 0

    def tip_at(self, version: int) -> bytes | None:
        """Return the tip at a version, if the head shows it without a block being read."""
        index = version - self.sealed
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
        if other.version == 0:
            return other.generation <= self.generation  # less, if a tombstone has been purged
        is_same_chain = other.generation == self.generation and other.past.redactions <= self.past.redactions
        return is_same_chain and self.tip_at(other.version) == other.tip

    def append(self, commit: Commit, body: bytes, data: bytes | BlockRef, owner: str | None) -> "Head":
        """Return the head with one more commit. The first gives the context its owner."""
        generation, spans, snapshot, ids, tips, commits, has_owner, created, updated, ttl, messages, size = self[:12]
        fence, meta, past, lock, used_at, deleting, frozen = self[12:]
        time, tip = commit.time, next_tip(self.tip, body)
        if commits or spans:
            owner = has_owner
        else:
            created = time
        if commit.meta:
            ttl = commit.meta.get("ttl", commit.meta.get("default_ttl") if ttl is None else ttl)
            fence = token + tip if (token := commit.meta.get("lock")) else fence
        messages += message_growth(commit.ops)
        size, updated, used_at = max(size + commit.growth, 0), max(updated, time), max(used_at, time)
        chain = generation, spans, snapshot, ids + commit.id, tips + tip, (*commits, data)
        return tuple.__new__(
            Head,
            (*chain, owner, created, updated, ttl, messages, size, fence, meta, past, lock, used_at, deleting, frozen),
        )

    def with_blocks_of(self, archived: "Head") -> "Head":
        """Return the head with the archive's list of blocks, if that is a later one of this same chain.

        A rewrite brings its rule of trimming along, or the next flush would put the old rule back in the archive.
        """
        if (
            (archived.sealed, archived.past.edition) <= (self.sealed, self.past.edition)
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
        """Return the head with other blocks, and without the links that they hold."""
        held = spans[-1].version - self.sealed
        ids, tips = self.ids[held * ID_SIZE :], self.tips[held * TIP_SIZE :]
        return self._replace(spans=spans, snapshot=snapshot, ids=ids, tips=tips, commits=self.commits[held:])

    def for_archive(self) -> "Head":
        return tuple.__new__(Head, (*self[:-4], None, 0, False, 0))

    def with_use(self, lock: Hold | None, used_at: int) -> "Head":
        return tuple.__new__(Head, (*self[:-4], lock, used_at, self.deleting, self.frozen_until))

    def piece_names(self) -> set[str]:
        refs = [span.ref for span in (*self.spans, self.snapshot, self.past.origin) if span]
        refs += [data for data in self.commits if isinstance(data, BlockRef)]
        return {name for ref in refs for name in ref.piece_names()}

    def encode(self, nonce: bytes = b"") -> bytes:
        """A fresh nonce keeps a grid value from ever repeating, which compare-and-set relies on."""
        return record.wrap(record.Kind.HEAD, pack_tuples((nonce, *self)), compress=False)

    def encode_for_archive(self) -> bytes:
        """Compressed as a whole, its commits take little more room than they would in a block."""
        return record.wrap(record.Kind.HEAD, pack_tuples((b"", *self.for_archive())))

    @classmethod
    def decode(cls, data: bytes) -> "Head":
        """Return a head whose every field is of the right shape, or raise `CorruptError`."""
        body = record.unwrap(record.Kind.HEAD, data)
        try:
            return _read_head(unpack_tuples(body))
        except (TypeError, ValueError):
            raise CorruptError("a stored head is malformed") from None


def _read_head(fields: Any) -> Head:
    if type(fields) is not tuple:
        raise ValueError
    if len(fields) > 1 + len(Head._fields):  # to rewrite it would drop them
        raise NewerFormatError("head", f"{len(fields)} fields")
    _, generation, spans, snapshot, ids, tips, commits, owner, created, updated, ttl, messages, size = fields[:13]
    fence, meta, past, lock, used_at, deleting, frozen = fields[13:]
    if not (
        type(generation) is type(created) is type(updated) is type(messages) is type(size) is type(used_at) is int
        and generation >= 0
        and abs(created) | abs(updated) | abs(used_at) | abs(messages) | abs(size) | generation < LIMIT
        and type(spans) is type(commits) is tuple
        and type(ids) is type(tips) is type(fence) is bytes
        and len(ids) == ID_SIZE * len(commits)
        and len(tips) == TIP_SIZE * len(commits)
        and (owner is None or type(owner) is str)
        and (ttl is None or is_count(ttl))
        and type(meta) is dict
        and not (meta and is_deeper(meta, MAX_DEPTH))
        and type(deleting) is bool
        and type(frozen) is int
    ):
        raise ValueError
    if spans:
        spans = _read_spans(spans)
    if snapshot is not None:
        (snapshot,) = _read_spans((snapshot,))
        if not spans or snapshot.version > spans[-1].version:
            raise ValueError
    past = _read_past(past)
    if past.origin and not (snapshot and past.origin[1:] == spans[0][1:] and snapshot.version >= past.origin.version):
        raise ValueError
    if lock is not None:
        lock = Hold(*lock)
        if type(lock.token) is not bytes or not is_number(lock.until) or type(lock.holder) is not str:
            raise ValueError
    if not _only_bytes(map(type, commits)):
        commits = tuple([data if type(data) is bytes else read_ref(data) for data in commits])
    chain = generation, spans, snapshot, ids, tips, commits
    return tuple.__new__(Head, (*chain, *fields[7:15], past, lock, used_at, deleting, frozen))


@lru_cache(256)
def _read_past(fields: Any) -> Past:
    edition, redactions, origin, trimmed_at, kept_since = fields
    if not (is_count(edition) and is_count(redactions) and is_number(trimmed_at) and is_number(kept_since)):
        raise ValueError
    return Past(edition, redactions, None if origin is None else _read_spans((origin,))[0], trimmed_at, kept_since)


@lru_cache(256)  # they stay the same from turn to turn
def _read_spans(rows: Any) -> tuple[Span, ...]:
    spans = []
    before = 0
    for ref, version, tip, messages in rows:
        if not (
            type(version) is type(messages) is int
            and before < version < LIMIT
            and -LIMIT < messages < LIMIT
            and type(tip) is bytes
            and len(tip) == TIP_SIZE
        ):
            raise ValueError
        spans.append(tuple.__new__(Span, (read_ref(ref), version, tip, messages)))
        before = version
    return tuple(spans)


def _nth(column: bytes, index: int) -> bytes:
    """Ids and tips are of one size."""
    return column[index * ID_SIZE : (index + 1) * ID_SIZE]
