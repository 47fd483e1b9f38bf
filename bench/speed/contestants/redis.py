"""Three ways to keep a context in Redis, through redis-py and hiredis."""

import asyncio
import random
import time
from collections import defaultdict
from typing import Any

from redis.asyncio import Redis

from bench.speed.contestants.interface import Content, Replica, apply, empty, joined
from bench.speed.errors import RefusedError, RunError
from bench.speed.setup import Setup
from bench.workload import Turn

_TIMEOUT = 10
"""Seconds, as for gridctx."""
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
"""With shorter pauses, many writers of one context spend their time on reads that come to nothing."""


class BareRedis(Replica):
    """GET and SET of one JSON value. Of two turns that overlap, one is lost."""

    _client: Any

    async def open(self) -> None:
        host, _, port = self._address().partition(":")
        # A time limit on the socket would cost every command a timer.
        self._client = Redis(host=host, port=int(port), socket_timeout=None, max_connections=1000)

    async def close(self) -> None:
        await self._client.aclose()

    async def take_turn(self, id: str, turn: Turn) -> int:
        content = await self.read(id)
        seen = apply(content, turn)
        await self._client.set(id, self.json.dumps(content))
        return seen

    async def read(self, id: str) -> Content:
        return self._parse(await self._client.get(id))

    def _address(self) -> str:
        return self.setup.redis

    def _parse(self, value: bytes | None) -> Content:
        return empty() if value is None else self.json.loads(value)


class SafeRedis(BareRedis):
    """The same value under WATCH, acknowledged once two replicas have it.

    WAIT covers only its own connection's writes, and redis-py's pipeline gives its connection back after EXEC. So a
    turn holds a connection itself, which also lets it make do with two round trips instead of four.
    """

    async def take_turn(self, id: str, turn: Turn) -> int:
        deadline = time.monotonic() + _TIMEOUT
        pause = _FIRST_PAUSE
        while (seen := await self._try_turn(id, turn)) is None:
            if time.monotonic() > deadline:
                raise RefusedError(f"{id}: other writers came first for {_TIMEOUT} s")
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return seen

    async def _try_turn(self, id: str, turn: Turn) -> int | None:
        pool = self._client.connection_pool
        connection = await pool.get_connection()
        try:
            _, value = await _send(connection, ("WATCH", id), ("GET", id))
            content = self._parse(value)
            seen = apply(content, turn)
            write = ("SET", id, self.json.dumps(content))
            *_, done, copies = await _send(connection, ("MULTI",), write, ("EXEC",), ("WAIT", 2, _TIMEOUT * 1000))
        finally:
            await pool.release(connection)
        if copies < 2:
            raise RunError(f"{id}: only {copies} of Redis's two replicas confirmed a write")
        return None if done is None else seen

    def _address(self) -> str:
        return self.setup.safe_redis


class QueuedRedis(SafeRedis):
    """One replica's turns on a context wait for each other, as gridctx's writes do, so only the replicas race."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take_turn(self, id: str, turn: Turn) -> int:
        async with self._queues[id]:
            return await super().take_turn(id, turn)


class RedisList(BareRedis):
    """A list with an item for each message, and a key for the state. Reading and writing are a round trip each."""

    async def take_turn(self, id: str, turn: Turn) -> int:
        content = await self.read(id)
        pipeline = self._client.pipeline(transaction=turn.state is not None)
        pipeline.rpush(f"messages:{id}", *map(self.json.dumps, turn.messages))
        if turn.state is not None:
            pipeline.set(f"state:{id}", self.json.dumps(turn.state))
        await pipeline.execute()
        return len(content["messages"])

    async def read(self, id: str) -> Content:
        pipeline = self._client.pipeline(transaction=False)
        messages, state = await pipeline.lrange(f"messages:{id}", 0, -1).get(f"state:{id}").execute()
        return {"messages": self.json.loads(joined(messages)), "state": self.json.loads(state) if state else {}}


async def _send(connection: Any, *commands: tuple[object, ...]) -> list[Any]:
    await connection.send_packed_command(connection.pack_commands(commands))
    return [await connection.read_response() for _ in commands]
