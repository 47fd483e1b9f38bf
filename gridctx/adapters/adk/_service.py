"""The session service.

One call can change three records, and no commit spans two. The session goes first, because only its commit can be
refused as stale, and a refused event must change nothing. The user's state follows, then the app's. Each commit of
an append has a key made from the events, so a repeat of the call makes just those that are missing.
"""

import asyncio
import hashlib
import json
from collections.abc import Coroutine
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar, Unpack
from weakref import WeakValueDictionary

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from gridctx import (
    Commit,
    ConflictError,
    Context,
    GridctxError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    Store,
    SyncStore,
    to_json,
)
from gridctx.adapters._arguments import WriteOptions, check_store, check_write_options
from gridctx.adapters._stores import view_of
from gridctx.adapters.adk import _layout as layout
from gridctx.adapters.adk._layout import Scopes, context_id
from gridctx.runtime.cancellation import shielded

T = TypeVar("T")

_READS_AT_ONCE = 32
_TRIES = 20


class GridctxSessionService(BaseSessionService):
    """An ADK session service that keeps each session in the context `adk/APP/USER/SESSION`.

    - `store`: a sync or an async store.
    - `ttl`, `durability`: as in `gridctx.Options`. `ttl` applies to sessions; `user:` and `app:` state never expire.

    Raises `InvalidError` for a view from `as_owner`, because ADK's `user_id` is the owner.
    """

    def __init__(self, store: Store | SyncStore, **write_options: Unpack[WriteOptions]) -> None:
        self._store = check_store(store)
        if self._store.owner:
            raise InvalidError("ADK's user_id is the owner, so the store must not come from `as_owner`")
        self._write_options = check_write_options(self._store, write_options) | {"kind": layout.SESSION}
        self._shared_keeping = self._write_options | {"kind": layout.LASTING, "ttl": None}
        self._appending: WeakValueDictionary[tuple[int, int], asyncio.Lock] = WeakValueDictionary()

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        id = _session_id(app_name, user_id, session_id or "", mints=True)
        given = Scopes.split(layout.dump_state({} if state is None else state))
        app, user = await asyncio.gather(
            self._app_state(app_name), self.get_user_state(app_name=app_name, user_id=user_id)
        )

        async def create() -> Context:
            options = self._write_options | {"create": "only"}
            try:
                async with self._store.as_owner(user_id).open(id, **options) as ctx:
                    layout.put_state(ctx, given.session)
                    layout.name_app(ctx, app_name)
                    ctx.state[layout.UPDATED] = get_time()
            except ConflictError:
                raise AlreadyExistsError(f"the session in context {id!r} already exists") from None
            await self._share(app_name, user_id, given, key=None)
            return ctx

        ctx = await _to_its_end(create())
        return layout.load_session(ctx, app | given.app, user | given.user, GetSessionConfig())

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        ctx, app, user = await asyncio.gather(
            self._store.as_owner(user_id).get(_session_id(app_name, user_id, session_id)),
            self._app_state(app_name),
            self.get_user_state(app_name=app_name, user_id=user_id),
        )
        return layout.load_session(ctx, app, user, config or GetSessionConfig()) if ctx else None

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        """List an app's sessions, or one user's, without their events. This reads every session that it returns."""
        view = view_of(self._store, user_id)
        ids = [summary.id async for summary in view.list() if layout.is_session_of(app_name, summary.id)]
        app = await self._app_state(app_name)

        async def read(id: str) -> Session | None:
            owner = layout.user_of(id)
            ctx = await self._store.as_owner(owner).get(id)
            user = await self.get_user_state(app_name=app_name, user_id=owner)
            return layout.load_session(ctx, deepcopy(app), user, GetSessionConfig(num_recent_events=0)) if ctx else None

        sessions: list[Session] = []
        for start in range(0, len(ids), _READS_AT_ONCE):
            sessions += filter(None, await asyncio.gather(*map(read, ids[start : start + _READS_AT_ONCE])))
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete the session, and whatever the memory service has copied under its id."""
        view, id = self._store.as_owner(user_id), _session_id(app_name, user_id, session_id)
        await view.delete(id)
        with suppress(InvalidError):  # the id is too long to have a copy
            if await view.get(layout.copy_id(id)):
                await view.delete(layout.copy_id(id))

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return layout.state_in(await self._store.as_owner(user_id).get(context_id(app_name, user_id)))

    async def append_event(self, session: Session, event: Event) -> Event:
        """Store one event, as `append_events` does."""
        await self._append_in_turn(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Store the events in one commit, and then their changes to `user:` and `app:` state.

        Raises ADK's `StaleSessionError`, and stores nothing, if another run has appended since `session` was read.
        Raises ADK's `SessionNotFoundError` if the session is gone. After an `OutcomeUnknownError`, repeat the call with
        the same events.
        """
        await self._append_in_turn(session, events)
        return list(events)

    async def flush(self) -> None:
        """Return once the archive has every change. `Runner.close` calls this, and so do ADK's servers as they stop."""
        await self._store.flush()

    async def _append_in_turn(self, session: Session, events: list[Event]) -> None:
        """Tasks of one run share a `Session`. They take turns, or each would make it stale for the others."""
        if complete := [event for event in events if not event.partial]:
            loop = asyncio.get_running_loop()
            async with self._appending.setdefault((id(loop), id(session)), asyncio.Lock()):
                await _to_its_end(self._append(session, complete))

    async def _append(self, session: Session, events: list[Event]) -> None:
        id = _session_id(session.app_name, session.user_id, session.id)
        view = self._store.as_owner(session.user_id)
        stored = [layout.dump_event(event) for event in events]
        changes = Scopes.split({k: v for event in stored for k, v in event["actions"]["stateDelta"].items()})
        key = _digest(stored)
        for tries_left in reversed(range(_TRIES)):
            try:
                async with view.open(
                    id, **self._write_options | {"create": False, "on_conflict": "fail", "key": key}
                ) as ctx:
                    layout.checked(ctx)
                    base, version = ctx.tip, ctx.version
                    if not ctx.repeated:
                        if not await _is_current(view, session, ctx):
                            raise _stale(id)
                        layout.put_state(ctx, changes.session)
                        ctx.messages.extend(stored)
                        ctx.state[layout.UPDATED] = events[-1].timestamp
                break
            except ConflictError:  # what came first may be only a title or an annotation
                if not tries_left:
                    raise _stale(id) from None
            except NotFoundError:
                raise SessionNotFoundError(f"there is no session in context {id!r}") from None
        await self._share(session.app_name, session.user_id, changes, key=_digest([id, ctx.created_at, key]))

        if not ctx.repeated and ctx.version == version + 1:
            layout.set_tip(session, ctx.tip)
        elif tip := await _tip_after(view, id, layout.tip_of(session) or base, events[-1]):
            layout.set_tip(session, tip)
        else:
            return  # the session has these events already, or is stale
        for event in events:
            await super().append_event(session, event)
        session.last_update_time = events[-1].timestamp

    async def _share(self, app_name: str, user_id: str, changes: Scopes, *, key: str | None) -> None:
        records = [
            (self._store.as_owner(user_id), context_id(app_name, user_id), changes.user),
            (self._store, context_id(app_name), changes.app),
        ]
        for view, id, state in records:
            if state:
                try:
                    await view.update(id, partial(layout.put_state, state=state), **self._shared_keeping | {"key": key})
                except InvalidError as error:  # appending again would not help
                    raise InvalidError(f"the session is stored, but its change to {id!r} is not ({error})") from error
                except GridctxError as error:
                    raise OutcomeUnknownError(
                        f"the session is stored, but its change to the state in context {id!r} may not be ({error})"
                    ) from error

    async def _app_state(self, app_name: str) -> dict[str, Any]:
        return layout.state_in(await self._store.get(context_id(app_name)))


