"""A queue for each key, in which tasks take turns."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class KeyQueue(Generic[T]):
    """The tasks at work on one key. They take `lock` in turn, and share `value` while any of them is there."""

    __slots__ = ("_key", "_queues", "_tasks", "lock", "value")

    def __init__(self, queues: dict[str, "KeyQueue[T]"], key: str, value: T) -> None:
        self._queues, self._key, self._tasks = queues, key, 0
        self.lock = asyncio.Lock()
        self.value = value

    def __enter__(self) -> "KeyQueue[T]":
        self._tasks += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._tasks -= 1
        if not self._tasks:
            del self._queues[self._key]


class KeyQueues(Generic[T]):
    """`with queues.join(key) as queue` gives the key's queue, which lasts until its last task leaves."""

    def __init__(self, make_value: Callable[[], T]) -> None:
        self._make_value = make_value
        self._queues: dict[str, KeyQueue[T]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._queues

    def join(self, key: str) -> KeyQueue[T]:
        if key not in self._queues:
            self._queues[key] = KeyQueue(self._queues, key, self._make_value())
        return self._queues[key]
