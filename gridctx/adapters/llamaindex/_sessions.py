"""The contexts that hold sessions: their mark, and reading and changing them from any event loop or none."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

from gridctx import Context, InvalidError, NotFoundError, Store, SyncContext, SyncStore
from gridctx.adapters._arguments import Keeping, check_keeping, check_store
from gridctx.runtime.blocking import run_blocking, settled

T = TypeVar("T")
Session = Context | SyncContext

_MARK = "gridctx.format"
_FORMAT = "llamaindex/1"


class Sessions:
    """Each call is written once, with `await`. On a sync store it never suspends."""

    def __init__(self, store: Store | SyncStore, keeping: Keeping) -> None:
        self._store = store
        self._options = check_keeping(check_store(store), keeping)

    async def read(self, key: str) -> Session | None:
        session: Session | None = await settled(self._store.get(key))
        if session:
            _check_format(session)
        return session

    async def write(self, key: str, change: Callable[[Session], T], *, create: bool = True) -> T:
        """Commit a change to the newest state. It runs again if anyone else commits first."""

        def run(session: Session) -> T:
            _check_format(session)
            if create:
                session.state[_MARK] = _FORMAT
            return change(session)

        options = self._options | {"create": create}
        result: T = await settled(self._store.update(key, run, **options))
        return result

    async def edit(self, key: str, change: Callable[[Session], T]) -> T | None:
        """As `write`, but an absent session stays absent."""
        try:
            return await self.write(key, change, create=False)
        except NotFoundError:
            return None

    async def keys(self) -> list[str]:
        """Return the ids of the sessions that have messages."""
        await settled(self._store.flush())  # at grid durability, the counts in the listing lag
        store = self._store
        summaries = [summary async for summary in store.list()] if isinstance(store, Store) else store.list()
        keys = []
        for key in dict.fromkeys(summary.id for summary in summaries if summary.message_count):
            session: Session | None = await settled(store.get(key))
            if session and session.state.get(_MARK) == _FORMAT:
                keys.append(key)
        return keys


class Bridge:
    """Runs work on sessions where its connection will last.

    `Memory`'s plain methods run the async ones in event loops that they drop or leave stopped, where nothing would be
    flushed or closed. So only the loop in which the adapter was made gets the async store; all else uses its thread.
    """

    def __init__(self, store: object, keeping: Keeping) -> None:
        checked = check_store(store)
        self._async, self._sync = Sessions(checked, keeping), Sessions(checked.as_sync(), keeping)
        try:
            self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None

    def __deepcopy__(self, memo: object) -> Self:
        """A workflow copies its state, memory included, to edit it."""
        return self

    def block_on(self, work: Callable[[Sessions], Coroutine[Any, Any, T]]) -> T:
        return run_blocking(work(self._sync))

    async def run(self, work: Callable[[Sessions], Coroutine[Any, Any, T]]) -> T:
        if asyncio.get_running_loop() is self._loop:
            return await work(self._async)
        return await asyncio.to_thread(self.block_on, work)


def _check_format(session: Session) -> None:
    mark = session.state.get(_MARK)
    if mark != _FORMAT and (mark is not None or session.messages):
        raise InvalidError(f"context {session.id!r} is not in the format {_FORMAT}; use another id or namespace")
