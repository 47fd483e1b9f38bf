"""Live replies without `await`."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Self

from gridctx.chain.reply_endings import Ending
from gridctx.live import Following
from gridctx.replies.pages import Chunk
from gridctx.runtime.cancellation import has_failed
from gridctx.runtime.loop_thread import Caller, LoopThread

_END = object()
_TIME_TO_CLOSE = 0.05


class SyncFollowing:
    """A `Following` without `await`. Its reply has been looked up already."""

    def __init__(self, following: Following, thread: LoopThread) -> None:
        self._following, self._thread = following, thread
        self._ready = deque[Chunk]()
        self.reply, self.was_live = following.reply, following.was_live

    @property
    def ending(self) -> Ending | None:
        return None if self._ready else self._following.ending

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while not self._ready:
            if self.ending:
                raise StopIteration
            self._ready.extend(self.read())
        return self._ready.popleft()

    def read(self) -> list[Chunk]:
        chunks = list(self._ready)
        self._ready.clear()
        return chunks or self._thread.run(self._following.read)

    def close(self) -> None:
        """Stop following now, as `Following.aclose` does."""
        self._thread.clean_up(self._following.aclose, waits=True)


async def in_thread(generate: Callable[[], Iterable[object]]) -> AsyncIterator[object]:
    """Yield what a plain generator does, in a thread of its own.

    A thread cannot be cancelled. So the reply ends without it, and the generator is closed at its next `yield`.
    """
    caller = Caller()

    def serve() -> None:
        while errand := caller.inbox.get():
            errand()

    threading.Thread(target=contextvars.copy_context().run, args=[serve], name="gridctx-reply", daemon=True).start()
    chunks = None

    def step() -> object:
        nonlocal chunks
        chunks = chunks or iter(generate())
        return next(chunks, _END)

    def close() -> None:
        caller.inbox.put(None)
        if closer := getattr(chunks, "close", None):
            closer()

    try:
        while (chunk := await caller.ask(step)) is not _END:
            yield chunk
    finally:
        closing = asyncio.ensure_future(caller.ask(close))
        closing.add_done_callback(has_failed)
        await asyncio.wait([closing], timeout=_TIME_TO_CLOSE)
        closing.cancel()
