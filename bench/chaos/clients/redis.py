"""A peer: one JSON value in Redis, which each turn reads and then rewrites."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from bench.chaos.clients.document import DocumentClient, extend, parse
from bench.chaos.clients.interface import TIMEOUT, Content
from gridctx import OutcomeUnknownError, UnavailableError


class WholeJson(DocumentClient):
    """It needs only GET and SET, so it speaks the protocol itself, on a connection for each call under way."""

    def __init__(self, grid: str) -> None:
        self._url = urlsplit(grid)
        self._prefix = parse_qs(self._url.query)["store"][0]
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def open(self) -> None:
        await self.content("probe")

    async def close(self) -> None:
        for _, writer in self._idle:
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()

    async def content(self, context: str) -> Content:
        try:
            async with asyncio.timeout(TIMEOUT):
                return parse(await self._call("GET", context))
        except (OSError, EOFError) as error:
            raise UnavailableError(type(error).__name__) from None

    async def _change(self, context: str, id: str, increment: int) -> int:
        is_writing = False
        try:
            async with asyncio.timeout(TIMEOUT):
                new, counter = extend(await self._call("GET", context), id, increment)
                is_writing = True
                await self._call("SET", context, new)
                return counter
        except (OSError, EOFError) as error:
            raise (OutcomeUnknownError if is_writing else UnavailableError)(type(error).__name__) from None

    async def _call(self, command: str, context: str, *values: str) -> str | None:
        if self._idle:
            reader, writer = self._idle.pop()
        else:
            reader, writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        words = [word.encode() for word in (command, f"{self._prefix}:{context}", *values)]
        try:
            writer.write(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
            reply = await _read_reply(reader)
        except BaseException:
            writer.transport.abort()  # a late reply must not be taken for that of the next call
            raise
        self._idle.append((reader, writer))
        return reply


async def _read_reply(reader: asyncio.StreamReader) -> str | None:
    line = (await reader.readuntil(b"\r\n")).decode().rstrip()
    if line.startswith("-"):
        raise ConnectionError(line)
    if line == "$-1":
        return None
    return (await reader.readexactly(int(line[1:]) + 2))[:-2].decode() if line.startswith("$") else line[1:]
