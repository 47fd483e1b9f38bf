"""Work that outlives the call that started it."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any, TypeVar

from gridctx.runtime.cancellation import cancel_and_wait

T = TypeVar("T")


class Tasks:
    """A group of tasks, to wait for or to cancel together."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._running: dict[asyncio.Future[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        # An empty context, or the task would keep its caller's turn in memory.
        task = self._loop.create_task(work, context=contextvars.Context())
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        return task

    def enter(self) -> "asyncio.Future[None]":
        """Count in work that its caller does in its own task. The future is done when that calls `leave`."""
        work = self._loop.create_future()
        self._running[work] = None
        return work

    def leave(self, work: "asyncio.Future[None]") -> None:
        self._running.pop(work, None)
        if not work.done():
            work.set_result(None)

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(list(self._running))

    async def cancel(self) -> None:
        while running := list(self._running):
            for work in running:
                if not isinstance(work, asyncio.Task):
                    self.leave(work)
            await cancel_and_wait(running)
            await asyncio.sleep(0)  # for the tasks that have ended to leave the group
