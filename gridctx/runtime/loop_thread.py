"""The thread in which a sync store's event loop runs.

Ctrl-C can strike the calling thread between any two steps of Python code. So that thread waits on a `SimpleQueue`,
which is written in C: a `concurrent.futures.Future` can be left with its lock in the wrong state.
"""

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401  # so that its exit hook is older than ours, and runs after it
import logging
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from gridctx.errors import GridctxError, InvalidError, OutcomeUnknownError, UnavailableError

T = TypeVar("T")

log = logging.getLogger("gridctx")

_LONGEST_WAIT_TO_FORK = 5.0


class _Connection(Protocol):
    async def close(self) -> None: ...

    async def prepare_to_exit(self) -> None: ...


class _Running(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: threading.Thread


_mutex = threading.RLock()
_running: dict["LoopThread", _Running] = {}
_inherited: list[_Running] = []  # closing a parent's loop would unregister the parent's sockets
_forked = threading.Event()


class Caller:
    """A thread that is waiting for a call, and can do errands for it meanwhile."""

    def __init__(self) -> None:
        # Errands, then None. The class is looked up now, since gevent may have replaced it after our import.
        self.inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def ask(self, errand: Callable[[], T]) -> T:
        """Run a plain function in the waiting thread."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def settle(how: Callable[[Any], None], outcome: object) -> None:
            if not answer.done():
                how(outcome)

        def do() -> None:
            try:
                reply = partial(settle, answer.set_result, errand())
            except StopIteration as error:  # which no future can hold
                reply = partial(settle, answer.set_exception, RuntimeError(f"the function raised {error!r}"))
            except Exception as error:
                reply = partial(settle, answer.set_exception, error)
            with suppress(RuntimeError):  # the store has been closed, and the call has ended
                answer.get_loop().call_soon_threadsafe(reply)

        self.inbox.put(do)
        return await answer


class LoopThread:
    """Started on first use in each process."""

    def __init__(self, connection: _Connection) -> None:
        self.connection = connection

    @property
    def runs_elsewhere(self) -> bool:
        return self in _running and self._can_wait()

    def run(self, call: Callable[[], Awaitable[T]], caller: Caller | None = None) -> T:
        if not self._can_wait():
            raise UnavailableError("a sync store cannot be used from a finaliser, or while the interpreter exits")
        inbox = (caller or Caller()).inbox
        started: list[asyncio.Task[T]] = []

        async def work() -> T:
            return await call()

        def start() -> None:
            started.append(asyncio.create_task(work()))
            started[0].add_done_callback(end)

        def end(task: "asyncio.Task[T]") -> None:
            if not task.cancelled():
                task.exception()  # or asyncio would log it, if the caller has gone
            inbox.put(None)

        try:
            with _mutex:
                self._loop().call_soon_threadsafe(start)
            while errand := inbox.get():
                errand()
        except BaseException:
            # In Python 3.14, Ctrl-C can strike after `with` has taken a lock but before it is bound to release it.
            with suppress(RuntimeError):
                _mutex.release()
            with _mutex:
                if running := _running.get(self):
                    running.loop.call_soon_threadsafe(lambda: [task.cancel() for task in started])
            raise
        if started[0].cancelled():
            raise OutcomeUnknownError("the store was closed during this call")
        return started[0].result()

    async def call(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """As `run`, from any event loop, which goes on meanwhile."""
        with _mutex:
            loop = self._loop()
            elsewhere = None if loop is asyncio.get_running_loop() else asyncio.run_coroutine_threadsafe(call(), loop)
        return await (call() if elsewhere is None else asyncio.wrap_future(elsewhere))

    def clean_up(self, call: Callable[[], Coroutine[Any, Any, object]], *, waits: bool) -> None:
        """Run a call if the loop is running, and wait for it only if that is both wanted and possible."""
        if running := _running.get(self):
            if waits and self._can_wait():
                self.run(call)
            elif not sys.is_finalizing():
                with suppress(RuntimeError):  # the loop has just been closed
                    running.loop.call_soon_threadsafe(lambda: asyncio.run_coroutine_threadsafe(call(), running.loop))

    def close(self) -> None:
        self.run(self.connection.close)
        with _mutex:
            running = _running.pop(self, None)
        if running:
            running.loop.call_soon_threadsafe(running.loop.stop)
            running.thread.join()

    def _can_wait(self) -> bool:
        """The garbage collector runs finalisers in any thread, the loop's own included."""
        running = _running.get(self)
        return not (sys.is_finalizing() or (running and running.thread is threading.current_thread()))

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self not in _running:
            if any(running.loop is asyncio._get_running_loop() for running in _running.values()):
                raise InvalidError("under gevent a process can run only one sync store; share it, or use `namespace`")
            loop = asyncio.new_event_loop()
            if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
                # Python 3.14 takes any greenlet of this thread for the loop itself, and so does not wake the loop.
                loop.call_soon = loop.call_soon_threadsafe  # type: ignore[method-assign]
            thread = threading.Thread(target=_serve, args=[loop], name="gridctx", daemon=True)
            try:
                _running[self] = _Running(loop, thread)  # first, since under gevent others run during the start
                thread.start()
            except BaseException:
                _running.pop(self, None)
                raise
        return _running[self].loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which ends whatever is left
        runner.get_loop().run_forever()


def _before_fork() -> None:
    """Stop each loop between two steps, where it holds no lock. The child could never release one."""
    global _forked
    _mutex.acquire()
    _forked = forked = threading.Event()
    for loop, _ in _running.values():
        stopped = threading.Event()
        loop.call_soon_threadsafe(_pause, stopped, forked)
        stopped.wait(_LONGEST_WAIT_TO_FORK)


def _pause(stopped: threading.Event, forked: threading.Event) -> None:
    stopped.set()
    forked.wait()


def _after_fork_in_parent() -> None:
    _forked.set()
    _mutex.release()


def _after_fork_in_child() -> None:
    global _mutex
    _mutex = threading.RLock()
    _inherited.extend(_running.values())
    _running.clear()


def _flush_all() -> None:
    for thread in list(_running):
        try:
            thread.run(thread.connection.prepare_to_exit)
        except GridctxError as error:
            log.warning("Could not flush before exiting: %s", error)


def _close_all() -> None:
    for thread in list(_running):
        thread.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
# By the time of `atexit`, Python has shut the thread pool that MongoDB's drivers need; and the children of
# `multiprocessing` never get there. Other threads may still be at work at this earlier hook, so it only flushes.
threading._register_atexit(_flush_all)  # type: ignore[attr-defined]
atexit.register(_close_all)
