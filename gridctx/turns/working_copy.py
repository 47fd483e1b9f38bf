"""A turn's own line of work: the state that it began from, its changes, and the commits that they become.

Between steps, `state` is on the chain of `head`, and the workspace counts its changes from `state`. Except:

    _unsettled   a save may or may not be stored. Every later step first sends that same commit again, so that no
                 change goes out under two ids
    _broken      a save has landed, but what was edited meanwhile conflicts with it or cannot be stored. The workspace
                 is still on its old base, so every later step raises this error

`_stored` is only a guess at the grid's bytes. If it is stale, a commit reads the head again.
"""

import asyncio
import math
import os
from typing import Any, Protocol

from gridctx.chain.caller_headers import Trace
from gridctx.chain.commit import ID_SIZE, KEY_SIZE, Commit, Entry, keyed_id
from gridctx.chain.family import Family
from gridctx.chain.head import FOREVER, Head
from gridctx.chain.keys import absent, gone
from gridctx.chain.kinds import Kind, kind_in_format_1, kind_of, lacks_kind
from gridctx.chain.reply_endings import REPLY
from gridctx.chain.retention import TrimRequest
from gridctx.chain.state import State
from gridctx.chain.tips import show_tip
from gridctx.errors import ConflictError, GridctxError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.messages import SUMMARY_KEY, drop_void_summary
from gridctx.settings import TurnOptions
from gridctx.turns.call_chain import CallChain
from gridctx.turns.commit_loop import CommitLoop, CommitResult
from gridctx.turns.draft import Draft
from gridctx.turns.late_edits import watched
from gridctx.turns.lock import Lock
from gridctx.turns.message_notes import MessageNotes
from gridctx.turns.opening import Opened
from gridctx.turns.replica import Replica
from gridctx.turns.rules import CommitAttempts, CommitRules, StaleError
from gridctx.turns.turn_key import TurnKey
from gridctx.values.copy import Copier
from gridctx.values.merge import merge
from gridctx.values.ops import Document, first_edited
from gridctx.values.times import MICROSECONDS
from gridctx.values.workspace import CapturedParts, Workspace

_OWN_SAVES = 1 << 16
"""After it has diverged, a turn numbers its saves from a random place above this, apart from other attempts'."""
CREATING_SAVE = _OWN_SAVES - 1
"""The number of a save that only creates the context. A repeat skips that save, so it cannot count among the others."""

Prepared = tuple[CommitLoop, CapturedParts | None]


class AttachmentChanges(Protocol):
    async def before_commit(self) -> bool: ...

    async def after_commit(self) -> None: ...

    async def end(self) -> None: ...


class View:
    """A context at one tip, with live copies of its parts."""

    takes_edits = True
    _message_notes: MessageNotes | None = None

    def __init__(self, replica: Replica, key: str, head: Head, state: State) -> None:
        self._replica, self.key, self.head, self.state = replica, key, head, state
        self.workspace = Workspace(state.document, state.plan, state.layouts)

    @property
    def replica(self) -> Replica:
        return self._replica

    @property
    def kind(self) -> Kind | None:
        return kind_in_format_1(self.key, self.state.document) if lacks_kind(self.head) else kind_of(self.head)

    @property
    def message_notes(self) -> MessageNotes:
        if self._message_notes is None or self._message_notes.workspace is not self.workspace:
            self._message_notes = MessageNotes(self.key, self.workspace, self._random)
        return self._message_notes

    def _random(self, size: int) -> bytes:
        return os.urandom(size)

    def ended_part(self, part: str) -> Any:
        ended = self.workspace.ended
        if part not in ended:
            ended[part] = watched(self, self.key, part, self.workspace.get(part))
        return ended[part]


