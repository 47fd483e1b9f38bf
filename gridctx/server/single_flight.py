"""One call to the store on behalf of all who need its answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from gridctx.runtime.cancellation import has_failed, shielded

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """At most one call runs at a time. Those who wait for it share its failure, which is not kept."""

    def __init__(self, call: Callable[[], Awaitable[T]]) -> None:
        self._call = call
        self._latest: asyncio.Future[T] | None = None
        self._began = 0.0

    async def get(self, max_age: float) -> T:
        """Return the answer of a call that began at most `max_age` seconds ago."""
        earliest = time.monotonic() - max_age
        while True:
            latest = self._latest
            if latest is None or (latest.done() and (self._began < earliest or has_failed(latest))):
                self._began = time.monotonic()
                self._latest = latest = asyncio.ensure_future(self._call())
            is_recent = self._began >= earliest
            answer = await shielded(latest)
            if is_recent:
                return answer
