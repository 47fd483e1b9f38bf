"""Two ways in which concurrent tasks share work: a line per key, and batches."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

from gridctx.errors import CorruptError, InvalidError, OutcomeUnknownError

T = TypeVar("T")
R = TypeVar("R")


class Line(Generic[T]):
    """The tasks at work on one key. They take `lock` in turn, and share `value` while any of them is there."""

    __slots__ = ("_key", "_lines", "_tasks", "lock", "value")

    def __init__(self, lines: dict[str, "Line[T]"], key: str, value: T) -> None:
        self._lines, self._key, self._tasks = lines, key, 0
        self.lock = asyncio.Lock()
        self.value = value

    @property
    def is_shared(self) -> bool:
        return self._tasks > 1

    def __enter__(self) -> "Line[T]":
        self._tasks += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._tasks -= 1
        if not self._tasks:
            del self._lines[self._key]


class Lines(Generic[T]):
    """`with lines.join(key) as line` gives the key's line, which lasts until its last task leaves."""

    def __init__(self, make_value: Callable[[], T]) -> None:
        self._make_value = make_value
        self._lines: dict[str, Line[T]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def join(self, key: str) -> Line[T]:
        if key not in self._lines:
            self._lines[key] = Line(self._lines, key, self._make_value())
        return self._lines[key]


class Batcher(Generic[T, R]):
    """Sends items together: those that arrive while one batch is under way make the next.

    So nobody waits for a batch to fill, and an item is always sent after it was handed in.
    """

    def __init__(
        self,
        send: Callable[[list[T]], Awaitable[Sequence[R]]],
        spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"],
        most: int,
    ) -> None:
        self._send, self._spawn, self._most = send, spawn, most
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._sender: asyncio.Task[None] | None = None

    def one(self, item: T) -> "asyncio.Future[R]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._sender is None or self._sender.done():
            self._sender = self._spawn(self._drain())
        return future

    async def many(self, items: Sequence[T]) -> list[R]:
        return await asyncio.gather(*map(self.one, items))

    async def _drain(self) -> None:
        while self._waiting:
            batch = self._waiting[: self._most]
            await self._deliver([(item, future) for item, future in batch if not future.done()])
            del self._waiting[: len(batch)]

    def abandon(self) -> None:
        """Fail what is waiting, once the sender has been cancelled."""
        waiting, self._waiting = self._waiting, []
        for _, future in waiting:
            if not future.done():
                future.set_exception(OutcomeUnknownError("the store is closed"))

    async def _deliver(self, batch: list[tuple[T, "asyncio.Future[R]"]]) -> None:
        try:
            results = await self._send([item for item, _ in batch]) if batch else []
        except Exception as error:
            for item, future in batch:
                if isinstance(error, CorruptError | InvalidError) and len(batch) > 1:  # it must not fail its neighbours
                    await self._deliver([(item, future)])
                elif not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
