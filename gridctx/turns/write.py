"""One commit, from its first try to its acknowledgement.

A refused compare-and-set proves nothing, because the grid may have run it twice. So every try first looks
for the commit's id, in everything after the blocks of the head that the first try saw.

Once a try has succeeded or has had an unknown outcome, the commit is *in doubt*: it may surface whatever we
do next. From then on the only error is `OutcomeUnknownError`, unless the context is deleted: then nothing can
surface, and to repeat the call would bring deleted content back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gridctx.chain.commit import Commit
from gridctx.chain.head import Head
from gridctx.chain.keys import absent, gone
from gridctx.chain.state import State
from gridctx.errors import ConflictError, GridctxError, UnavailableError
from gridctx.flush.flusher import BacklogError
from gridctx.flush.reconcile import Kept
from gridctx.tiers.blocks import is_cacheable
from gridctx.tiers.loader import Seen
from gridctx.tiers.writer import Round, Sending
from gridctx.turns.draft import Draft
from gridctx.turns.encoder import Encoder, StoreFirstError
from gridctx.turns.replica import Replica
from gridctx.turns.terms import StaleError, Terms, Tries
from gridctx.values.codec import same
from gridctx.values.diff import diff
from gridctx.values.ops import EMPTY, Document, Op, appended_messages


class _DeletedError(GridctxError):
    """The archive has a tombstone, so no try can ever surface."""


class _StaleGridError(Exception):
    """The head is from before a delete that the turn has seen."""


class Landed(NamedTuple):
    commit: Commit
    version: int
    tip: bytes
    head: Head
    state: State | None
    """At `head`. None for a draft with no base."""
    body: bytes
    stored_size: int
    as_drafted: bool
    """It went straight onto its base, and is the head's newest commit."""


