"""Heads and cached blocks as Redis strings.

Every write is one command, so a reply that is an error proves that nothing was written. Scripts are sent whole:
they are tiny beside a head, and no restart or failover can make the server forget them.

A write that too few replicas confirm is on the primary all the same. Its writer must not take it for safe:

    A writes v7, and no replica answers;  A reads v7, finds its commit and acknowledges it;  the primary dies.

So its key is *in doubt*, and a read of such a key waits for the replicas too. WAIT counts only what its own connection
has written, so that read writes a *fence*. It does not end the doubt, because a write that was cut off may yet arrive.
A confirmed write to the key does, since it replaces the value that the other one expects.
"""

import math
import time
from asyncio import CancelledError
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from hiredis import ReplyError

from gridctx.backends.checks import foreign
from gridctx.backends.interfaces import BLOCK_TTL, Grid
from gridctx.backends.redis.address import Address
from gridctx.backends.redis.checks import require_commands, warn_of_risks
from gridctx.backends.redis.link import Link, UnreplicatedError, Word, code_of
from gridctx.backends.redis.primary import Links, Primary
from gridctx.errors import InvalidError, OutcomeUnknownError, UnavailableError

_LATEST_ARRIVAL = 600  # seconds after which a write that was cut off is taken to have arrived, or never to

_PUT_IF_ABSENT = (
    b"local v=redis.call('GET',KEYS[1]) if not v then redis.call('SET',KEYS[1],ARGV[1],'PX',ARGV[2]) end return v"
)
_REPLACE_IF_SAME = b"if redis.call('GET',KEYS[1])~=ARGV[1] then return 0 end redis.call('SET',KEYS[1],ARGV[2]) return 1"
_REMOVE_IF_SAME = b"if redis.call('GET',KEYS[1])~=ARGV[1] then return 0 end return redis.call('DEL',KEYS[1])"
_FENCE_AND_GET = b"redis.call('SET',KEYS[2],'','EX',60) return redis.call('GET',KEYS[1])"
_PUT_BLOCKS = b"for i,key in ipairs(KEYS) do redis.call('SET',key,ARGV[i],'EX',ARGV[#ARGV]) end"


