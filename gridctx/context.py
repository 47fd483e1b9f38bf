"""The context, as an application sees it."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from types import TracebackType
from typing import Any, Generic, NoReturn, TypeVar, cast

from gridctx.attachments.changes import bytes_in, changes_of, files_of
from gridctx.attachments.input_pieces import Data
from gridctx.chain.family import Family
from gridctx.chain.keys import split_key
from gridctx.chain.tips import show_tip
from gridctx.chat.attachment_list import Part, id_of
from gridctx.chat.cards import card_of
from gridctx.chat.notes import LABELS, Label
from gridctx.errors import InvalidError, TooLargeError
from gridctx.history import Page
from gridctx.settings import Durability, OnConflict
from gridctx.turns.turn import Turn
from gridctx.turns.working_copy import View
from gridctx.values.copy import Copier
from gridctx.values.ops import NOTES, PARTS
from gridctx.values.read_only import ReadOnlyMapping, refuse_edit
from gridctx.values.times import to_datetime

T = TypeVar("T")

_LARGEST_RESULT = 2 << 20


class _Part(Generic[T]):
    """One of the four parts: the turn's own copy, made on first access."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, context: "ContextData", owner: type | None = None) -> T:
        if context is None:
            return cast(T, self)
        view = context._view
        return cast(T, view.workspace.get(self._name) if view.takes_edits else view.ended_part(self._name))

    def __set__(self, context: "ContextData", value: T) -> None:
        if not context._view.takes_edits:
            refuse_edit()
        context._view.workspace.set(self._name, value)