def _session_id(app_name: str, user_id: str, session_id: str, *, mints: bool = False) -> str:
    """As in ADK's own services, space around a session's id does not count."""
    if isinstance(session_id, str):
        session_id = session_id.strip() or (new_uuid() if mints else "")
    return context_id(app_name, user_id, session_id)


async def _is_current(view: Store, session: Session, ctx: Context) -> bool:
    """A session that was built by hand, or has been through JSON, has no tip. Its last event stands in for one."""
    if tip := layout.tip_of(session):
        try:
            return tip == ctx.tip or not await _changes_since(view, ctx.id, tip)
        except NotFoundError:
            return False
    return [event.id for event in session.events[-1:]] == [event["id"] for event in ctx.messages[-1:]]


async def _tip_after(view: Store, id: str, tip: str, event: Event) -> str | None:
    """Return the tip that follows `tip`, if the next change ended with `event`.

    The newest tip will not do:  our commit lands and its reply is lost;  another writer appends;  we find ours.
    """
    try:
        commits = (await _changes_since(view, id, tip))[:1]
    except NotFoundError:
        return None
    return next((commit.tip for commit in commits if [last["id"] for last in commit.messages[-1:]] == [event.id]), None)


async def _changes_since(view: Store, id: str, tip: str) -> list[Commit]:
    """Leave out the commits of `describe` and `annotate`, which change nothing that a session has."""
    return [commit for commit in await view.history(id, since=tip) if commit.changes]


def _stale(id: str) -> StaleSessionError:
    return StaleSessionError(f"the session in context {id!r} has been modified in storage; get it again")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_json(value, name="events")).encode()).hexdigest()


async def _to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """Put off a cancellation until the work is done, so that it never falls between two records."""
    task = asyncio.create_task(work)
    try:
        return await shielded(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
