"""Deadlines that share timers. Nearly none is ever reached, so setting one has to cost next to nothing."""

import asyncio
import contextvars


class Deadline:
    """As `asyncio.timeout`, for a plain `with`: it cancels the task, and turns that into `TimeoutError`."""

    __slots__ = ("_cancelling", "_group", "_task", "has_passed")

    def __init__(self, group: dict["Deadline", None], task: "asyncio.Task[object]") -> None:
        self._group, self._task = group, task
        self.has_passed = False

    def __enter__(self) -> "Deadline":
        self._cancelling = self._task.cancelling()
        self._group[self] = None
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: object) -> None:
        del self._group[self]
        if self.has_passed and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def expire(self) -> None:
        self.has_passed = True
        self._task.cancel()


class Deadlines:
    """`timeout` is cut into `steps`. The deadlines that fall in one step pass together, at its start."""

    def __init__(self, loop: asyncio.AbstractEventLoop, timeout: float, steps: int) -> None:
        self._loop, self._timeout, self._step = loop, timeout, timeout / steps
        self._groups: dict[int, dict[Deadline, None]] = {}

    def start(self, extra: float = 0) -> Deadline:
        """Return the running task's deadline, `timeout + extra` seconds from now."""
        loop = self._loop
        step = int((loop.time() + self._timeout + extra) / self._step)
        if (group := self._groups.get(step)) is None:
            group = self._groups[step] = {}
            # An empty context, or the timer would keep its caller's turn in memory.
            loop.call_at(step * self._step, self._expire, step, context=contextvars.Context())
        task = asyncio.current_task(loop)
        assert task is not None
        return Deadline(group, task)

    def _expire(self, step: int) -> None:
        for deadline in self._groups.pop(step):
            deadline.expire()
