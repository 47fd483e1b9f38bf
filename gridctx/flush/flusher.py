"""When contexts are flushed, and the commits that this replica keeps until they are.

A commit is kept from its acknowledgement until a flush that began after that has succeeded. Until then its context is
due, or is being flushed. The flushes of one context run one at a time, and each serves all who asked before it began.
"""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from gridctx.chain.head import Head
from gridctx.chain.keys import describe
from gridctx.chain.record import HEADER_SIZE
from gridctx.errors import GridctxError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.flush.flush import Flush, Flushed
from gridctx.flush.reconcile import Kept
from gridctx.runtime.clock import Tasks
from gridctx.runtime.queues import Lines
from gridctx.runtime.tracing import start_span
from gridctx.tiers.shared import Tiers
from gridctx.values.times import MICROSECONDS

log = logging.getLogger("gridctx")

_AT_ONCE = 256
_OVERSIZE = 2  # times `seal_bytes`: a head that grows so fast is sealed without waiting for the next flush
_BYTES_PER_KEPT = 500  # what its Python objects take beyond its stored size


class BacklogError(GridctxError):
    """Too much is waiting for the archive."""


@dataclass(slots=True)
class _Latest:
    """The last flush in a context's line, which also serves whoever asked before it began."""

    began: int = -1
    flushed: Flushed | None = None


