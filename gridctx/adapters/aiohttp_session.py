"""A storage for aiohttp-session: one context per session, named by a hash of its cookie.

A request saves only the keys that it changed, and never creates a context under a cookie that it was sent. So a
session that has ended stays ended, whatever requests are still under way. A stored session with no keys has ended too.
"""

import asyncio
import hashlib
import json
import math
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Unpack

from aiohttp import web

from gridctx import ConflictError, Context, InvalidError, Kind, NotFoundError, Options, Store, SyncStore, to_json
from gridctx.adapters._arguments import WriteOptions, check_owner, check_store, check_write_options
from gridctx.adapters._formats import MARK, check_format
from gridctx.adapters._stores import view_of
from gridctx.lazy import extra
from gridctx.runtime.cancellation import shielded

with extra("aiohttp-session"):
    from aiohttp_session import AbstractStorage, Session

__all__ = ["GridctxStorage"]

_FORMAT = "aiohttp-session/1"
_KIND = Kind(_FORMAT, (("state", MARK), ("state", "created")), is_conversation=False)


class _Loaded(NamedTuple):
    created_at: datetime | None
    data: dict[str, Any]


class _Move(NamedTuple):
    """A session that is to leave its context, as that stood at `tip`."""

    tip: str
    data: dict[str, Any]


class _Session(Session):
    loaded: _Loaded | None = None
    """What the request's changes are counted from. None if it starts afresh."""
    ends_previous = False
    """It takes the place of the session that the request's cookie names."""

    def invalidate(self) -> None:
        super().invalidate()
        if self.loaded:
            self.loaded, self.ends_previous = None, True

    def clear(self) -> None:
        self.invalidate()


