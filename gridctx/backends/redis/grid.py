"""Heads and cached blocks as Redis strings.

Every write is one command, so a reply that is an error proves that nothing was written: a script is refused for want
of memory only at its first write. Scripts are sent whole: they are tiny beside a head, and no restart or failover can
make the server forget them.

Only `replace_if_same` waits for replicas. It has a connection of its own for that, since WAIT blocks one.
"""

import math
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hiredis import ReplyError

from gridctx.backends.checks import foreign
from gridctx.backends.interfaces import BLOCK_TTL, Grid
from gridctx.backends.redis.address import Address
from gridctx.backends.redis.checks import require_commands, warn_of_missing_replicas
from gridctx.backends.redis.link import Link, Word, code_of
from gridctx.backends.redis.primary import Links, Primary
from gridctx.errors import GridctxError, InvalidError, OutcomeUnknownError, UnavailableError

# A demoted primary keeps its connections, and would answer a plain GET from what its successor has sent it, which
# may be older. It refuses the DEL, which on a primary finds no key and does nothing.
_GET_FROM_PRIMARY = b"redis.call('DEL',KEYS[2]) return redis.call('GET',KEYS[1])"
_PUT_IF_ABSENT = (
    b"local v=redis.call('GET',KEYS[1]) if not v then redis.call('SET',KEYS[1],ARGV[1],'PX',ARGV[2]) end return v"
)
_IF_SAME = b"if redis.call('GET',KEYS[1])~=ARGV[1] then return 0 end "
_REPLACE_IF_SAME = _IF_SAME + b"redis.call('SET',KEYS[1],ARGV[2]) return 1"
_REPLACE_EXPIRING = _IF_SAME + (
    b"redis.call('SET',KEYS[1],ARGV[2],'PX',ARGV[3]) "
    b"for i=2,#KEYS do redis.call('SET',KEYS[i],ARGV[i+2],'EX',%d) end return 1" % BLOCK_TTL
)
_REMOVE_IF_SAME = _IF_SAME + b"return redis.call('DEL',KEYS[1])"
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
        self._spare = f"gridctx:spare{suffix}:"

    async def open(self) -> None:
        try:
            await require_commands((await self._primary.links()).direct, self._address, self._spare)
        except InvalidError as error:
            raise InvalidError(f"Cannot use {self.address}: {error}") from None
        except (UnavailableError, OutcomeUnknownError) as error:
            raise UnavailableError(f"Cannot open {self.address}: {error}") from None
        warn_of_missing_replicas(self._address, self._primary.info)

    async def close(self) -> None:
        await self._primary.close()

    async def get(self, key: str) -> bytes | None:
        link = (await self._links()).direct
        value: bytes | None = await self._read(link, key, "EVAL", _GET_FROM_PRIMARY, 2, self._heads + key, self._spare)
        return value

    async def put_if_absent(self, key: str, value: bytes, ttl: float) -> bytes | None:
        link, head = (await self._links()).direct, self._heads + key
        present: bytes | None = await self._write(link, key, "EVAL", _PUT_IF_ABSENT, 1, head, value, _milliseconds(ttl))
        return present

    async def replace_if_same(self, key: str, old: bytes, new: bytes) -> bool:
        link = (await self._links()).replicated
        return bool(await self._write(link, key, "EVAL", _REPLACE_IF_SAME, 1, self._heads + key, old, new))

    async def replace_expiring(self, key: str, old: bytes, new: bytes, ttl: float, blocks: Mapping[str, bytes]) -> bool:
        link = (await self._links()).direct
        keys = [self._heads + key, *self._block_keys(key, blocks)]
        arguments: list[Word] = [old, new, _milliseconds(ttl), *blocks.values()]
        return bool(await self._write(link, key, "EVAL", _REPLACE_EXPIRING, len(keys), *keys, *arguments))

    async def remove_if_same(self, key: str, old: bytes) -> bool:
        link = (await self._links()).direct
        return bool(await self._write(link, key, "EVAL", _REMOVE_IF_SAME, 1, self._heads + key, old))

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
        return self._primary.incarnation

    async def get_blocks(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        if not names:
            return {}
        found = await self._read((await self._links()).direct, key, "MGET", *self._block_keys(key, names))
        return {name: data for name, data in zip(names, found, strict=True) if data is not None}

    async def put_blocks(self, key: str, blocks: Mapping[str, bytes], ttl: int = BLOCK_TTL) -> None:
        if blocks:
            link, keys = (await self._links()).direct, self._block_keys(key, blocks)
            await self._write(link, key, "EVAL", _PUT_BLOCKS, len(keys), *keys, *blocks.values(), ttl)

    async def remove_blocks(self, key: str, names: Sequence[str]) -> None:
        if names:
            await self._write((await self._links()).direct, key, "DEL", *self._block_keys(key, names))

    def _block_keys(self, key: str, names: Iterable[str]) -> list[str]:
        return [f"{self._blocks}{key}\0{name}" for name in names]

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
        if isinstance(reply, ReplyError):
            raise self._refusal(link, reply, key, "read")
        return reply

    async def _write(self, link: Link, key: str, *words: Word) -> Any:
        try:
            reply = await link.ask(*words)
        except OutcomeUnknownError as error:
            raise OutcomeUnknownError(f"A write to {self.address} was not confirmed: {error}") from None
        except UnavailableError as error:
            raise UnavailableError(f"A write to {self.address} was not sent: {error}") from None
        if isinstance(reply, ReplyError):
            raise self._refusal(link, reply, key, "write")
        return reply

    def _refusal(self, link: Link, reply: ReplyError, key: str, kind: str) -> GridctxError:
        code = code_of(reply)
        if code == "WRONGTYPE":
            return foreign(key, self.address)
        if code == "OOM":
            return UnavailableError(f"Redis at {self.address} is out of memory: it has reached its maxmemory (OOM)")
        if code == "READONLY":
            link.close("has become a replica")  # if it is promoted again, a new connection learns its new ids first
        return UnavailableError(f"{self.address} refused a {kind} ({code})")


def _milliseconds(ttl: float) -> int:
    """Redis refuses an expiry of 0."""
    return max(math.ceil(ttl * 1000), 1)
