"""Work that outlives the call that started it."""

import asyncio
import contextvars
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_CANCEL_AGAIN_AFTER = 0.1  # since a driver may swallow a cancellation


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
        while self._running:
            running = list(self._running)
            for work in running:
                if isinstance(work, asyncio.Task):
                    work.cancel()
                else:
                    self.leave(work)
            await asyncio.wait(running, timeout=_CANCEL_AGAIN_AFTER)


async def cancel_and_wait(tasks: Collection["asyncio.Future[Any]"]) -> None:
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=_CANCEL_AGAIN_AFTER)
