"""The SDK's `Session` protocol, and the two hooks by which its compaction replaces items in one step."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from copy import deepcopy
from datetime import datetime
from itertools import dropwhile
from typing import Any, NamedTuple, TypeVar, Unpack

from gridctx import ConflictError, Context, InvalidError, NotFoundError, Store, SyncStore
from gridctx.adapters._arguments import Keeping, check_keeping, check_store
from gridctx.adapters.openai_agents.conversation import Conversation
from gridctx.lazy import extra

with extra("openai-agents"):
    from agents import TResponseInputItem as Item
    from agents.memory import (
        SessionABC,
        SessionSettings,
        await_session_mutation,
        coerce_session_settings,
        resolve_session_limit,
    )


T = TypeVar("T")


class _Snapshot(NamedTuple):
    items: list[Item]
    complete: bool
    replace_suffix: Callable[[int, list[Item]], Awaitable[bool]]


class _Known(NamedTuple):
    """Where the context stands if nobody else has written since this object first read it."""

    created_at: datetime | None = None
    version: int = 0


class GridctxSession(SessionABC):
    """A session whose items are the messages of the context `session_id`.

    A change that has begun is finished before a cancellation is passed on.
    """

    def __init__(
        self,
        session_id: str,
        store: Store | SyncStore,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        **keeping: Unpack[Keeping],
    ) -> None:
        if not isinstance(session_id, str):
            raise InvalidError(f"session_id must be text, not {type(session_id).__name__}")
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or {})
        self._store = check_store(store)
        self._conversation = Conversation(self._store, session_id, check_keeping(self._store, keeping))
        self._known: _Known | None = None

    def lock(self, *, wait: float | None = None) -> AbstractAsyncContextManager[None]:
        """Keep other locked runs out, for `async with`. After `wait` seconds, or the store's `lock_wait`, give up.

        If the lock runs out and another run takes it, this session's writes raise `ConflictError`.
        """
        return self._conversation.lock(wait)

    async def get_items(self, limit: int | None = None) -> list[Item]:
        """Return the newest `limit` items, or all of them, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        if window := self._take_history_window():
            window.limit = limit  # behind a wrapper, the runner has no other way to know that calls may be cut off
        if limit is None:
            ctx = await self._conversation.get()
            self._known = self._known or (_Known(ctx.created_at, ctx.version) if ctx else _Known())
            return ctx.messages if ctx else []
        self._known = self._known or await self._look()
        return await self._conversation.tail(max(limit, 0))

    _windowed_get_items = get_items

    async def add_items(self, items: list[Item]) -> None:
        """Append all of the items or none."""
        if not isinstance(items, list | tuple) or not all(isinstance(item, dict) for item in items):
            raise InvalidError("add_items takes a list of dicts")
        if items:
            was_known = self._known is not None  # a first read that overlaps this may count its commit already
            await await_session_mutation(self._conversation.append(items))
            if was_known and self._known:
                self._known = self._known._replace(version=self._known.version + 1)

    async def pop_item(self) -> Item | None:
        """Remove the newest item and return it. No two callers get the same one."""
        popped: Item | None = None
        with suppress(NotFoundError):
            popped = await self._edit(lambda ctx: ctx.messages.pop() if ctx.messages else None)
        if popped is not None:
            self._known = None
        return popped

    async def clear_session(self) -> None:
        """Delete the context. Inside `lock`, only empty its messages."""
        is_gone = await await_session_mutation(self._conversation.clear())
        self._known = _Known() if is_gone else await self._look()

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[Item], bool] | None = None
    ) -> _Snapshot | None:
        """For automatic compaction. Items that arrive while the summary is being written stay after it."""
        if self._transforms_items():
            return None
        read = await self._conversation.get()
        messages = read.messages if read else []
        first = max(len(messages) - limit, 0)

        async def replace_suffix(start: int, summary: list[Item]) -> bool:
            start, end = first + start, len(messages)

            def replace(ctx: Context) -> bool:
                if not read or ctx.created_at != read.created_at or ctx.messages[start:end] != messages[start:]:
                    return False
                earlier = ctx.messages[:start]
                ctx.messages[:end] = [*(dropwhile(prune_prefix, earlier) if prune_prefix else earlier), *copy]
                return True

            copy, self._known = deepcopy(summary), None
            return start < end and await self._edit(replace)

        return _Snapshot(deepcopy(messages[first:]), first == 0, replace_suffix)

    async def _atomic_replace_items(self, items: list[Item]) -> bool:
        """For `run_compaction()`, which summarises its own cache of what it has read and added through this object.

        The SDK does not check that cache against the store. It drops it after an error, so a second call starts afresh.
        """
        if self._transforms_items():
            return False
        known, self._known = self._known, None

        def replace(ctx: Context) -> _Known:
            if not known or known.version != ctx.version or known.created_at not in (None, ctx.created_at):
                raise ConflictError(
                    f"context {self.session_id!r} has changed since it was read; "
                    "compact it again with compaction_mode 'input'"
                )
            commits = ctx.messages != items
            ctx.messages[:] = deepcopy(items)
            return _Known(ctx.created_at, ctx.version + commits)

        self._known = await self._edit(replace)
        return True

    async def _edit(self, change: Callable[[Context], T]) -> T:
        return await await_session_mutation(self._conversation.edit(change))

    async def _look(self) -> _Known:
        try:
            summary = await self._store.append(self.session_id, create=False)  # of nothing: it only reads the head
        except NotFoundError:
            return _Known()
        return _Known(summary.created_at, summary.version)

    def _transforms_items(self) -> bool:
        """Say whether a subclass stands between the SDK and the stored items. The hooks must not go around it."""
        kind = type(self)
        return kind.get_items is not GridctxSession.get_items or kind.add_items is not GridctxSession.add_items
