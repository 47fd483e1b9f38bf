"""A SQLite connection on a thread of its own.

The thread never waits for the file's lock. A job that finds it taken fails at once, and its task waits and
sends it again. So the wait can be cancelled, and reads go past a write that is waiting.
"""

import asyncio
import queue
import random
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from gridctx.backends.sqlite.file import STORE, Schema, connect
from gridctx.backends.sqlite.forks import closed_for_forks
from gridctx.errors import CorruptError, GridctxError, OutcomeUnknownError, UnavailableError

T = TypeVar("T")
Job = Callable[[sqlite3.Connection], T]
_Queue = queue.SimpleQueue[tuple[Job[Any] | None, Future[Any]]]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


class _BusyError(Exception):
    """Another connection has the lock, and the job has changed nothing."""


class Worker:
    """Runs jobs in order. A job is one statement or one transaction, and can be run again."""

    def __init__(self, path: Path, *, synced: bool, schema: Schema = STORE) -> None:
        self.address = f"sqlite:///{path}"
        self._path = path
        self._synced, self._schema = synced, schema
        self._jobs: _Queue | None = None
        self._thread: threading.Thread
        self._waiting_reads = asyncio.Lock()
        self._waiting_writes = asyncio.Lock()

    async def open(self) -> None:
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()  # looked up now, since gevent may have replaced it
            # A daemon, so that a store which is never closed does not keep its process alive.
            self._thread = threading.Thread(target=self._serve, args=[self._jobs], name="gridctx-sqlite", daemon=True)
            self._thread.start()
        await self.read(lambda connection: None)  # the first job connects

    async def close(self) -> None:
        jobs, self._jobs = self._jobs, None
        if jobs is not None:
            thread, closed = self._thread, Future[None]()
            jobs.put((None, closed))
            await asyncio.wrap_future(closed)
            thread.join()  # it has nothing left to do but return

    async def read(self, job: Job[T]) -> T:
        return await self._persist(job, self._waiting_reads, UnavailableError)

    async def write(self, job: Job[T]) -> T:
        return await self._persist(job, self._waiting_writes, OutcomeUnknownError)

    async def _persist(self, job: Job[T], waiting: asyncio.Lock, failure: type[GridctxError]) -> T:
        try:
            return await self._try(job, failure)
        except _BusyError:
            pause = _FIRST_PAUSE
        async with waiting:  # one task polls, and the others queue behind it
            while True:
                try:
                    return await self._try(job, failure)
                except _BusyError:
                    await asyncio.sleep(random.uniform(0, pause))  # noqa: S311  # jitter
                    pause = min(2 * pause, _LONGEST_PAUSE)

    async def _try(self, job: Job[T], failure: type[GridctxError]) -> T:
        if self._jobs is None:
            raise UnavailableError(f"{self.address} is not open")
        result: Future[T] = Future()
        self._jobs.put((job, result))
        try:
            return await asyncio.wrap_future(result)
        except sqlite3.Error as error:
            raise self._translate(error, failure) from None
        except UnicodeDecodeError:
            raise CorruptError(f"{self.address} holds text that is not UTF-8") from None

    def _translate(self, error: sqlite3.Error, failure: type[GridctxError]) -> Exception:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                return _BusyError()
            case sqlite3.SQLITE_NOTADB:
                return CorruptError(f"{self._path} is not a SQLite database")
            case sqlite3.SQLITE_CORRUPT:
                return CorruptError(f"{self._path} is damaged: {error}")
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
                failure = UnavailableError
        return failure(f"{self.address} failed: {error}")

    def _serve(self, jobs: _Queue) -> None:
        with closed_for_forks(lambda: connect(self._path, synced=self._synced, schema=self._schema)) as connection:
            while True:
                job, result = jobs.get()
                is_wanted = result.set_running_or_notify_cancel()
                if job is None:
                    break
                if is_wanted:
                    try:
                        result.set_result(connection.run(job))
                    except Exception as error:
                        result.set_exception(error)
                del job, result  # or an idle thread would keep the last values in memory
        if is_wanted:
            result.set_result(None)
