"""Time and chance. Tests hand in their own clocks and their own random bytes."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from functools import partial

from gridctx.values.times import MICROSECONDS

_JUMP = 60 * MICROSECONDS
_DOUBT_FOR = 30.0


def _wall_clock() -> int:
    return time.time_ns() // 1000


# Unlike `time.monotonic`, these clocks go on while the machine sleeps.
if sys.platform == "linux":
    _elapsed = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    _elapsed = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    _elapsed = time.monotonic


class Runtime:
    """`wall_clock` gives microseconds since the epoch, and `elapsed` seconds since any moment."""

    def __init__(
        self,
        wall_clock: Callable[[], int] = _wall_clock,
        random: Callable[[int], bytes] = os.urandom,
        elapsed: Callable[[], float] = _elapsed,
    ) -> None:
        self.random = random
        self.elapsed = elapsed
        self._wall_clock = wall_clock
        self._offset = self._first_offset = wall_clock() - int(elapsed() * MICROSECONDS)
        self._started = elapsed()
        self._jumped_at: float | None = None

    def now(self) -> int:
        """Return the time of day, which serves display, expiry and locks, and never order.

        A jump of over a minute is believed only once it has lasted. A clock that is a year ahead for a moment would
        otherwise expire every context that has a ttl.
        """
        wall, elapsed = self._wall_clock(), self.elapsed()
        offset = wall - int(elapsed * MICROSECONDS)
        if abs(offset - self._offset) > _JUMP and not self._is_correction(offset, elapsed):
            if self._jumped_at is None:
                self._jumped_at = elapsed
            if elapsed - self._jumped_at < _DOUBT_FOR:
                return self._offset + int(elapsed * MICROSECONDS)
        self._offset, self._jumped_at = offset, None
        return wall

    def nonce(self) -> bytes:
        return self.random(8)

    async def back_off(self, attempt: int, longest: float = 0.25) -> None:
        """Wait a random part of a time that doubles with each attempt, from 2 ms."""
        await asyncio.sleep(min(0.002 * 2 ** min(attempt, 16), longest) * (self.random(1)[0] + 1) / 256)

    def _is_correction(self, offset: int, elapsed: float) -> bool:
        """A process may have started during a jump. So at first it believes one backwards, and the way back from it."""
        return elapsed - self._started < _DOUBT_FOR and offset < self._first_offset + _JUMP