class ContextData:
    """The parts and the facts of a context. The parts are ordinary lists and dicts, to edit in any way."""

    __slots__ = ("__weakref__", "_is_turn", "_view")  # so that a misspelt part is an error, not a lost change

    messages = _Part[list[Any]]()
    """The conversation: a list of any storable values."""
    slots = _Part[dict[Any, Any]]()
    """A dict for what the dialog has collected, such as an order number."""
    user = _Part[dict[Any, Any]]()
    """A dict for what this conversation knows about its user."""
    state = _Part[dict[Any, Any]]()
    """A dict for anything else."""

    def __init__(self, view: View, *, is_turn: bool = False) -> None:
        self._view = view
        self._is_turn = is_turn

    @property
    def id(self) -> str:
        """Printable text of up to 256 characters, matched exactly."""
        return split_key(self._view.key)[1]

    @property
    def version(self) -> int:
        """The number of commits. It is 0 for a context that has not been created yet."""
        return self._view.state.version

    @property
    def tip(self) -> str:
        """An opaque name of this state. Prefer it to `version`, which can recur after a delete or a rescue."""
        state = self._view.state
        return show_tip(state.generation, state.version, state.tip)

    @property
    def owner(self) -> str | None:
        """The user that the context was created for, or None."""
        view = self._view
        return view.owner or None if isinstance(view, Turn) and not view.head.version else view.head.owner

    @property
    def created_at(self) -> datetime | None:
        """The time of the first commit, in UTC, or None before that commit."""
        return to_datetime(self._view.head.created_at) if self.version else None

    @property
    def updated_at(self) -> datetime | None:
        """The time of the last update, in UTC, or None before the first commit."""
        return to_datetime(self._view.state.updated_at) if self.version else None

    @property
    def expires_at(self) -> datetime | None:
        """When the context will be deleted unless it gets another commit, or None for never."""
        expiry = self._view.head.expires_at
        return None if expiry is None else to_datetime(expiry)

    @property
    def title(self) -> str | None:
        """The title from `Store.describe`, or else the beginning of the first stored user message."""
        return card_of(self._view.state.document).title

    @property
    def labels(self) -> Mapping[str, Label]:
        """The labels from `Store.describe`."""
        return ReadOnlyMapping(self._view.state.document[NOTES].get(LABELS, {}))

    @property
    def message_ids(self) -> list[str]:
        """The id of each of `messages`. A message keeps its id for as long as the context has the message."""
        return self._view.message_notes.shown_ids()

    def read_branch(self, message_id: str) -> Page:
        """Return a copy of the messages that `switch(message_id)` would make present, without switching.

        Raises `NotFoundError` if no branch has the message.
        """
        messages, ids = self._view.message_notes.read_branch(message_id)
        return Page(messages=messages, message_ids=ids, start=0)

    @property
    def annotations(self) -> Mapping[str, Mapping[str, Any]]:
        """The values that `annotate` has set, by message id, in every branch."""
        return ReadOnlyMapping(
            {id: ReadOnlyMapping(each) for id, each in self._view.message_notes.annotations().items()}
        )

    def annotate(self, message_id: str, annotation: Mapping[str, Any]) -> None:
        """Do as `Store.annotate`, in this turn's next commit. The message may be one that the turn has appended."""
        self._editable_turn().message_notes.annotate(message_id, annotation)

    @property
    def attachments(self) -> Mapping[str, Part]:
        """Each attachment's part, by id, whether or not a message holds that part."""
        return ReadOnlyMapping({id: file.part(id) for id, file in files_of(self._view).items()})

    def detach(self, part: Mapping[str, Any] | str) -> None:
        """Remove an attachment in this turn's next commit. Its bytes are deleted, unless another context has them."""
        changes_of(self._editable_turn()).detach(id_of(part))

    @property
    def key(self) -> str | None:
        """The turn's idempotency key, or None."""
        return self._view.turn_key.given if isinstance(self._view, Turn) else None

    @property
    def repeated(self) -> bool:
        """Whether a turn with the same `key` had already finished. If so, this turn's changes are dropped."""
        return isinstance(self._view, Turn) and self._view.finished_before is not None

    @property
    def committed(self) -> str | None:
        """The tip of this turn's last commit, or of the attempt that the turn repeats; or None.

        Unlike `tip`, it never names another writer's commit.
        """
        return self._view.committed if isinstance(self._view, Turn) else None

    @property
    def result(self) -> Any:
        """A value of up to 2 MiB, such as the reply, that a turn with a `key` sets for its repeats to read.

        A repeat reads the value as of the turn's last commit, or of its first commit if the turn never finished.
        """
        return Copier().thaw(self._view.result) if isinstance(self._view, Turn) else None

    @result.setter
    def result(self, value: Any) -> None:
        turn = self._turn()
        if not turn.takes_edits:
            refuse_edit()
        try:
            frozen = Copier().limit(_LARGEST_RESULT).freeze(value, ("result",))
        except TooLargeError:
            raise TooLargeError(f"a result can take {_LARGEST_RESULT} bytes, and nest as deep as any value") from None
        if not self.repeated:
            turn.result = frozen

    def forget_history(self) -> None:
        """Have this turn's next commit remove every earlier version, so that what the turn deletes is really gone."""
        if not isinstance(self._view, Turn) or not self._view.takes_edits:
            raise InvalidError("only an open turn can forget its context's history")
        self._view.forgets_history = True
        if files_of(self._view):
            changes_of(self._view)  # which drops those that nothing mentions

    def mark_as_fork_of(self, source: "ContextData") -> None:
        """Record that this turn copies `source` by hand, so that a redaction of either context finds the other.

        A fork has one source: a saved context of the same namespace. Nothing but a title or labels may have been saved
        in this context before.
        """
        turn = self._view
        if not isinstance(turn, Turn) or not turn.takes_edits:
            raise InvalidError("only an open turn can make its context a fork")
        if not isinstance(source, ContextData) or not source.version:
            raise InvalidError("the source of a fork must be a saved context")
        if split_key(turn.key)[0] != split_key(source._view.key)[0]:
            raise InvalidError("a fork and its source must be in the same namespace")
        family = Family.of(source._view.key, source._view.head)
        if turn.family not in (None, family):
            raise InvalidError("a fork can have only one source")
        has_content = any(turn.state.document[part] for part in PARTS)
        if has_content and Family.of(turn.key, turn.head) != family and not self.repeated:
            raise InvalidError("only an empty context can become a fork")
        turn.family = family
        if files_of(source._view):
            changes_of(turn).copy_from(source._view)

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the four parts, with unsaved changes, and the id, version, tip, owner and three times."""
        facts = ("id", "version", "tip", "owner", "created_at", "updated_at", "expires_at")
        document = self._view.workspace.capture().document
        return {name: getattr(self, name) for name in facts} | {part: Copier().thaw(document[part]) for part in PARTS}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r} at version {self.version}>"

    def _is_open(self) -> bool:
        return isinstance(self._view, Turn) and self._view.is_open

    def _editable_turn(self) -> Turn:
        if not isinstance(self._view, Turn) or not self._view.takes_edits:
            raise InvalidError("only an open turn can change its annotations, its branch or its attachments")
        return self._view

    def _turn(self) -> Turn:
        if not (self._is_turn and isinstance(self._view, Turn)):
            raise InvalidError("only a context from `store.open` can be saved, refreshed, handed on or given a result")
        return self._view


class Context(ContextData):
    """One conversation's data, from `Store.open`, `Store.update` or `Store.get`.

    `messages`, `slots`, `user` and `state` are the four parts. They are ordinary lists and dicts, which a turn edits or
    reassigns in any way. Once the turn has ended they can still be read, but an edit raises `InvalidError`. Of the
    other attributes, only `result` can be set.
    """

    __slots__ = ()

    async def save(
        self, *, durability: Durability | None = None, on_conflict: OnConflict | None = None, diverge: bool = False
    ) -> None:
        """Commit the changes so far, and go on with the turn. A save that has begun survives a cancellation.

        - `durability`, `on_conflict`: replace the turn's options for this one commit.
        - `diverge`: mark the last save that all attempts under the turn's `key` share. A repeat's later saves are all
          stored.
        """
        await self._turn().save(durability=durability, on_conflict=on_conflict, diverge=diverge)

    async def finish(self) -> None:
        """Commit the turn as finished and free its lock, before the block ends.

        Later edits are committed when the block ends, even by an exception, as a turn with no lock and no key.
        """
        await self._turn().finish_early()

    async def headers(self) -> dict[str, str]:
        """Save, and return the headers for one call to another service. That service passes them to `caller=`."""
        return await self._turn().call_out()

    async def attach(self, data: Data, media_type: str, name: str | None = None) -> Part:
        """Store a file outside the messages, and return a small part to put in a message.

        `data` is bytes, a file that is open in binary mode, or a plain or async iterable of bytes. The context has the
        attachment from this turn's next commit on. If the turn commits nothing, the bytes are deleted.

        Raises `TooLargeError` past the setting `max_attachment_bytes`.
        """
        return await changes_of(self._editable_turn()).attach(data, media_type, name)

    async def attachment(self, part: Mapping[str, Any] | str) -> bytes:
        """Return an attachment's bytes, even if this turn has attached it and has not saved yet."""
        return await bytes_in(self._view, id_of(part))

    async def branch(self, message_id: str) -> None:
        """Set a message and all later ones aside, so that the next message appended is an alternative to it."""
        self._editable_turn().message_notes.branch(message_id)

    async def alternatives(self, message_id: str) -> list[str]:
        """Return the ids of a message and of its alternatives, oldest first."""
        return self._view.message_notes.alternatives(message_id)

    async def switch(self, message_id: str) -> None:
        """Bring back a message that was set aside, with what followed it. The messages in its place are set aside."""
        self._editable_turn().message_notes.switch(message_id)

    async def refresh(self) -> None:
        """Pull in other writers' commits, and keep this turn's unsaved changes.

        Raises `ConflictError`, and pulls in nothing, if the two conflict.
        """
        await self._turn().refresh()


