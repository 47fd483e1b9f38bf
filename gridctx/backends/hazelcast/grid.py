"""Heads in one Hazelcast map, and cached blocks in another."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from hazelcast.errors import HazelcastError

from gridctx.backends.checks import as_bytes, foreign
from gridctx.backends.hazelcast import wire
from gridctx.backends.hazelcast.calls import DELETE, GET, PUT_IF_ABSENT, REPLACE_IF_SAME, SET, Calls
from gridctx.backends.hazelcast.client import Client
from gridctx.backends.interfaces import BLOCK_TTL, BlockId, Grid
from gridctx.errors import CorruptError, InvalidError, OutcomeUnknownError, UnavailableError

log = logging.getLogger("gridctx")

PROBE = "gridctx.probe"

NEVER = (2**31 - 1) * 1000  # members report "no limit" as this many milliseconds, or more
FAILURES = (HazelcastError, OSError, ExceptionGroup)


class HazelcastGrid(Grid):
    """A grid on the maps `gridctx.heads` and `gridctx.blocks`, with `.STORE` added if a store is named."""

    _client: Client
    _heads: Any
    _on_heads: Calls
    _on_blocks: Calls

    def __init__(self, members: Sequence[str], cluster: str, store: str | None = None, *, timeout: float) -> None:
        self.address = f"hazelcast://{','.join(members)}/{cluster}" + (f"?store={store}" if store else "")
        self._members = members
        self._cluster = cluster
        self._suffix = f".{store}" if store else ""
        self._timeout = timeout
        self._is_open = False

    async def open(self) -> None:
        self._client = Client(self._members, self._cluster, self._timeout)
        self._heads = self._client.map(f"gridctx.heads{self._suffix}")
        self._on_heads = self._client.calls(self._heads.name)
        self._on_blocks = self._client.calls(f"gridctx.blocks{self._suffix}")
        self._is_open = True
        try:
            await self._start()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        if self._is_open:
            self._is_open = False
            await self._client.stop()

    async def get(self, key: str) -> bytes | None:
        self._require_online()
        try:
            value = await self._on_heads(GET, key)
        except FAILURES as error:
            raise self._unread(error) from None
        return None if value is None else as_bytes(value, key, self.address)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | CorruptError | None]:
        self._require_online()
        try:
            values = await asyncio.gather(*[self._on_heads(GET, key) for key in keys])
        except FAILURES as error:
            raise self._unread(error) from None
        return [
            value if value is None or type(value) is bytes else foreign(key, self.address)
            for key, value in zip(keys, values, strict=True)
        ]

    async def put_if_absent(self, key: str, value: bytes, ttl: float) -> bytes | None:
        self._require_online()
        try:
            # Members round the time of expiry down to a whole second, and take a ttl of 0 for "never".
            present = await self._on_heads(PUT_IF_ABSENT, key, value, ttl=math.ceil(ttl) + 1)
        except FAILURES as error:
            raise self._unconfirmed(error) from None
        return None if present is None else as_bytes(present, key, self.address)

    async def replace_if_same(self, key: str, old: bytes, new: bytes) -> bool:
        self._require_online()
        try:
            return bool(await self._on_heads(REPLACE_IF_SAME, key, old, new))
        except FAILURES as error:
            raise self._unconfirmed(error) from None

    async def remove_if_same(self, key: str, old: bytes) -> bool:
        self._require_online()
        try:
            return bool(await self._heads.remove_if_same(key, old))
        except FAILURES as error:
            raise self._unconfirmed(error) from None

    async def scan(self) -> AsyncIterator[Sequence[str]]:
        """Yield a page for each partition that has keys: there are 271 by default."""
        self._require_online()
        for number in self._client.partition_keys():
            try:
                keys = await self._heads.key_set(wire.partition_of(number))
            except FAILURES as error:
                raise self._unread(error) from None
            if page := [key for key in keys if isinstance(key, str) and key != PROBE]:
                yield page

    def membership(self) -> str:
        return ",".join(sorted(self._client.member_ids())) if self._is_open else ""

    async def get_blocks(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        self._require_online()
        try:
            found = await asyncio.gather(*(self._on_blocks(GET, BlockId(key, name)) for name in names))
        except FAILURES as error:
            raise self._unread(error) from None
        values = zip(names, found, strict=True)
        return {name: as_bytes(value, key, self.address) for name, value in values if value is not None}

    async def put_blocks(self, key: str, blocks: Mapping[str, bytes], ttl: int = BLOCK_TTL) -> None:
        self._require_online()
        try:
            await asyncio.gather(
                *(self._on_blocks(SET, BlockId(key, name), data, ttl=ttl) for name, data in blocks.items())
            )
        except FAILURES as error:
            raise self._unconfirmed(error) from None

    async def remove_blocks(self, key: str, names: Sequence[str]) -> None:
        self._require_online()
        try:
            await asyncio.gather(*(self._on_blocks(DELETE, BlockId(key, name)) for name in names))
        except FAILURES as error:
            raise self._unconfirmed(error) from None

    async def _start(self) -> None:
        try:
            await self._client.start()
            await self._warn_of_expiry()
        except FAILURES as error:
            if self._client.name_refused:
                raise InvalidError(
                    f"The members at {self.address} belong to a cluster that is not named {self._cluster!r}. "
                    "End the address with their cluster-name."
                ) from None
            raise UnavailableError(f"Cannot connect to {self.address} ({name_of(error)})") from None

    async def _warn_of_expiry(self) -> None:
        """A client cannot read a map's settings, but it can see what they do to an entry.

        All replicas use one key, so that the next to start removes a probe whose writer died.
        """
        entry = None
        while entry is None:  # another replica has removed it, and is done
            await self._heads.set(PROBE, b"")
            entry = await self._heads.get_entry_view(PROBE)
        await self._heads.delete(PROBE)
        for setting, limit in (("time-to-live-seconds", entry.ttl), ("max-idle-seconds", entry.max_idle)):
            if 0 < limit < NEVER:
                log.warning(
                    "The map %s at %s has %s: %d, so it can drop unflushed commits. Set that to 0.",
                    *(self._heads.name, self.address, setting, limit // 1000),
                )

    def _require_online(self) -> None:
        """Only here is "offline" proof that nothing was sent: later, the same error can end a resend."""
        if not (self._is_open and self._client.is_online()):
            raise UnavailableError(f"There is no connection to {self.address}")

    def _unread(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"A read from {self.address} failed ({name_of(error)})")

    def _unconfirmed(self, error: Exception) -> OutcomeUnknownError:
        return OutcomeUnknownError(f"A write to {self.address} was not confirmed ({name_of(error)})")


def name_of(error: BaseException) -> str:
    """Only the kind of an error is passed on, because a member's own text can quote the request."""
    return name_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else type(error).__name__