class GridctxStorage(AbstractStorage):
    """A storage for aiohttp-session that keeps each session in a context. A request saves only the keys it changed.

    - `store`: a sync or an async store.
    - `owner`: a function from a session's data to its user, or to None. When the answer changes, as at a login, the
      session gets a new cookie.
    - `on_conflict`: what happens when two overlapping requests change the same key. With `"merge"` the later request
      gets status 409, and with `"overwrite"` its value wins.
    - `key_factory`: makes the value of a new cookie.
    - `ttl`, `durability`: as in `gridctx.Options`.
    - The other keywords describe the cookie, as in every aiohttp-session storage.
    """

    def __init__(
        self,
        store: Store | SyncStore,
        *,
        owner: Callable[[Mapping[str, Any]], str | None] | None = None,
        on_conflict: Literal["merge", "overwrite"] = "merge",
        cookie_name: str = "AIOHTTP_SESSION",
        domain: str | None = None,
        max_age: int | None = None,
        path: str = "/",
        secure: bool | None = None,
        httponly: bool = True,
        samesite: str | None = None,
        key_factory: Callable[[], str] = lambda: secrets.token_hex(16),
        **write_options: Unpack[WriteOptions],
    ) -> None:
        super().__init__(
            cookie_name=cookie_name,
            domain=domain,
            max_age=max_age,
            path=path,
            secure=secure,
            httponly=httponly,
            samesite=samesite,
        )
        check_owner(owner, of="a session's data")
        if on_conflict not in ("merge", "overwrite"):
            raise InvalidError("on_conflict must be 'merge' or 'overwrite'")
        self._store = check_store(store)
        self._options = check_write_options(self._store, write_options) | {"kind": _KIND}
        self._owner, self._on_conflict, self._key_factory = owner, on_conflict, key_factory

    def context_id(self, identity: object) -> str:
        """Return the id of the context for a cookie's value. The id is a hash, so it does not reveal the cookie."""
        secret = json.dumps([self.cookie_name, str(identity)])
        return f"aiohttp-session:{hashlib.sha256(secret.encode()).hexdigest()[:32]}"

    async def new_session(self) -> Session:
        session = _Session(None, data=None, new=True, max_age=self.max_age)
        session.ends_previous = True
        return session

    async def load_session(self, request: web.Request) -> Session:
        cookie = self.load_cookie(request)
        if cookie and (ctx := await self._store.get(self.context_id(cookie))):
            check_format(ctx, _FORMAT)
            created = ctx.state["created"]
            session = _Session(cookie, data={"created": created, "session": ctx.slots}, new=False, max_age=self.max_age)
            if not session.empty:
                session.loaded = _Loaded(ctx.created_at, ctx.to_dict()["slots"])
                return session
        return _Session(None, data=None, new=True, max_age=self.max_age)

    async def save_session(self, request: web.Request, response: web.StreamResponse, session: Session) -> None:
        if not isinstance(session, _Session):
            raise InvalidError("the session must come from `get_session` or `new_session`")
        try:  # a client that hangs up must not stop a logout halfway
            cookie = await shielded(asyncio.create_task(self._save(session, self.load_cookie(request))))
        except ConflictError as error:
            raise web.HTTPConflict(text="Another request changed the session at the same time.") from error
        if cookie is not None:
            self.save_cookie(response, cookie, max_age=session.max_age)

    async def _save(self, session: _Session, cookie: str | None) -> str | None:
        """Return the cookie to set: "" to drop it, or None to leave the browser's alone."""
        if session.max_age is not None and session.max_age <= 0:
            session.invalidate()
        if session.loaded:
            try:
                return await self._merge(session, session.loaded)
            except NotFoundError:
                return None  # it has ended meanwhile, and the browser may have a newer cookie by now
        if session.ends_previous and cookie:
            await self._delete(cookie)
        if session.empty:
            return ""
        if session.new and session.identity is not None:  # the application's choice, by `set_new_identity`
            await self._delete(session.identity)
            return await self._create(str(session.identity), session, dict(session))
        return await self._create(self._key_factory(), session, dict(session))

    async def _merge(self, session: _Session, loaded: _Loaded) -> str | None:
        id, mine = self.context_id(session.identity), dict(session)
        changed = [key for key in loaded.data | mine if _exact(loaded.data, key) != _exact(mine, key)]

        def merge(ctx: Context) -> _Move | None:
            """Change the session where it is, or else change nothing."""
            check_format(ctx, _FORMAT)
            if not ctx.slots or ctx.created_at != loaded.created_at:
                raise NotFoundError(f"context {id!r} has ended")
            data = dict(ctx.slots)
            self._apply(changed, loaded.data, mine, data)
            previous, owner = self._owner_of(ctx.slots), self._owner_of(data)
            if previous not in (None, owner):
                return _Move(ctx.tip, self._left_for(owner, data, changed))
            if not data or owner not in (None, ctx.owner):
                return _Move(ctx.tip, data)
            if _has_lost(ctx.slots, data):
                ctx.forget_history()
            ctx.slots = data
            ctx.state.update(created=max(ctx.state["created"], session.created), saved=int(time.time()))
            return None

        while move := await self._store.update(id, merge, **self._options_for(session) | {"create": False}):
            # The new context comes first, so that an outage in between leaves the session where it was.
            cookie = await self._create(self._key_factory(), session, move.data) if move.data else ""
            with suppress(ConflictError):
                if await self._store.delete(id, expect=move.tip):
                    return cookie
            await self._delete(cookie)  # another request has changed or ended the session meanwhile
        return str(session.identity)

    def _left_for(self, owner: str | None, data: dict[str, Any], changed: list[str]) -> dict[str, Any]:
        """Return what stays when a user leaves: what this request has set, and what it takes to name the next one."""
        for key in [key for key in data if key not in changed]:
            rest = {name: value for name, value in data.items() if name != key}
            with suppress(KeyError):
                if self._owner_of(rest) == owner:
                    data = rest
        return data

    def _apply(self, changed: list[str], base: dict[str, Any], mine: dict[str, Any], stored: dict[str, Any]) -> None:
        for key in changed:
            if key not in mine:  # a removal always stands, since it may be a logout
                stored.pop(key, None)
            elif _exact(stored, key) == _exact(base, key):
                stored[key] = mine[key]
            elif self._on_conflict == "merge":
                raise ConflictError("two requests changed one key of a session", paths=[("slots", key)])
            elif key in stored:  # and so does another request's
                stored[key] = mine[key]

    async def _create(self, cookie: str, session: Session, data: dict[str, Any]) -> str:
        store = view_of(self._store, self._owner_of(data))
        async with store.open(self.context_id(cookie), **self._options_for(session) | {"create": "only"}) as ctx:
            ctx.slots = data
            ctx.state = {MARK: _FORMAT, "created": session.created, "saved": int(time.time())}
        return cookie

    async def _delete(self, identity: object) -> None:
        id = self.context_id(identity)
        if await self._store.get(id):  # a delete leaves a tombstone, even for a cookie that someone made up
            await self._store.delete(id)

    def _owner_of(self, data: dict[str, Any]) -> str | None:
        owner = self._owner(MappingProxyType(data)) if self._owner and data else None
        if owner is not None:
            self._store.as_owner(owner)  # checks it, before the session leaves its old context
        return owner

    def _options_for(self, session: Session) -> Options:
        return self._options | {"ttl": session.max_age or self._options.get("ttl") or math.inf}


def _has_lost(old: Any, new: Any) -> bool:
    """Say whether something has been removed or blanked, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(key not in new or _has_lost(value, new[key]) for key, value in old.items())
    if isinstance(old, list | tuple | set) and isinstance(new, list | tuple | set):
        return any(item not in new for item in old)
    return bool(old) and not new


def _exact(data: dict[str, Any], key: str) -> str | None:
    """Return a key's value in a form to compare: `==` takes 1 for True, and NaN for a change."""
    return json.dumps(to_json({key: data[key]}, name="session"), sort_keys=True) if key in data else None