class OpenTurn:
    """What `store.open` returns."""

    def __init__(self, begin: Callable[[], Awaitable[Turn]]) -> None:
        self._begin = begin
        self._turn: Turn | None = None

    def __enter__(self) -> NoReturn:
        raise TypeError("use `async with store.open(...)`, or a store from `gridctx.connect_sync`")

    def __exit__(self, *_: object) -> None:
        """Never reached, but `with` looks for it first."""

    async def __aenter__(self) -> Context:
        if self._turn:
            raise InvalidError("each turn needs its own call of `store.open`")
        self._turn = await self._begin()
        context = Context(self._turn, is_turn=True)
        make_current(context)
        return context

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._turn is None:
            return
        self._turn.takes_edits = False
        try:
            await (self._turn.finish() if error is None else self._turn.abandon(error))
        finally:
            make_current(None)


@dataclass(slots=True)
class _Slot:
    """Emptied when its turn ends. Timers and tasks copy context variables, and must not keep that turn in memory."""

    context: ContextData | None


_slots: ContextVar[tuple[_Slot, ...]] = ContextVar("gridctx_open_turns", default=())


def _open_contexts() -> list[ContextData]:
    return [context for slot in _slots.get() if (context := slot.context) is not None and context._is_open()]


def current() -> Context:
    """Return the context of the innermost open turn, such as the turn that the middleware opened.

    In a turn of `connect_sync`, that is a `SyncContext`. Raises `InvalidError` if no turn is open.
    """
    if contexts := _open_contexts():
        return cast(Context, contexts[-1])
    raise InvalidError("no turn is open here: use the middleware, or `store.open`")


def open_turns() -> list[Turn]:
    """Return the turns of `store.open` that the caller is inside of."""
    return [context._turn() for context in _open_contexts() if context._is_turn]


def make_current(context: ContextData | None) -> None:
    """Add a turn to the open ones, and forget those that have ended."""
    slots = []
    for slot in _slots.get():
        if (other := slot.context) is not None and other._is_open():
            slots.append(slot)
        else:
            slot.context = None
    if context is not None:
        slots.append(_Slot(context))
    _slots.set(tuple(slots))
