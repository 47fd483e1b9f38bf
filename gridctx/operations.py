"""Every call that an application makes on contexts. `Store` has them all."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial, reduce
from inspect import isawaitable, iscoroutinefunction, isgeneratorfunction
from types import EllipsisType
from typing import Any, Literal, TypeVar, Unpack, get_args, overload

from gridctx.admin import catalogue, describing, erasing, inspecting, listing, redacting, rewriting, warming
from gridctx.admin.chain_building import build_chain
from gridctx.admin.erasing import Erased
from gridctx.admin.exporting import export
from gridctx.admin.fetching import finish_move
from gridctx.admin.health import Health, health
from gridctx.admin.import_forms import normalise
from gridctx.admin.inspecting import Inspection
from gridctx.admin.restoring import Restored, restore
from gridctx.attachments import reading
from gridctx.attachments.changes import changes_of
from gridctx.attachments.forking import copy_of, has_lost_bytes
from gridctx.chain.family import Family
from gridctx.chain.keys import absent, describe, is_derived, make_key
from gridctx.chain.record import NO_KEY
from gridctx.chain.tips import NamedVersion, parse_place
from gridctx.chat.attachment_list import files_in, id_of
from gridctx.chat.ids import ids_in, read_id, show_id
from gridctx.chat.notes import ANNOTATIONS, BRANCHES, LABELS, Label, check_annotation, check_labels, check_title
from gridctx.connection import Connection
from gridctx.context import Context, OpenTurn, make_current, open_turns
from gridctx.errors import ConflictError, GridctxError, IncompleteError, InvalidError, TooLargeError
from gridctx.history import Commit, Page, Summary, describe_commit, summarise
from gridctx.lifecycle import label_index, notices
from gridctx.live import Following, LiveReply
from gridctx.names import check_name, inner_namespace, names_within
from gridctx.replies import starting, stopping
from gridctx.replies.follower import Follower
from gridctx.replies.last_commit import ReplyTurn
from gridctx.replies.pages import Position, read_offset, read_reply_id
from gridctx.replies.reply_finder import ReplyFinder
from gridctx.replies.starting import IfBusy
from gridctx.replies.text import ASSISTANT
from gridctx.settings import LONGEST_HOLD, Options, TurnOptions, read_options, read_seconds
from gridctx.turns.draft import Draft
from gridctx.turns.lease import Lease, Leases
from gridctx.turns.pages import PageRequest
from gridctx.turns.reads import Reads
from gridctx.turns.turn import Turn
from gridctx.turns.update import update
from gridctx.values.copy import Copier
from gridctx.values.diff import diff
from gridctx.values.ops import APPEND, EMPTY, MESSAGES, NOTES, Op
from gridctx.values.times import to_microseconds

T = TypeVar("T")
Copies = Literal["redact", "leave"]
Namespaces = Literal["all"] | Iterable[str | Sequence[str]]


class Operations:
    """The calls on the contexts of one namespace, for one owner or for all."""

    def __init__(self, connection: Connection, namespace: str = "", owner: str | None = None) -> None:
        self._connection = connection
        self._namespace = namespace
        self._owner = owner

    @property
    def owner(self) -> str | None:
        """The user that this view is for, or None if the view does not come from `as_owner`."""
        return self._owner or None

    @property
    def path(self) -> tuple[str, ...]:
        """The names that lead from the root to this view's namespace."""
        return tuple(names_within("", self._namespace))

    @property
    def is_encrypted(self) -> bool:
        """Whether this store encrypts what it writes, with the first of its `encryption_keys`."""
        keys = self._connection.settings.encryption_keys
        return keys is not None and keys.ids[0] != NO_KEY

    @property
    def max_attachment_bytes(self) -> int:
        """The setting of that name, for refusing an upload by its declared length."""
        return self._connection.settings.max_attachment_bytes

    def open(self, id: str | None = None, **options: Unpack[Options]) -> AbstractAsyncContextManager[Context]:
        """Begin a turn, for `async with`. The block gets a `Context`, and a clean exit commits what changed.

        A turn that changes nothing makes no commit, and a context exists from its first commit. Without `id`, the turn
        is on the context that the option `caller` names, or else on a new context with an unguessable id.

        Raises `ConflictError` if the changes cannot be merged with another writer's, `LockedError` if the lock stays
        taken, and `NotFoundError` if the context is someone else's or is deleted during the turn.
        """
        checked = self._options(options)
        if id is None and checked.caller:
            id = checked.caller.id
        return OpenTurn(lambda: self._begin(id, checked, mints=True))

    async def get(self, id: str, *, at: int | str | None = None) -> Context | None:
        """Return a copy of a context, or None if the context does not exist. The copy cannot be saved.

        With `at`, the copy is of that tip or version. Raises `NotFoundError` if the context does not have it.
        """
        view = await (await self._reads(id)).view(_place(at, "at"))
        return Context(view) if view else None

    async def tail(self, id: str, n: int) -> list[Any]:
        """Return the newest `n` messages, oldest first, without loading the rest.

        Raises `NotFoundError` if the context does not exist.
        """
        _check_count(n, "n")
        return list(Copier().thaw(await (await self._reads(id)).tail(n)))

    async def page(self, id: str, n: int, *, before: str | None = None, start: int | str | None = None) -> Page:
        """Return `n` messages and their ids, without loading the rest. By default they are the newest.

        - `before`: a message's id. The page ends just before that message.
        - `start`: in place of `before`, a message's id or index. The page begins with that message.

        Raises `NotFoundError` if the context does not exist.
        """
        _check_count(n, "n")
        if start is None:
            wanted = PageRequest(n, None if before is None else read_id(before))
        elif before is not None:
            raise InvalidError("page takes before or start, not both")
        elif isinstance(start, str):
            wanted = PageRequest(n, read_id(start), is_forward=True)
        else:
            _check_count(start, "start")
            wanted = PageRequest(n, place=start, is_forward=True)
        found = await (await self._reads(id)).page(wanted)
        return Page(messages=Copier().thaw(found.messages), message_ids=[*map(show_id, found.ids)], start=found.start)

    async def describe(
        self,
        id: str,
        *,
        title: str | EllipsisType | None = ...,
        labels: Mapping[str, Label | None] | None = None,
        **options: Unpack[Options],
    ) -> Summary:
        """Set a context's title, or some of its labels. None removes the title, or a label.

        The context keeps its place in `list`. The options `on_conflict` and `ttl` are refused.
        """
        _refuse_options(options, "describe", "on_conflict", "ttl")
        title, labels = title if title is ... else check_title(title), check_labels({} if labels is None else labels)
        turn = await self._begin(id, self._options({"create": False} | options))
        await describing.describe(await self._connection.replica(), turn, title, labels)
        return summarise(turn.key, turn.head, turn.committed)

    async def annotate(
        self, id: str, message_id: str, annotation: Mapping[str, Any], **options: Unpack[Options]
    ) -> Summary:
        """Store named values beside a message, such as a rating. None removes a value. The message is not changed.

        The options `create`, `on_conflict` and `ttl` are refused.
        """
        _refuse_options(options, "annotate", "create", "on_conflict", "ttl")
        turn = await self._begin(id, self._options(options | {"create": False}))
        replica = await self._connection.replica()
        await describing.quietly(replica, turn, lambda: turn.message_notes.annotate(message_id, annotation))
        return summarise(turn.key, turn.head, turn.committed)

    async def attachment(self, id: str, part: Mapping[str, Any] | str) -> bytes:
        """Return the bytes of an attachment. `part` is what `Context.attach` returned, or its id.

        Raises `NotFoundError` if the context does not exist, or does not have the attachment.
        """
        return b"".join([piece async for piece in self.stream_attachment(id, part)])

    async def stream_attachment(self, id: str, part: Mapping[str, Any] | str) -> AsyncIterator[bytes]:
        """Yield the bytes that `attachment` would return, in pieces of up to 1 MiB."""
        key, attachment = make_key(self._namespace, id), id_of(part)
        async for piece in reading.stream(await self._connection.replica(), key, self._owner, attachment):
            yield piece

    async def append(self, id: str, *messages: Any, **options: Unpack[Options]) -> Summary:
        """Add messages in one commit, without reading the context. Other writers' commits never conflict with it.

        With the option `key`, the call does read the context, to look for that key.
        """
        frozen = Copier().limit(self._connection.settings.max_context_bytes).freeze(list(messages), MESSAGES)
        turn = await self._begin(id, self._options(options), reads=not frozen)
        await turn.finish(Draft([Op(APPEND, MESSAGES, frozen)] if frozen else []))
        return summarise(turn.key, turn.head, turn.committed)

    @overload
    async def update(self, id: str, fn: Callable[[Context], Awaitable[T]], **options: Unpack[Options]) -> T: ...

    @overload
    async def update(self, id: str, fn: Callable[[Context], T], **options: Unpack[Options]) -> T: ...

    async def update(self, id: str, fn: Callable[[Context], Any], **options: Unpack[Options]) -> Any:
        """Run `fn(ctx)`, commit its changes, and return its result. If anyone commits meanwhile, run `fn` again.

        `fn` is a plain or async function, and should have no other effects. Its context cannot `save`, `finish`,
        `refresh`, give `headers` or take a `result`. The option `on_conflict` is refused.

        A repeat under the same `key` returns the first result without running `fn`, if that result was a storable value
        of up to 1 KB other than None. Otherwise `fn` runs with `ctx.repeated` set, and nothing is stored.

        Raises `ConflictError` if other writers still come first `timeout` seconds after the first conflict.
        """
        _refuse_options(options, "update", "on_conflict")
        replica = await self._connection.replica()
        turn = await self._begin(id, self._options(options))

        async def run() -> Any:
            result = fn(context)
            return await result if isawaitable(result) else result

        make_current(context := Context(turn))
        try:
            return await update(replica, turn, run)
        finally:
            make_current(None)

    async def reply(
        self,
        id: str,
        generate: Callable[[Context], AsyncIterable[object]],
        *,
        message: Any = ASSISTANT,
        if_busy: IfBusy = "refuse",
        **options: Unpack[Options],
    ) -> LiveReply:
        """Begin a live reply: run `generate(ctx)` in a locked turn of its own, and return once it has begun.

        - `generate`: an async generator function. Each text or JSON value that it yields goes to the followers.
        - `message`: the message to append at the end, with `...` in the place of the text. The default is
          `{"role": "assistant", "content": ...}`, and None appends nothing. Text that `generate` has put into messages
          of its own is not appended again.
        - `if_busy`: what to do if another reply is under way. `"refuse"` raises `LockedError`, `"wait"` waits for that
          reply, and `"stop"` stops it.

        If the caller is inside a turn on the same context, that turn is finished first.
        """
        if isgeneratorfunction(generate) or iscoroutinefunction(generate) or not callable(generate):
            raise InvalidError("generate must be an `async def` function that yields")
        if if_busy not in get_args(IfBusy):
            raise InvalidError('if_busy must be "refuse", "wait" or "stop"')
        if options.get("lock") is False:
            raise InvalidError("a reply always takes the lock")
        if if_busy == "wait":
            options = {"lock_wait": self._connection.settings.max_reply_seconds, **options}

        def source(turn: Turn) -> AsyncIterable[object]:
            make_current(context := Context(turn, is_turn=True))
            return generate(context)

        key, checked, replica = make_key(self._namespace, id), self._options(options), await self._connection.replica()
        for turn in open_turns():
            if turn.is_on(replica, key) and not isinstance(turn, ReplyTurn):
                await turn.finish_early()
        begun = await starting.begin(replica, key, self._owner, checked, source, message, if_busy)
        return LiveReply(id=begun.reply.hex(), repeated=begun.is_repeat)

    def follow(self, id: str, *, after: str | None = None, reply: str | None = None) -> Following:
        """Return a live reply's chunks, for `async for`. The loop ends once the reply has ended and is stored.

        - `after`: a chunk's `offset`, to resume after that chunk. An offset also names its reply.
        - `reply`: a reply's id. With neither argument, the newest reply is followed from its start.

        The first step of the loop raises `NotFoundError` if there is no such reply.
        """
        key = make_key(self._namespace, id)
        named, position = read_offset(after) if after else (None, Position())
        if reply is not None:
            if named not in (None, read_reply_id(reply)):
                raise InvalidError("after is an offset of another reply")
            named = read_reply_id(reply)

        async def find() -> Follower:
            replica = await self._connection.replica()
            return Follower(replica, key, await ReplyFinder.find(replica, key, self._owner, named), position)

        return Following(find)

    async def stop(self, id: str, *, reply: str | None = None) -> bool:
        """Stop the live reply with the id `reply`, or else the newest.

        Returns True once the reply's text so far is stored, and False if no such reply is under way.
        """
        key, named = make_key(self._namespace, id), None if reply is None else read_reply_id(reply)
        return await stopping.stop(await self._connection.replica(), key, self._owner, named)

    async def history(self, id: str, *, since: int | str | None = None, limit: int | None = None) -> list[Commit]:
        """Return the commits after `since`, or all of them, oldest first and up to `limit`.

        Raises `NotFoundError` if the context does not exist, or does not have `since`.
        """
        if limit is not None:
            _check_count(limit, "limit")
        generation, entries = await (await self._reads(id)).history(_place(since, "since"), limit)
        return [describe_commit(make_key(self._namespace, id), generation, entry) for entry in entries]

    async def fork(self, id: str, new_id: str, *, at: int | str | None = None, **options: Unpack[Options]) -> Summary:
        """Create `new_id` as an independent copy of a context, as it is now or was `at` a tip or version.

        The fork has the same owner. The copied content is its first commit, so the fork has none of the source's
        history, idempotency keys or `ttl`. The options `create` and `expect` are refused.

        Raises `ConflictError` if `new_id` exists. If the source is deleted or redacted during the call, the fork is
        removed again and `ConflictError` is raised too.
        """
        _refuse_options(options, "fork", "create", "expect")
        reads = await self._reads(id)
        source = await reads.view(_place(at, "at"))
        if source is None:
            raise absent(make_key(self._namespace, id))
        owners_view = Operations(self._connection, self._namespace, source.head.owner or self._owner)
        options = options | {"create": "only", "kind": source.kind or options.get("kind")}
        new_key, labels = make_key(self._namespace, new_id), source.state.document[NOTES].get(LABELS, {})
        await label_index.enter(await self._connection.replica(), new_key, owners_view._owner, labels)
        document = await copy_of(source, reads)
        turn = await owners_view._begin(new_id, self._options(options), reads=False)
        turn.family = Family.of(source.key, source.head)
        if files := files_in(document):
            changes_of(turn).forked = files
        await turn.finish(Draft(diff(EMPTY, document)))
        if not turn.finished_before and (
            await reads.has_changed_its_past(source.head) or await has_lost_bytes(files, reads)
        ):
            await owners_view.delete(new_id)  # or it would keep what an erase or a redaction has just removed
            raise ConflictError(f"{describe(source.key)} was deleted or redacted while it was forked")
        return summarise(turn.key, turn.head, turn.committed)

    async def revert(self, id: str, *, to: int | str, **options: Unpack[Options]) -> Summary:
        """Make the four parts and the branches what they were at a tip or version, by one new commit.

        The history keeps what is undone. The option `create` is refused.
        """
        _refuse_options(options, "revert", "create")
        place, reads = parse_place(to, "to"), await self._reads(id)
        turn = await self._begin(id, self._options(options | {"create": False}))
        try:
            target = await reads.view(place)
            if target is None or target.head.generation != turn.head.generation:
                raise absent(turn.key)
        except BaseException as error:
            await turn.abandon(error, may_save=False)
            raise
        then, notes = target.state.document, turn.state.document[NOTES]
        if BRANCHES in notes:
            notes = notes | {BRANCHES: then[NOTES].get(BRANCHES, {})}
        if ANNOTATIONS in notes:  # those of the messages that come back
            notes = notes | {ANNOTATIONS: then[NOTES].get(ANNOTATIONS, {}) | notes[ANNOTATIONS]}
        document = then | {NOTES: notes}
        turn.adopt_kind()  # every version is one that its kind has made, or has let through
        await turn.finish(Draft(diff(turn.state.document, document), turn.state, document, ids=[*ids_in(then)]))
        return summarise(turn.key, turn.head, turn.committed)

    async def lock(self, id: str, seconds: float, *, wait: float | None = None, holder: str = "a lease") -> Lease:
        """Take an existing context's lock for `seconds`, outside any turn. The lease outlives this process.

        Any replica can commit under the lease, renew it and release it.

        - `seconds`: up to 3,600.
        - `wait`: how long to wait for the lock before `LockedError`. The default is the setting `lock_wait`.
        - `holder`: the name that `inspect` shows.
        """
        return await (await self._leases(id)).take(seconds, wait, holder)

    async def renew(self, id: str, segment: str, seconds: float) -> Lease:
        """Make the lease with this `segment` end `seconds` from now. Raises `ConflictError` if the lease is lost."""
        return await (await self._leases(id)).renew(segment, seconds)

    async def unlock(self, id: str, segment: str) -> None:
        """End the lease with this `segment`. If that lease has ended already, nothing happens."""
        await (await self._leases(id)).release(segment)

    async def export(
        self,
        ids: Iterable[str] | None = None,
        *,
        history: bool = False,
        annotated: Mapping[str, Any] | None = None,
        on_error: Callable[[GridctxError], object] | None = None,
    ) -> AsyncIterator[dict[str, Any]]:
        """Yield each context as JSON data for `restore`, without loading it into the grid.

        - `ids`: the default is every context of this namespace, and of the namespaces inside it.
        - `history`: include the commits. Only then does a restore keep the versions, tips and idempotency keys.
        - `annotated`: export only the contexts in which some message has these annotations.
        - `on_error`: gets the error of a damaged or absent context, and the export goes on. By default it is raised.

        Each record is one state of its context, but an export of several contexts is not a snapshot of one moment.
        """
        keys = None if ids is None else self._keys(ids, "export")
        wanted = None if annotated is None else check_annotation(annotated)
        replica = await self._connection.replica()
        async for record in export(replica, self._namespace, self._owner, keys, history, wanted, on_error):
            yield record

    async def restore(self, record: Any, *, revive: bool = False, dry_run: bool = False) -> Restored:
        """Create a context, whole and with its own times, from a record of `export` or an importable conversation.

        The call is harmless to repeat, and loads nothing into the grid. With `dry_run` it writes nothing. It returns:

        - `"created"`;
        - `"present"` if the context has this content, or began with it;
        - `"expired"` if the record's lifetime is over;
        - `"deleted"` if the id has been deleted, unless `revive` is given;
        - `"continued"` for a record that has only the bytes of attachments.

        Raises `ConflictError` if the id has other content.
        """
        plain = normalise(record)
        if plain["id"] is None:
            raise InvalidError("the record has no id")
        if self._owner is not None and plain["owner"] not in (None, self._owner):
            raise InvalidError("a view for one owner cannot restore another's context")
        key = make_key(reduce(inner_namespace, plain["namespace"], self._namespace), plain["id"])
        if is_derived(key):
            raise InvalidError("that namespace is gridctx's own, and an export has nothing of it")
        replica = await self._connection.replica()
        chain = build_chain(plain | {"owner": self._owner or plain["owner"]}, replica.settings, replica.runtime)
        return await restore(replica, key, self._owner, chain, revive=revive, dry_run=dry_run)

    async def watch(self, id: str, *, since: int | str | None = None) -> AsyncIterator[Commit]:
        """Yield each commit after `since` once, as it lands on any replica. The context need not exist yet.

        Without `since`, watching begins at the first step of the loop. On SQLite, on MongoDB alone and through a
        connection pooler, other processes' commits are found by polling.

        Raises `NotFoundError` if the context is deleted. After an `UnavailableError`, resume with `since=commit.tip`.
        """
        async for generation, entry in (await self._reads(id)).watch(_place(since, "since")):
            yield describe_commit(make_key(self._namespace, id), generation, entry)

    async def delete(self, id: str, *, expect: int | str | None = None) -> bool:
        """Remove a context from every tier, even a damaged one, and return whether it existed.

        Turns that were open on the context cannot commit. With `expect`, raises `ConflictError` if the context is at
        another tip or version.
        """
        key, place = make_key(self._namespace, id), _place(expect, "expect")
        return await self._removing(catalogue.delete(await self._connection.replica(), key, self._owner, place))

    async def erase(
        self, *, owner: str | None = None, before: datetime | None = None, namespaces: Namespaces | None = None
    ) -> Erased:
        """Delete many contexts, and return how many. Give `owner`, `before`, or both.

        - `owner`: delete this owner's contexts.
        - `before`: a datetime with a time zone. Delete only the conversations that were last changed before then.
        - `namespaces`: the inner namespaces to cover, or `"all"` for this namespace and every one inside it. The
          default is this namespace alone.

        Without `namespaces`, the call ends with `IncompleteError` if an inner namespace has the same owner too.
        """
        if owner is None and before is None:
            raise InvalidError("erase needs an owner, or a time as `before`")
        if before is not None and (not isinstance(before, datetime) or before.utcoffset() is None):
            raise InvalidError("before must be a datetime with a time zone")
        owner = self._owner if owner is None else check_name(owner, "an owner")
        named = erasing.read_namespaces(self._namespace, namespaces)
        time = None if before is None else to_microseconds(before)
        if self._owner not in (None, owner):
            return Erased(0)
        replica = await self._connection.replica()
        erased = Erased(await erasing.erase(replica, self._namespace, named, owner, time))
        if self._connection.removal_listeners:
            covered = named or [each async for each in catalogue.namespaces(replica, self._namespace)]
            await self._connection.tell_listeners(covered)
        if owner and namespaces is None:
            await erasing.refuse_to_leave(replica, self._namespace, owner, time, erased)
        if owner and self._owner is None:  # to an owner's view, no other context exists
            erased.unattributed = await erasing.count_unowned(replica, self._namespace, named)
        return erased

    async def redact(self, id: str, text: str, *, copies: Copies | None = None) -> int:
        """Mask a text in a context's present value and in all its history. Return how many commits held the text.

        The text may also be in a fork, or in another context of the same owner. `copies="redact"` masks it there too,
        and `copies="leave"` does not. Without that choice, the call ends with `IncompleteError` if it finds such a
        copy. An owner's view finds only that owner's copies.
        """
        key, replica = make_key(self._namespace, id), await self._connection.replica()
        return await self._removing(redacting.redact(replica, key, self._owner, text, copies))

    def on_removal(self, listener: Callable[[tuple[str, ...]], Awaitable[object]]) -> Callable[[], None]:
        """Have `listener(path)` awaited for each removal, such as a `delete`, through any view of this store.

        The listener runs after the removal and before the call returns, and gets the namespace's path. Returns a
        function that unregisters the listener.
        """
        self._refuse_owner("on_removal")
        self._connection.removal_listeners.append(listener)
        return partial(self._connection.removal_listeners.remove, listener)

    async def trim(self, ids: Iterable[str] | None = None) -> int:
        """Apply the setting `keep_history` now, and return how many commits were removed. `ids` is as in `export`."""
        self._refuse_owner("trim")
        keys = None if ids is None else self._keys(ids, "trim")
        return await rewriting.trim(await self._connection.replica(), self._namespace, keys)

    async def rekey(self) -> int:
        """Encrypt every context with the first of `encryption_keys`, in inner namespaces too. Return how many."""
        self._refuse_owner("rekey")
        return await rewriting.rekey(await self._connection.replica(), self._namespace)

    async def finish_move(self) -> None:
        """End a move from another store. From then on an unknown id is a new context, and `on_miss` is not asked."""
        self._refuse_owner("finish_move")
        await finish_move(await self._connection.replica())

    async def inspect(self, id: str) -> Inspection:
        """Report what has become of an id, in each tier. Damage is reported in the result, and not raised.

        The call reads the whole history, and loads nothing into any tier. The result's `status` is:

        - `"active"`: in the grid, so never in a store without a grid;
        - `"archived"`: in the archive only;
        - `"expired"` or `"deleted"`;
        - `"unknown"`: never seen in this namespace, or gone for over 30 days. A tombstone has no owner, so an
          `as_owner` view gets this status for every context that is gone.
        """
        return await inspecting.inspect(await self._connection.replica(), make_key(self._namespace, id), self._owner)

    async def health(self) -> Health:
        """Try both tiers, for two seconds at most. The call never raises.

        The result's `status` is `"ok"`, `"degraded"` if one tier is failing or out of use, or `"down"` if every tier
        is. In a store with no grid, the result's `grid` and `archive` both describe the archive.
        """
        return await health(self._connection.replica, self._connection.settings.timeout)

    async def flush(self) -> None:
        """Return once the archive has the commits that this store has acknowledged at grid durability.

        That covers the commits made in this event loop, and those made without `await`.
        """
        await self._connection.flush()

    async def evict(self, id: str) -> bool:
        """Flush a context, take it out of the grid, and tidy its row in the archive.

        Idle contexts leave the grid without this call. Returns False if the context stays because it is locked or being
        written to, and otherwise True, even if the context does not exist.
        """
        return await catalogue.evict(await self._connection.replica(), make_key(self._namespace, id), self._owner)

    async def prewarm(
        self,
        ids: Iterable[str] | None = None,
        *,
        owners: Iterable[str] | None = None,
        limit: int = 1000,
        rate: float = 500,
        hold: float = 0,
    ) -> int:
        """Load contexts into the grid and the local tier ahead of their turns. Return how many of them exist.

        - `ids`: the contexts to load. The default is the `limit` contexts that are likeliest to be used again.
        - `owners`: in place of `ids`, choose only among these owners' contexts.
        - `rate`: the most contexts to load in a second.
        - `hold`: how many seconds to keep them loaded, up to a week.
        """
        _check_count(limit, "limit")
        if type(rate) not in (int, float) or not rate > 0:
            raise InvalidError("rate must be a number of contexts a second, over 0")
        if read_seconds(hold, "hold", zero=True) > LONGEST_HOLD:
            raise TooLargeError(f"hold can be {LONGEST_HOLD} seconds, which is a week")
        if ids is not None and owners is not None:
            raise InvalidError("prewarm takes ids or owners, not both")
        replica = await self._connection.replica()
        if ids is None:
            named = [self._owner] if owners is None else _several(owners, "prewarm", "an owner")
            allowed = [owner for owner in named if self._owner in (None, owner)]
            keys: Iterable[str] = await warming.choose(replica, self._namespace, allowed, limit)
        else:
            keys = self._keys(ids, "prewarm")
        return await warming.warm(replica, keys, self._owner, rate, hold)

    async def namespaces(self) -> Sequence[tuple[str, ...]]:
        """Return the path from here to each namespace that has contexts, such as `[(), ("shop", "eu")]`.

        Like `list`, the call reads the archive.
        """
        replica, found = await self._connection.replica(), []
        for namespace in sorted([each async for each in catalogue.namespaces(replica, self._namespace)]):
            rows = [row async for row in catalogue.rows(replica, namespace, self._owner, None, 1)]
            if rows and not is_derived(rows[0].key):
                found.append(tuple(names_within(self._namespace, namespace)))
        return found

    async def list(
        self,
        *,
        after: str | None = None,
        limit: int | None = None,
        labels: Mapping[str, Label | None] | None = None,
        title: str | None = None,
        on_error: Callable[[GridctxError], object] | None = None,
    ) -> AsyncIterator[Summary]:
        """Yield a summary of each context, the last updated first.

        - `after`: a summary's `cursor`, to get the next page.
        - `limit`: the most summaries to yield.
        - `labels`: yield only contexts with these labels. None as a value asks for the label to be absent.
        - `title`: yield only contexts whose title has each of these words.
        - `on_error`: gets the error of a damaged context, and the listing goes on. By default it is raised.

        The call reads the archive, so a commit of grid durability shows only once it is flushed. A commit moves its
        context to the top. Without `after` or `limit`, contexts that move up during the listing come at its end.
        """
        if limit is not None:
            _check_count(limit, "limit")
        wanted = listing.Filter(check_labels({} if labels is None else labels), check_title(title))
        replica = await self._connection.replica()
        async for summary in listing.list_contexts(
            replica, self._namespace, self._owner, after, limit, wanted, on_error
        ):
            yield summary

    def _options(self, options: Mapping[str, Any]) -> TurnOptions:
        return read_options(options, self._connection.default_options)

    def _keys(self, ids: Iterable[str], call: str) -> Sequence[str]:
        return [make_key(self._namespace, id) for id in _several(ids, call, "a context's id")]

    def _refuse_owner(self, call: str) -> None:
        if self._owner is not None:
            raise InvalidError(f"{call} works on everyone's contexts, so a view for one owner cannot call it")

    async def _removing(self, removal: Awaitable[T]) -> T:
        told = [] if notices.NAMESPACE in self.path else [self._namespace]
        try:
            result = await removal
        except IncompleteError:
            await self._connection.tell_listeners(told)
            raise
        await self._connection.tell_listeners(told)
        return result

    async def _reads(self, id: str) -> Reads:
        return Reads(await self._connection.replica(), make_key(self._namespace, id), self._owner)

    async def _leases(self, id: str) -> Leases:
        return Leases(await self._connection.replica(), make_key(self._namespace, id), self._owner)

    async def _begin(self, id: str | None, options: TurnOptions, *, reads: bool = True, mints: bool = False) -> Turn:
        minted = mints and id is None
        key = make_key(self._namespace, self._connection.runtime.random(16).hex() if minted else id)
        return await Turn.begin(await self._connection.replica(), key, self._owner, options, reads=reads, minted=minted)


def _refuse_options(options: Mapping[str, Any], call: str, *meaningless: str) -> None:
    for name in meaningless:
        if name in options:
            raise InvalidError(f"{call} does not take the option {name}")


def _place(value: int | str | None, argument: str) -> NamedVersion | None:
    return None if value is None else parse_place(value, argument)


def _several(names: Iterable[str], call: str, what: str) -> Iterable[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidError(f"{call} takes several, such as a list, not just {what}")
    return dict.fromkeys(check_name(name, what) for name in names)


def _check_count(value: object, argument: str) -> None:
    if type(value) is not int or value < 0:
        raise InvalidError(f"{argument} must be a whole number, 0 or more")
