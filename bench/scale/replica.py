"""A replica in a process of its own, which stays connected between calls and can be killed."""

import asyncio
import multiprocessing
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, cast

from prometheus_client import CollectorRegistry

import gridctx
from bench.scale.place import Place
from bench.scale.plan import Plan
from bench.scale.pool import for_each
from bench.speed.contestants.store import change
from bench.speed.errors import RunError
from bench.speed.loops import loop_factory
from bench.speed.worker import become_child
from bench.workload import Turn

P = ParamSpec("P")
T = TypeVar("T")


class Inside(NamedTuple):
    """What a call gets to work with."""

    store: gridctx.Store
    registry: CollectorRegistry


class ReplicaProcess:
    """As a context manager, it connects, and on a clean exit closes the store."""

    def __init__(self, place: Place, plan: Plan, **settings: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, self._theirs = context.Pipe()
        self._process = context.Process(target=_main, args=(self._theirs, place, plan.loop, settings), daemon=True)
        self._patience = plan.patience

    def __enter__(self) -> Self:
        with self._theirs:
            self._process.start()
        try:
            self.pid: int = self.call(_pid)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None and not self._pipe.closed:
                self.call(_close)
        finally:
            self.kill()

    def call(self, function: Callable[Concatenate[Inside, P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function of some module in the replica. Any failure is a `RunError`."""
        try:
            self._pipe.send((function, args, kwargs))
            if not self._pipe.poll(self._patience):
                raise RunError(f"a replica did not finish {function.__name__} in {self._patience:g} s")
            result, failure = self._pipe.recv()
        except (EOFError, OSError):
            raise RunError("a replica died") from None
        if failure:
            raise RunError(f"a replica failed: {failure}")
        return cast(T, result)

    def kill(self) -> None:
        """Send SIGKILL, and return once it is gone."""
        self._process.kill()
        self._process.join()
        self._pipe.close()


async def take_turns(inside: Inside, turns: Sequence[tuple[str, Turn]]) -> dict[str, int]:
    """Take a turn on each of these ids, several at a time, and return their new versions."""
    versions = {}

    async def take(item: tuple[str, Turn]) -> None:
        id, turn = item
        async with inside.store.open(id) as context:
            change(context, turn)
        versions[id] = context.version

    await for_each(turns, take)
    return versions


async def flush(inside: Inside) -> None:
    await inside.store.flush()


async def counter(inside: Inside, name: str) -> int:
    return int(inside.registry.get_sample_value(f"gridctx_{name}_total") or 0)


async def _pid(_: Inside) -> int:
    return multiprocessing.current_process().pid or 0


async def _close(inside: Inside) -> None:
    await inside.store.close()


def _main(pipe: Connection, place: Place, loop: str, settings: Mapping[str, Any]) -> None:
    become_child()
    with asyncio.Runner(loop_factory=loop_factory(loop, {})) as runner:
        runner.run(_serve(pipe, place, settings))


async def _serve(pipe: Connection, place: Place, settings: Mapping[str, Any]) -> None:
    registry = CollectorRegistry()
    store = await gridctx.connect(*place, registry=registry, **settings)
    inside = Inside(store, registry)
    while True:
        function, args, kwargs = await asyncio.to_thread(pipe.recv)
        try:
            pipe.send((await function(inside, *args, **kwargs), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))
