"""A reply's turn, and its last commit, which has its text and its ending."""

from collections.abc import Iterable
from functools import partial

from gridctx.chain.commit import Commit
from gridctx.chain.keys import gone
from gridctx.chain.reply_endings import REPLY, Ending, ReplyEnding
from gridctx.chat.ids import ids_in, likely_serial
from gridctx.errors import InvalidError, TooLargeError
from gridctx.messages import Conversation, conversation_of
from gridctx.replies.logs import Log
from gridctx.replies.text import as_pieces, find_text, message_with, text_of
from gridctx.settings import default_options
from gridctx.turns.commit_loop import CommitLoop, CommitResult
from gridctx.turns.draft import Draft
from gridctx.turns.lock import Lock
from gridctx.turns.replica import Replica
from gridctx.turns.turn import Turn
from gridctx.turns.turn_key import key_for
from gridctx.turns.working_copy import CREATING_SAVE
from gridctx.values.codec import same
from gridctx.values.copy import Copier
from gridctx.values.ops import APPEND, MESSAGES, Document, Op, appended_messages
from gridctx.values.workspace import CapturedParts


class ReplyTurn(Turn):
    """It always has a key, so each of its saves first looks whether someone else has ended the reply."""

    last_commit: Commit | None = None
    """Once it is durable. It may be someone else's."""
    is_edited_in_a_thread = False
    """Then it can be saved only between two chunks."""
    _first_document: Document | None = None

    @property
    def lock(self) -> Lock:
        assert self._lock
        return self._lock

    @property
    def conversation_length(self) -> int:
        """As it is stored."""
        return len(conversation_of(self.state.document["messages"], self.state.document["state"]).messages)

    async def finish_early(self) -> None:
        raise InvalidError("a reply's turn is finished when its `generate` returns")

    async def settle_in(self) -> None:
        """Take `expect` for a condition of the start alone. Create a context that has to show whose it is, or what."""
        self._options = self._options._replace(expect=None)
        if self.head.version:  # even with create="only", if an earlier attempt has created it
            self._options = self._options._replace(create=True)
        elif self.owner is not None or self._options.kind:
            await self._shielded(partial(self._commit, CREATING_SAVE, None, {}, reruns=False))
        self._first_document = self.state.document

    async def conclude(self, log: Log, ending: Ending, text: str) -> None:
        """Make the last commit. After an error the turn is still open, and this may be repeated."""
        self.takes_edits = False
        self._options = self._options._replace(durability="archive")
        await self._shielded(partial(self._conclude, log, ending, text))

    async def end(self) -> None:
        """Store nothing more, and free the lock."""

        async def nothing() -> None:
            return

        await self._shielded(nothing, ends=True)

    async def _conclude(self, log: Log, ending: Ending, text: str) -> None:
        await self._retry_unknown_save()
        if self.last_commit:
            return
        await self._refresh()  # a framework may have stored the text in a turn of its own
        foreign = await self._replica.with_retries(self.key, partial(self._foreign_texts, log))
        if ending != "finished" and not text:  # an answer that was to be regenerated
            self.message_notes.undo_unreplaced()
        live = self.workspace.get("messages")
        conversation = conversation_of(live, self.workspace.get("state"))
        messages = conversation.messages
        new = {place: text_of(messages[place]) for place in self._new_places(log, conversation)}
        pieces, rest = find_text(text, new, foreign)
        added = []
        if log.message is None and not pieces:
            pieces = [place for place, said in new.items() if said and said not in foreign]
        elif rest and log.message is not None and self._may_append():
            added = [message_with(rest, log.message, log.text_path)]
            pieces += as_pieces(rest, len(messages))
        elif rest and log.message is not None:
            pieces.append(rest)

        # Other writers' messages may yet come in before those that are unsaved, so these are counted from the end.
        first_unsaved = len(messages) - max(len(live) - len(self.workspace.base["messages"]), 0)
        length = len(messages) + len(added)
        pieces = [piece - length if isinstance(piece, int) and piece >= first_unsaved else piece for piece in pieces]
        draft = None
        if self.workspace.changes(self._replica.settings.max_context_bytes)[0] or self.forgets_history:
            live += Copier().thaw(added)
        else:  # then nothing can conflict with it
            draft = Draft([Op(APPEND, MESSAGES, added)] if added else [])
        await self._commit(0, draft, {REPLY: ReplyEnding(ending, pieces).encode()}, reruns=False)

    def _new_places(self, log: Log, conversation: Conversation) -> Iterable[int]:
        """Return those of the messages that are new or changed. An adapter's conversation only grows."""
        if not self._may_append():
            return range(log.first_place, len(conversation.messages))
        first = self._first_document or self.state.document
        before = dict(zip(ids_in(first), first["messages"], strict=True))
        now = zip(self.message_notes.ids(), self.workspace.capture().document["messages"], strict=True)
        is_new = [
            id is None or likely_serial(id) >= log.first_serial or not same(before.get(id, message), message)
            for id, message in now
        ]
        return [place for place, index in enumerate(conversation.indexes) if is_new[index]]

    async def _foreign_texts(self, log: Log) -> list[str]:
        """Where an adapter keeps the messages, the reply's own come from other turns too."""
        if not self._may_append():
            return []
        reader = self._replica.reader(self.key, await self._replica.head(self.key))
        entries = await reader.entries(min(log.version, reader.head.version))
        others = [entry.decode() for entry in entries if not entry.id.startswith(log.reply)]
        return [text_of(message) for commit in others for message in appended_messages(commit.ops)]

    def _spent(self, capture: CapturedParts | None) -> float:
        """Each try of the last commit has a whole deadline, however long the reply's saves have taken."""
        return 0

    def _may_append(self) -> bool:
        kind = self.kind
        return kind is None or self._options.kind is not None or all(path[0] != "messages" for path in kind.guarded)

    def _adopt(self, write: CommitLoop, capture: CapturedParts | None, landed: CommitResult) -> Commit:
        if landed.commit.id == self.turn_key.finishing_id:
            self.last_commit = landed.commit
            if write.made(landed.commit) and (ended := ReplyEnding.read(landed.commit.meta)):
                self._replica.metrics.replies[ended.ending].inc()
        return super()._adopt(write, capture, landed)


async def store_text(replica: Replica, key: str, log: Log, ending: Ending, text: str) -> None:
    """End a reply from outside its own turn.

    It takes no lock, and is harmless to repeat: all who try use one commit id.
    """
    options = default_options(replica.settings)._replace(key=key_for(log.reply, log.floor), service=log.service)
    turn = await ReplyTurn.begin(replica, key, None, options._replace(ttl=log.ttl), reads=True, minted=False)
    try:
        if turn.finished_before:
            return
        if turn.head.generation != log.generation:
            raise gone(key)
        turn.turn_key = turn.turn_key._replace(remembered=True)  # in case the reply has a key
        if log.has_kind:
            turn.adopt_kind()
        try:
            await turn.conclude(log, ending, text if log.is_of(turn.head) else "")
        except TooLargeError:
            await turn.conclude(log, "failed", "")
    finally:
        await turn.end()
