"""Time, chance and background tasks. Tests hand in their own clock and their own random bytes."""

import asyncio
import contextvars
import os
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def _wall_clock() -> int:
    return time.time_ns() // 1000


class Runtime:
    """`now` gives microseconds since the epoch. It serves display, expiry and leases, and never order."""

    def __init__(self, now: Callable[[], int] = _wall_clock, random: Callable[[int], bytes] = os.urandom) -> None:
        self.now = now
        self.random = random

    def nonce(self) -> bytes:
        return self.random(8)

    async def back_off(self, attempt: int, longest: float = 0.25) -> None:
        """Wait a random part of a time that doubles with each attempt, from 2 ms."""
        await asyncio.sleep(min(0.002 * 2 ** min(attempt, 16), longest) * (self.random(1)[0] + 1) / 256)


class Tasks:
    """Work that outlives the call that started it."""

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
            await asyncio.wait(running, timeout=0.1)  # and again, since a driver may swallow a cancellation