class WorkingCopy(View):
    """Its steps must run one at a time, and to their end. `Turn` sees to that."""

    family: Family | None = None
    """Of the context that this turn forks."""
    forgets_history = False
    """At its next commit."""
    is_quiet = False
    """Its commits leave `updated_at` as it is."""
    attachments: AttachmentChanges | None = None
    """It has them only once it changes its list of attachments."""
    _changes_attachments = False  # in the commit that is being made, which then has to reach the archive
    _stays_open_after_finish = False

    def __init__(
        self,
        replica: Replica,
        key: str,
        owner: str | None,
        options: TurnOptions,
        lock: Lock | None,
        opened: Opened,
        trace: Trace | None,
    ) -> None:
        super().__init__(replica, key, opened.stored.head, opened.state)
        self.owner = owner
        self.finished_before = opened.finished
        self.result = opened.result
        """Frozen. It goes into the first and the last commit of a turn with a key."""
        self._committed_at: Entry | CommitResult | None = opened.finished_at
        self.last_tries = CommitAttempts()
        self._calls = CallChain(key, options.caller, trace)
        self._options, self._lock = options, lock
        self._stored, self.turn_key = opened.stored, opened.turn_key
        self._saves = 0
        self._has_committed = False
        self._dropped: list[Any] = []  # the messages of the last save that an earlier attempt's has stood in for
        self._unsettled: Prepared | None = None  # a save whose outcome is unknown
        self._broken: GridctxError | None = None
        self._time_spent = self._time_waited = 0.0

    @property
    def committed(self) -> str | None:
        """The tip of its newest commit, or of the one that finished an earlier attempt. A trimmed commit has none."""
        at = self._committed_at
        return show_tip(self.head.generation, at.version, at.tip) if at and at.tip else None

    def adopt_kind(self) -> None:
        """Write as the program that keeps the context."""
        self._options = self._options._replace(kind=self.kind)

    def _random(self, size: int) -> bytes:
        return self._replica.runtime.random(size)

    async def _save(self, options: TurnOptions | None = None, *, diverges: bool = False) -> None:
        await self._retry_unknown_save()
        usual, self._options = self._options, options or self._options
        committed_at = self._committed_at
        try:
            await self._commit(self._saves + 1, None, {}, reruns=False)
        except GridctxError:
            if self._unsettled or self._committed_at is not committed_at:
                self._saves += 1  # if not, its changes will go under this same number
            raise
        finally:
            self._options = usual
        self._saves += 1
        if diverges and self.turn_key.given and self._saves < _OWN_SAVES:
            self._saves = _OWN_SAVES + int.from_bytes(self._replica.runtime.random(3)) // 2

    async def _call_out(self) -> dict[str, str]:
        """A repeat's model may ask for another call than the first attempt's did. Its result must find it stored."""
        self._calls.made += 1
        self._dropped = []
        await self._save(diverges=True)
        if self._dropped and not self.finished_before:
            self.workspace.get("messages").extend(Copier().thaw(self._dropped))
            await self._save()
        await self._retry_unknown_save()
        return self._calls.headers(self.key, self.turn_key.hash, self.state, self._lock)

    async def _commit(self, save: int, draft: Draft | None, meta: dict[str, Any], reruns: bool) -> Commit | None:
        """`save` is the number of the save, from 1. It is 0 for the last commit, which finishes the turn."""
        await self._retry_unknown_save()
        if self.attachments:
            self._changes_attachments = await self.attachments.before_commit()
        prepared = self._prepare(save, draft, meta, reruns)
        commit = await self._run_commit(*prepared) if prepared else None
        if self._options.durability == "archive" and not self._is_all_archived(has_committed=bool(prepared)):
            await self._wait_for_archive(has_committed=bool(prepared), reruns=reruns)
        if not prepared:
            self._replica.flusher.note_use(self.key, self._stored)
        if self.attachments:
            await self.attachments.after_commit()
        if self.forgets_history:
            self.forgets_history = False
            if TrimRequest.of(self.head):
                await self._replica.forget_history(self.key)
        return commit

    def _begin_anew(self) -> None:
        """Go on from the commit that has finished the turn, as a turn with no lock, key or caller."""
        if self.finished_before:  # a repeat stores nothing
            return
        options = self._options
        self._options = options._replace(
            create=True,
            expect=None,
            key=None,
            on_error="save",  # its caller has been answered, so no repeat would make these edits again
            ttl=None if self._has_committed else options.ttl,
            on_conflict="merge" if options.on_conflict == "fail" else options.on_conflict,
        )
        self.turn_key = TurnKey(self._replica.runtime.random(KEY_SIZE), self.head.sealed)
        self._calls = CallChain(self.key, None, self._calls.trace)
        self._saves, self._has_committed, self._stays_open_after_finish, self.last_tries = (
            0,
            False,
            False,
            CommitAttempts(),
        )

    def _is_all_archived(self, *, has_committed: bool) -> bool:
        """Say whether the archive is known to have what this turn has read, and its saves of grid durability."""
        flusher, head = self._replica.flusher, self.head
        if any(kept.id.startswith(self.turn_key.hash) for kept in flusher.backlog.kept(self.key)):
            return False
        return has_committed or flusher.is_known_archived(self.key, head, head.version)

    async def _wait_for_archive(self, *, has_committed: bool, reruns: bool) -> None:
        """A turn that changes nothing has still acted on what it read, and that may not have been flushed yet."""
        replica, key, head = self._replica, self.key, self.head

        async def attempt() -> None:
            archived = (await replica.flusher.flush(key)).archived.head
            if has_committed or not head.commits or archived.generation > head.generation:
                return
            reader = replica.passing_reader(key, archived, is_cold=False)
            if await reader.tip_at(head.version) == head.tip:
                return
            if reruns or not await reader.version_of(head.ids[-ID_SIZE:], head.sealed):  # as after a rescue
                cause = "the grid has lost a commit that this turn has read"
                raise Draft([]).conflict(key, cause, [], StaleError if reruns else ConflictError)

        try:
            await replica.with_retries(key, attempt)
        except UnavailableError as error:
            if self._has_committed:
                raise self.turn_key.unknown(error) from error
            raise

    def _prepare(self, save: int, draft: Draft | None, meta: dict[str, Any], reruns: bool) -> Prepared | None:
        """Return None if there is nothing to store."""
        capture = None
        head, options, lock, calls = self.head, self._options, self._lock, self._calls
        if draft is None:
            if self.forgets_history:
                self.message_notes.drop_unreplaced()
            if self.forgets_history and SUMMARY_KEY in self.state.document["state"]:
                drop_void_summary(self.workspace.get("messages"), self.workspace.get("state"))
            # A context that is over the limit already may still shrink.
            ops, capture = self.workspace.changes(max(self._replica.settings.max_context_bytes, head.size))
            has_ids = first_edited(ops) is not None or (self._message_notes and self.message_notes.changes_ids(ops))
            draft = Draft(
                ops, self.state, capture.document, capture.replaced, self.message_notes.ids() if has_ids else None
            )
        tries = CommitAttempts() if save else self.last_tries
        is_first = not self._has_committed
        must_create = is_first and options.create == "only"
        meta = meta.copy()
        if lock:
            meta["lock"] = lock.token
        if draft.replaced:
            meta["replaced"] = [list(path) for path in draft.replaced]
        default_ttl = None if self.is_quiet and head.version else self._replica.settings.ttl
        if default_ttl and (kind := options.kind or self.kind) and not kind.is_conversation:
            default_ttl = None
        if is_first and (ttl := options.ttl) is not None:
            meta["ttl"] = FOREVER if ttl == math.inf else int(ttl * MICROSECONDS)
        elif default_ttl and head.ttl is None:
            meta["default_ttl"] = int(default_ttl * MICROSECONDS)
        present_ttl = FOREVER if head.ttl is None and not default_ttl else head.ttl
        calls.record(meta)
        has_result = self.result is not None and (is_first or not save) and options.key and not self.finished_before
        if has_result:
            meta.setdefault("result", self.result)
        if not (
            draft.ops
            or must_create
            or save == CREATING_SAVE
            or REPLY in meta
            or (self.forgets_history and head.version > head.oldest)
            or (has_result and not save)
            or (calls.made and not head.version)  # or the callee would create it, without its owner
            or (head.version and meta.get("ttl", present_ttl) != present_ttl)
            or (not save and not is_first and (self.turn_key.remembered or calls.is_in_chain))  # to record its end
            or tries.in_doubt
        ):
            return None
        is_strict = reruns or options.expect or (options.on_conflict == "fail" and draft.base)
        rules = CommitRules(
            head.generation,
            self.owner,
            self.turn_key,
            exact_tip=head.tip if is_strict else None,
            ignores_quiet_commits=bool(is_strict) and not (reruns or options.expect),
            reruns=reruns and not options.expect,
            must_create=must_create,
            overwrite=options.on_conflict == "overwrite",
            awaits_archive=options.durability == "archive" or self.forgets_history or self._changes_attachments,
            lock=lock,
            service=options.service,
            releases_lock=not save,
            kind=options.kind,
            family=self.family,
            forgets_history=self.forgets_history,
            is_quiet=self.is_quiet,
        )
        id = keyed_id(self.turn_key.hash, save)
        return CommitLoop(self._replica, self.key, id, draft, meta, rules, tries), capture

    async def _run_commit(self, write: CommitLoop, capture: CapturedParts | None) -> Commit:
        self._unsettled = None
        try:
            landed, self._stored = await write.run(self._stored, spent=self._spent(capture))
        except asyncio.CancelledError:
            self._unsettled = write, capture
            raise
        except (OutcomeUnknownError, UnavailableError) as error:
            # Under a caller's key, an earlier attempt may have stored this save even if we have not.
            if isinstance(error, OutcomeUnknownError) or self.turn_key.given:
                self._unsettled = write, capture
            raise
        return self._adopt(write, capture, landed)

    def _spent(self, capture: CapturedParts | None) -> float:
        """A turn with no workspace is one call, whose opening and commit share a deadline."""
        return 0 if capture else max(self._time_spent - self._time_waited, 0)

    def _adopt(self, write: CommitLoop, capture: CapturedParts | None, landed: CommitResult) -> Commit:
        """Go on from a commit that has landed."""
        self._has_committed, self._committed_at = True, landed
        self._calls.newest_commit = landed.commit.id
        if write.ids is not None:
            self.message_notes.note_saved(write.ids)
        if capture is None or landed.state is None:
            self.head = landed.head
            if self._options.expect:
                self._replica.local.guesses[self.key] = self._stored
        elif landed.as_drafted:
            self.head, self.state = landed.head, landed.state
            self.workspace.mark_saved(capture, landed.state.document)
        elif (
            write.is_last and not self._stays_open_after_finish
        ):  # nothing more will be saved, so the old copies need not follow
            self.head, self.state = landed.head, landed.state
            self.workspace = Workspace(landed.state.document, landed.state.plan, landed.state.layouts)
        else:
            self.workspace.mark_saved(capture, capture.document)
            # If an earlier attempt's commit stands in for ours, dropping ours is no other writer's change.
            if is_dropped := not write.made(landed.commit):
                self._dropped = write.messages_lacking_in(landed.commit)
            self._move(capture, landed.head, landed.state, landed.state.document, wins=is_dropped)
        return landed.commit

    async def _retry_unknown_save(self) -> None:
        """See a save of unknown outcome through first, or its changes would be sent again under another id."""
        if self._unsettled:
            await self._run_commit(*self._unsettled)
        if self._broken:
            raise self._broken

    async def _refresh(self) -> None:
        await self._retry_unknown_save()
        await self._replica.with_retries(self.key, self._pull)
        await self._retry_unknown_save()

    async def _pull(self) -> None:
        replica, key = self._replica, self.key
        needs_fresh_trust = self._options.durability == "archive"
        while (
            stored := await replica.head(key, needs_fresh_trust=needs_fresh_trust)
        ).head.generation < self.head.generation:
            await replica.bring_grid_to(key, self.head.generation)
        head = stored.head
        if head.generation > self.head.generation or head.has_ended(replica.runtime.now()):
            raise gone(key)
        if replica.tiers.denies_access(head, self.owner):
            raise absent(key)
        state = await replica.state(key, stored, self.state)
        if state.tip != self.state.tip:
            ops, capture = self.workspace.changes(math.inf)
            merged = state.document
            if ops:
                draft = Draft(ops, self.state, capture.document, capture.replaced)
                overwrite = self._options.on_conflict == "overwrite"
                draft = await draft.merged_onto(key, state, replica.reader(key, stored), overwrite=overwrite)
                merged = draft.document
            self._move(capture, head, state, merged)
        self._stored = stored

    def _move(self, then: CapturedParts, head: Head, state: State, merged: Document, *, wins: bool = False) -> None:
        """Make `state` the base, and the parts `merged`, plus whatever was edited since they were captured."""
        try:
            now = self.workspace.capture()
        except InvalidError as error:
            self._broken = error
            return
        document, conflicts = merge(then.document, now.document, merged)
        if conflicts and not wins and self._options.on_conflict != "overwrite":
            self._broken = Draft([], self.state._replace(document=then.document), now.document).clash(
                self.key, conflicts
            )
            return
        self.head, self.state = head, state
        self.workspace.rebase(now, state.document, document)