class Write:
    def __init__(
        self,
        replica: Replica,
        key: str,
        id: bytes,
        draft: Draft,
        meta: dict[str, Any],
        terms: Terms,
        tries: Tries,
    ) -> None:
        self._replica, self._key, self._id = replica, key, id
        self._draft, self._terms, self._tries = draft, terms, tries
        self._has_block = False
        self._guess: Seen | None = None
        self._is_secret: Callable[[], bool] | None = None
        self._was_refused = False
        self._spent_alone = 0.0
        self._is_tried = False
        if terms.turn_key.given or tries.drafts:  # otherwise no other draft can have had this id
            meta = meta | {"draft": replica.runtime.random(6)}
        tries.drafts.append(meta.get("draft", b""))
        self._encoder = Encoder(replica, key, id, meta, terms)

    async def try_alone(self, seen: Seen, spent: float) -> tuple[Landed, Seen] | None:
        """Make the first try as nearly every commit can: straight onto the head that its turn saw, with no round.

        It raises only if cancelled. Unless it returns an outcome, `land` has to follow.
        """
        replica, key, terms, draft, head = self._replica, self._key, self._terms, self._draft, seen.head
        if not (self._is_first_on(head) and replica.writer.is_idle(key)):
            return None
        try:
            terms.check(key, head, draft, replica.runtime.now())
            commit, body, size, head = self._encoder.add(head, draft.ops, draft.base.document if draft.base else EMPTY)
        except (GridctxError, StoreFirstError):
            return None  # an error counts only if it rests on a head just read
        self._tries.floor = terms.turn_key.floor if terms.turn_key.given else head.sealed
        if terms.lock and terms.releases_lock:
            head = terms.lock.removed_from(head)

        self._is_tried, started = True, replica.time()
        try:
            with replica.tiers.deadline(-spent):
                written = await replica.writer.replace_alone(key, seen, head)
        except BaseException as error:
            if not isinstance(error, UnavailableError):
                self._doubt()
            if not isinstance(error, Exception):
                raise
            written = None
        else:
            self._was_refused = written is None
        if written is None:
            self._tries.clear_up_to = seen.head.version, seen.head.tip
            self._spent_alone = replica.time() - started
            return None

        tip, state = head.tip, None
        if draft.base:
            state = draft.base.advance((commit,), tip, draft.document)
            replica.local.put(key, state, head)
        landed = tuple.__new__(Landed, (commit, head.version, tip, head, state, body, size, True))
        self._keep(landed)
        self._count(landed)
        return landed, written

    async def land(self, guess: Seen | None, *, is_secret: Callable[[], bool], spent: float) -> tuple[Landed, Seen]:
        """Return once the commit is as durable as was asked. After an error, it may be called again.

        While `is_secret()`, no tier can know the context, which spares the first try a read of the archive.
        `spent` is how much of the deadline has gone.
        """
        if not self._is_tried:
            self._guess, self._is_secret = guess, is_secret if guess is None else None
        sending = Sending(self._doubt, is_unconfirmed=self._was_refused)
        spent += self._spent_alone
        self._was_refused, self._spent_alone = False, 0
        try:
            try:
                return await self._replica.patiently(self._key, lambda: self._land(sending), -spent)
            finally:
                if sending.is_unconfirmed:  # only now: a look that failed may succeed at the next attempt
                    self._doubt()
        except GridctxError as error:
            if isinstance(error, _DeletedError):
                if self._has_block:  # the delete may have come before the block
                    self._replica.remover.sweep_later(self._key)
                raise gone(self._key) from None
            if self._tries.in_doubt and not isinstance(error, StaleError):
                raise self._terms.turn_key.unknown(error) from error
            raise

    @property
    def is_last(self) -> bool:
        return self._id == self._terms.turn_key.finishing_id

    def made(self, commit: Commit) -> bool:
        """Say whether a commit that was found under the key is this call's own."""
        return commit.id == self._id and self._tries.draft_of(commit) is not None

    def messages_lacking_in(self, commit: Commit) -> list[Any]:
        """Return the draft's new messages that are not among those of a commit which stands in for it."""
        stored = appended_messages(commit.ops)
        return [ours for ours in appended_messages(self._draft.ops) if not any(same(ours, other) for other in stored)]

    async def _land(self, sending: Sending) -> tuple[Landed, Seen]:
        replica, key, terms, tries = self._replica, self._key, self._terms, self._tries
        asked_archive = False
        pieces: dict[str, bytes] = {}
        while True:
            guess = await self._first_guess()
            try:
                landed, seen = await replica.writer.submit(key, self._edit, guess, sending)
            except StoreFirstError as large:
                self._has_block = True
                await replica.blocks.write(key, [large.block])
                self._encoder.note_stored(large.block)
                pieces = large.block.pieces if is_cacheable(large.block.pieces) else {}
                continue
            except _StaleGridError:
                await replica.bring_grid_to(key, terms.generation)
                continue
            except BacklogError as backlog:
                await replica.flusher.relieve(key, backlog)
                continue
            except ConflictError:
                if not tries.in_doubt or asked_archive:
                    raise
                # A try lands and is archived;  the grid rolls back;  someone else commits in its place.
                await replica.flusher.flush(key)
                asked_archive = True
                continue

            is_own = self.made(landed.commit)
            # An earlier draft that is in doubt could still reach the archive first, with another result.
            is_ambiguous = tries.in_doubt and len(tries.drafts) > 1
            if is_own and not terms.awaits_archive and not is_ambiguous:
                self._keep(landed)
            else:  # another call's commit is that call's to keep, and that call may die
                tries.in_doubt |= is_own
                asked_archive = True
                if not await replica.is_archived(key, landed.head, landed.version, landed.tip):
                    continue
            if is_own:
                replica.blocks.cache(key, pieces)
                self._count(landed)
            return landed, seen

    def _is_first_on(self, head: Head) -> bool:
        """Say whether the draft goes onto this head as it is, and no earlier try or attempt has to be looked for."""
        terms, base = self._terms, self._draft.base
        if terms.turn_key.given and (terms.turn_key.floor < head.sealed or head.version_of(self._id)):
            return False
        return (
            self._tries.floor is None
            and not terms.awaits_archive
            and head.generation == terms.generation
            and not head.is_foreign_to(terms.owner)
            and (base is None or base.tip == head.tip)
        )

    def _keep(self, landed: Landed) -> None:
        fields = landed.body, self._terms.generation, landed.head.owner, self._tries.floor
        self._replica.flusher.keep(self._key, tuple.__new__(Kept, fields), landed.head)

    def _count(self, landed: Landed) -> None:
        metrics = self._replica.metrics
        metrics.commits.inc()
        metrics.commit_size.observe(landed.stored_size)
        metrics.context_size.observe(landed.head.size)

    async def _first_guess(self) -> Seen | None:
        """Return a head to try without reading one, for the first try only."""
        guess, is_secret = self._guess, self._is_secret
        self._guess = self._is_secret = None
        if is_secret and is_secret():
            claimed = await self._replica.loader.claim(self._key)
            return claimed if is_secret() else None  # the placeholder has to be there before anyone knows the id
        return guess

    def _doubt(self) -> None:
        self._tries.in_doubt = True
        self._replica.flusher.mark(self._key)

    async def _edit(self, round_: Round) -> Landed:
        head, terms, draft = round_.head, self._terms, self._draft
        if head.generation > terms.generation:
            raise _DeletedError
        if head.generation < terms.generation:
            raise _StaleGridError
        if self._replica.tiers.turns_away(head, terms.owner):
            raise absent(self._key)
        landed = await self._find(round_)
        if landed is None:
            terms.check(self._key, head, draft, self._replica.runtime.now())
            is_on_base = draft.base is None or draft.base.tip == head.tip
            ops, document = await self._ops(round_)
            commit, body, size, head = self._encoder.add(head, ops, document)
            round_.add(commit, head)
            landed = Landed(commit, head.version, head.tip, head, None, body, size, is_on_base)
        if terms.lock and terms.releases_lock:
            round_.head = terms.lock.removed_from(round_.head)
        return landed._replace(state=await round_.state(draft.base)) if draft.base else landed

    async def _find(self, round_: Round) -> Landed | None:
        turn_key, tries, head = self._terms.turn_key, self._tries, round_.head
        reader, version = round_.reader(), None
        is_first = tries.floor is None
        if tries.floor is None:
            tries.floor = turn_key.floor if turn_key.given else head.sealed
        if turn_key.given or not is_first:
            clear, tip = tries.clear_up_to
            after = max(tries.floor, clear if head.tip_at(clear) == tip else 0)
            version = await reader.version_of(self._id, after)
            if version is None and self._id != turn_key.finishing_id:
                version = await reader.version_of(turn_key.finishing_id, after)
        if version is None:
            tries.clear_up_to = round_.written.version, round_.written.tip
            return None
        entry = await reader.entry(version)
        if self._draft.base:
            await round_.state(self._draft.base)  # now, while the edit can still fail
        return Landed(entry.decode(), version, entry.tip, head, None, entry.body, len(entry.body), as_drafted=False)

    async def _ops(self, round_: Round) -> tuple[list[Op], Document]:
        """Return the operations as they apply to the round's head, and the document that they apply to."""
        draft = self._draft
        if draft.base is None:
            return draft.ops, EMPTY
        state = await round_.state(draft.base)
        if state.tip == draft.base.tip or draft.fits_as_it_is(state):
            return draft.ops, state.document
        merged = await draft.merged_onto(self._key, state, round_.reader(), overwrite=self._terms.overwrite)
        return diff(state.document, merged), state.document
