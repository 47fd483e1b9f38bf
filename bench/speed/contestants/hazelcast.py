"""Hazelcast's own asyncio client, on gridctx's members and with its two backups. Nothing goes to disk."""

from collections.abc import Callable
from typing import Any

from hazelcast.asyncio import HazelcastClient

from bench.speed.contestants.interface import Content, Replica, apply, empty
from bench.workload import Turn
from gridctx.backends.hazelcast import HazelcastGrid

_start_client: Callable[..., Any] = HazelcastClient.create_and_start

_FLOOR_BYTES = 2048


class _OnMap(Replica):
    _client: Any
    _map: Any

    async def open(self) -> None:
        self._client = await _start_client(
            cluster_members=self.setup.members,
            cluster_name=self.setup.cluster_name,
            cluster_connect_timeout=30,
            fail_on_indeterminate_operation_state=True,
        )
        self._map = await self._client.get_map(self.setup.peers_map)

    async def close(self) -> None:
        await self._client.shutdown()

    async def _swap(self, id: str, old: bytearray | None, new: bytes) -> bool:
        if old is None:
            return await self._map.put_if_absent(id, bytearray(new)) is None
        return bool(await self._map.replace_if_same(id, old, bytearray(new)))


class WholeContext(_OnMap):
    """One JSON value, changed by compare-and-set."""

    async def take_turn(self, id: str, turn: Turn) -> int:
        while True:
            old = await self._map.get(id)
            content = self._parse(old)
            seen = apply(content, turn)
            if await self._swap(id, old, self.json.dumps(content)):
                return seen

    async def read(self, id: str) -> Content:
        return self._parse(await self._map.get(id))

    def _parse(self, value: bytearray | None) -> Content:
        return empty() if value is None else self.json.loads(value)


class Floor(_OnMap):
    """A get and a compare-and-set of 2 KB, whatever the turn. The value holds only the number of messages."""

    keeps_content = False

    async def take_turn(self, id: str, turn: Turn) -> int:
        while True:
            old = await self._map.get(id)
            seen = int.from_bytes(old[:8]) if old else 0
            if await self._swap(id, old, (seen + len(turn.messages)).to_bytes(8).ljust(_FLOOR_BYTES)):
                return seen


class DirectFloor(Replica):
    """The floor through gridctx's own back end, which writes and reads these two calls faster than the client."""

    keeps_content = False

    async def open(self) -> None:
        store = self.setup.peers_map.removeprefix("gridctx.heads.")
        self._grid = HazelcastGrid(self.setup.members, self.setup.cluster_name, store, timeout=30)
        await self._grid.open()

    async def close(self) -> None:
        await self._grid.close()

    async def take_turn(self, id: str, turn: Turn) -> int:
        while True:
            old = await self._grid.get(id)
            seen = int.from_bytes(old[:8]) if old else 0
            new = (seen + len(turn.messages)).to_bytes(8).ljust(_FLOOR_BYTES)
            if old is None and await self._grid.put_if_absent(id, new, 3600) is None:
                return seen
            if old is not None and await self._grid.replace_if_same(id, old, new):
                return seen