class Flusher:
    def __init__(self, tiers: Tiers, flush: Flush) -> None:
        self._tiers, self._flush, self._settings = tiers, flush, tiers.settings
        self._kept: dict[str, list[tuple[float, Kept]]] = {}  # with the time of acknowledgement
        self._kept_bytes = 0
        seal_bytes = self._settings.seal_bytes
        self._oversize = min(_OVERSIZE * seal_bytes, (seal_bytes + self._settings.max_head_bytes) // 2)
        # Dicts serve as sets that keep their order.
        self._due: dict[str, None] = {}
        self._read: dict[str, None] = {}
        self._oversized: dict[str, None] = {}
        self._reported: set[str] = set()
        self._has_oversized = asyncio.Event()
        self._failure: GridctxError | None = None
        self._lines = Lines(_Latest)
        self._ticks = count()
        self._loops = Tasks(tiers.loop)

    def start(self) -> None:
        self._loops.spawn(self._flush_regularly())
        self._loops.spawn(self._seal_promptly())
        self._loops.spawn(self._report_age())

    async def stop(self) -> None:
        await self._loops.cancel()
        self._tiers.metrics.report_oldest_unflushed(self, 0)

    def keep(self, key: str, kept: Kept, head: Head) -> None:
        """Take an acknowledged commit, and the head as it was with that commit as its newest."""
        self._kept.setdefault(key, []).append((self._tiers.time(), kept))
        self._kept_bytes += len(kept.body) + _BYTES_PER_KEPT
        self._due[key] = None
        # Every turn sends the head, so keep it small. Only the commit that takes it past a multiple of the limit asks,
        # or each replica that writes to it would make the same blocks.
        unsealed = head.unsealed_bytes
        if unsealed >= self._oversize and unsealed % self._oversize < len(kept.body) + HEADER_SIZE:
            self._oversized[key] = None
            self._has_oversized.set()

    @property
    def has_work(self) -> bool:
        return bool(self._kept or self._due)

    def take_over(self, ended: "Flusher") -> None:
        """Take on what the flusher of an earlier event loop could not flush."""
        for key, waiting in ended._kept.items():
            self._kept.setdefault(key, []).extend((self._tiers.time(), kept) for _, kept in waiting)
        self._kept_bytes += ended._kept_bytes
        self._due |= dict.fromkeys([*ended._due, *ended._kept])

    def mark(self, key: str) -> None:
        """Flush this context soon."""
        self._due[key] = None

    def keys_of(self, owner: str | None) -> list[str]:
        """Return the contexts of one owner, or of anyone, for which commits are kept. The grid may have lost them."""
        return [key for key, waiting in self._kept.items() if owner in (None, waiting[-1][1].owner)]

    def backlog(self) -> tuple[int, float, GridctxError | None]:
        """Return how many commits are kept, the age of the oldest, and why flushes are failing."""
        return sum(map(len, self._kept.values())), self._oldest_age(), self._failure if self.has_work else None

    def note_use(self, key: str, head: Head) -> None:
        """Keep a context that is only read from being evicted, without a write for every read."""
        if self._tiers.runtime.now() - head.used_at > self._settings.idle_after * MICROSECONDS / 4:
            self._due[key] = self._read[key] = None

    def check_room(self, key: str, head: Head, size: int) -> None:
        """Raise `BacklogError` if a commit has to wait for a flush."""
        settings = self._settings
        if head.unsealed_bytes >= settings.max_head_bytes:
            raise BacklogError(f"{describe(key)} has reached max_head_bytes ({settings.max_head_bytes})")
        if self._kept_bytes and self._kept_bytes + size > settings.max_unflushed_bytes:
            raise BacklogError(f"this replica has reached max_unflushed_bytes ({settings.max_unflushed_bytes})")

    async def relieve(self, key: str, backlog: BacklogError) -> None:
        """Make room, or refuse at once if flushes are failing."""
        if self._failure:
            self.mark(key)
            raise BacklogError(f"{backlog}, and flushes are failing: {self._failure}")
        if (await self.flush(key)).archived.unsealed_bytes >= self._settings.max_head_bytes:
            raise BacklogError(f"{backlog}, and cannot be sealed because a block is damaged")
        await self._flush_quietly(self._kept)

    async def flush(self, key: str) -> Flushed:
        """Return once the archive has every commit that was acknowledged before this call."""
        asked = next(self._ticks)
        with self._lines.join(key) as line:
            async with line.lock:
                latest = line.value
                if latest.flushed is None or latest.began < asked:
                    began = next(self._ticks)
                    latest.flushed, latest.began = await self._flush_now(key), began
                return latest.flushed

    async def flush_all(self) -> None:
        """Flush all that this replica has written, and raise the first failure."""
        for error in (await self._flush_many({**self._due, **self._kept})).values():
            raise error

    async def _flush_now(self, key: str) -> Flushed:
        # Before the grid is read: a commit acknowledged after that would seem to be missing from it.
        waiting = list(self._kept.get(key, ()))
        touches = self._read.pop(key, False) is None
        self._due.pop(key, None)
        span = start_span("gridctx.flush", key)
        try:
            flushed = await self._flush.run(key, [kept for _, kept in waiting], touches=touches)
        except BaseException as error:
            if waiting or not isinstance(error, InvalidError):  # a namespace that is refused will stay so
                self._due[key] = None
            if isinstance(error, UnavailableError | OutcomeUnknownError):
                self._failure = error
            if span:
                span.fail(error)
            raise
        finally:
            if span:
                span.end(commits=len(waiting))
        self._failure = None
        self._reported.discard(key)
        now = self._tiers.time()
        for acknowledged, kept in waiting:
            self._tiers.metrics.flush_lag.observe(now - acknowledged)
            self._kept_bytes -= len(kept.body) + _BYTES_PER_KEPT
        if waiting:
            del self._kept[key][: len(waiting)]
            if not self._kept[key]:
                del self._kept[key]
        return flushed

    async def _flush_many(self, keys: Iterable[str]) -> dict[str, Exception]:
        errors: dict[str, Exception] = {}
        remaining = iter(todo := list(keys))

        async def work() -> None:
            for key in remaining:
                try:
                    with self._tiers.deadline():
                        await self.flush(key)
                except TimeoutError:
                    errors[key] = self._failure = UnavailableError(self._tiers.silence())
                except Exception as error:
                    errors[key] = error

        await asyncio.gather(*(work() for _ in range(min(len(todo), _AT_ONCE))))
        return errors

    async def _flush_quietly(self, keys: Iterable[str]) -> None:
        errors = await self._flush_many(keys)
        self._tiers.metrics.upkeep_failures.inc(len(errors))
        if new := [key for key in errors if key not in self._reported]:
            self._reported.update(new)
            error = errors[new[0]]
            log.warning(
                "Could not flush %s and %d more; will keep trying: %s",
                *(describe(new[0]), len(new) - 1, error),
                exc_info=None if isinstance(error, GridctxError) else error,
            )

    async def _flush_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._settings.flush_interval / 2)  # the other half is for the flush itself
            await self._flush_quietly(self._due)

    async def _seal_promptly(self) -> None:
        while True:
            await self._has_oversized.wait()
            self._has_oversized.clear()
            keys, self._oversized = self._oversized, {}
            if not self._failure:
                await self._flush_quietly(keys)

    async def _report_age(self) -> None:
        while True:  # on its own, because it matters most when a flush hangs
            await asyncio.sleep(min(self._settings.flush_interval, 1) / 3)
            self._tiers.metrics.report_oldest_unflushed(self, self._oldest_age())

    def _oldest_age(self) -> float:
        now = self._tiers.time()
        return now - min((waiting[0][0] for waiting in self._kept.values()), default=now)