class RedisGrid(Grid):
    """A grid on the keys `gridctx:heads:*` and `gridctx:blocks:*`, with `.STORE` before the second colon if named."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address.text
        self._address = address
        self._primary = Primary(address, timeout)
        suffix = f".{address.store}" if address.store else ""
        self._heads = f"gridctx:heads{suffix}:"
        self._blocks = f"gridctx:blocks{suffix}:"
        self._fence = f"gridctx:fence{suffix}:"
        self._doubts: dict[str, float] = {}  # since when, the oldest first

    async def open(self) -> None:
        try:
            await require_commands((await self._primary.links()).direct, self._address, self._fence)
        except InvalidError as error:
            raise InvalidError(f"Cannot use {self.address}: {error}") from None
        except (UnavailableError, OutcomeUnknownError) as error:
            raise UnavailableError(f"Cannot open {self.address}: {error}") from None
        warn_of_risks(self._address, self._primary.info)

    async def close(self) -> None:
        await self._primary.close()

    async def get(self, key: str) -> bytes | None:
        links = await self._links()
        if key in self._doubts:
            read = self._read(links.replicated, key, "EVAL", _FENCE_AND_GET, 2, self._heads + key, self._fence)
        else:
            read = self._read(links.direct, key, "GET", self._heads + key)
        value: bytes | None = await read
        return value

    async def put_if_absent(self, key: str, value: bytes, ttl: float) -> bytes | None:
        present: bytes | None = await self._change(key, _PUT_IF_ABSENT, value, max(math.ceil(ttl * 1000), 1))
        return present

    async def replace_if_same(self, key: str, old: bytes, new: bytes) -> bool:
        return bool(await self._change(key, _REPLACE_IF_SAME, old, new))

    async def remove_if_same(self, key: str, old: bytes) -> bool:
        return bool(await self._change(key, _REMOVE_IF_SAME, old))

    async def scan(self) -> AsyncIterator[Sequence[str]]:
        """It keeps to one connection, and fails with it: a cursor means nothing to another server."""
        link, cursor = (await self._links()).direct, b"0"
        while True:
            cursor, names = await self._read(link, "", "SCAN", cursor, "MATCH", f"{self._heads}*", "COUNT", 1000)
            keys = []
            for name in names:
                with suppress(UnicodeDecodeError):
                    keys.append(name[len(self._heads) :].decode())
            yield keys
            if cursor == b"0":
                return

    def membership(self) -> str:
        """The first id changes with the process, and the second whenever a replica is promoted."""
        return ",".join(self._primary.info.get(name, "") for name in ("run_id", "master_replid"))

    async def get_blocks(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        if not names:
            return {}
        found = await self._read((await self._links()).direct, key, "MGET", *self._block_keys(key, names))
        return {name: data for name, data in zip(names, found, strict=True) if data is not None}

    async def put_blocks(self, key: str, blocks: Mapping[str, bytes], ttl: int = BLOCK_TTL) -> None:
        """It waits for no replica: the archive has every block."""
        if blocks:
            link, keys = (await self._links()).direct, self._block_keys(key, list(blocks))
            await self._write(link, key, "EVAL", _PUT_BLOCKS, len(keys), *keys, *blocks.values(), ttl)

    async def remove_blocks(self, key: str, names: Sequence[str]) -> None:
        if names:
            await self._write((await self._links()).replicated, key, "DEL", *self._block_keys(key, names))

    def _block_keys(self, key: str, names: Sequence[str]) -> list[str]:
        return [f"{self._blocks}{key}\0{name}" for name in names]

    async def _change(self, key: str, script: bytes, *arguments: Word) -> Any:
        """Run a script on a head. It answers 1 if it has replaced or removed the value, and 0 if it has refused to."""
        link, began = (await self._links()).replicated, time.monotonic()
        try:
            reply = await self._write(link, key, "EVAL", script, 1, self._heads + key, *arguments)
        except BaseException as error:
            if self._address.replicas and isinstance(error, OutcomeUnknownError | CancelledError):
                self._doubts.pop(key, None)
                self._doubts[key] = time.monotonic()
            raise
        if self._doubts and reply == 1:
            if self._doubts.get(key, began) < began:
                del self._doubts[key]
            for old in list(takewhile(lambda other: self._doubts[other] < began - _LATEST_ARRIVAL, self._doubts)):
                del self._doubts[old]
        return reply

    async def _links(self) -> Links:
        try:
            return await self._primary.links()
        except (InvalidError, UnavailableError) as error:
            raise UnavailableError(f"There is no connection to {self.address}: {error}") from None

    async def _read(self, link: Link, key: str, *words: Word) -> Any:
        try:
            reply = await link.ask(*words)
        except (UnavailableError, OutcomeUnknownError) as error:
            raise UnavailableError(f"A read from {self.address} failed: {error}") from None
        return self._accepted(reply, key, "read")

    async def _write(self, link: Link, key: str, *words: Word) -> Any:
        try:
            reply = await link.ask(*words)
        except OutcomeUnknownError as error:
            if words[0] == "EVAL" and isinstance(error, UnreplicatedError) and error.reply == 0:
                return 0  # a refusal has nothing to replicate
            raise OutcomeUnknownError(f"A write to {self.address} was not confirmed: {error}") from None
        except UnavailableError as error:
            raise UnavailableError(f"A write to {self.address} was not sent: {error}") from None
        return self._accepted(reply, key, "write")

    def _accepted(self, reply: Any, key: str, kind: str) -> Any:
        if not isinstance(reply, ReplyError):
            return reply
        if (code := code_of(reply)) == "WRONGTYPE":
            raise foreign(key, self.address)
        raise UnavailableError(f"{self.address} refused a {kind} ({code})")
