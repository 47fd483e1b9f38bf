"""A TCP proxy that adds a delay to each round trip: `proxy.py SECONDS PORT FROM:TO...`.

Requests pass at once, and all that a server sends is held for the whole delay, which takes half the timers that
a delay each way would. Bandwidth is not limited. Whoever connects to PORT is told the totals so far, as JSON.
"""

import asyncio
import json
import select
import selectors
import sys
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import cast

_HOST = "127.0.0.1"
_buffer = memoryview(bytearray(1 << 20))


@dataclass
class Totals:
    bytes: int = 0
    """Taken from clients, and given to them."""
    replies: int = 0
    held_seconds: float = 0


class _FineSelector(selectors.EpollSelector):
    """epoll rounds a timeout up to a millisecond. `select` takes microseconds, and can wait for epoll's descriptor."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self.fileno()], [], [], timeout)
            timeout = 0
        return super().select(timeout)


class _End(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _buffer


class _ServerEnd(_End):
    def __init__(self, client: asyncio.Transport, delay: float, totals: Totals) -> None:
        self._client = client
        self._delay = delay
        self._totals = totals
        self._held: deque[tuple[float, bytes | None]] = deque()

    def buffer_updated(self, nbytes: int) -> None:
        self._hold(bytes(_buffer[:nbytes]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._hold(None)

    def _hold(self, data: bytes | None) -> None:
        # Timers that are due at one instant fire in any order, so each releases whatever is oldest.
        self._held.append((time.monotonic(), data))
        asyncio.get_running_loop().call_later(self._delay, self._release)

    def _release(self) -> None:
        since, data = self._held.popleft()
        if data is None:
            self._client.close()
        elif not self._client.is_closing():
            self._totals.bytes += len(data)
            self._totals.replies += 1
            self._totals.held_seconds += time.monotonic() - since
            self._client.write(data)


class _ClientEnd(_End):
    def __init__(self, port: int, delay: float, totals: Totals) -> None:
        self._port = port
        self._delay = delay
        self._totals = totals
        self._server: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect())

    def buffer_updated(self, nbytes: int) -> None:
        self._totals.bytes += nbytes
        if self._server and not self._server.is_closing():
            self._server.write(bytes(_buffer[:nbytes]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connecting.cancel()
        if self._server:
            self._server.close()

    async def _connect(self) -> None:
        server_end = partial(_ServerEnd, self.transport, self._delay, self._totals)
        try:
            self._server, _ = await asyncio.get_running_loop().create_connection(server_end, _HOST, self._port)
        except OSError:
            self.transport.close()
        else:
            self.transport.resume_reading()


async def _serve(delay: float, own_port: int, routes: Mapping[int, int]) -> None:
    totals = Totals()

    def tell(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps(asdict(totals)).encode())
        writer.close()

    for listening, target in routes.items():
        await asyncio.get_running_loop().create_server(partial(_ClientEnd, target, delay, totals), _HOST, listening)
    await (await asyncio.start_server(tell, _HOST, own_port)).serve_forever()


if __name__ == "__main__":
    pairs = (argument.split(":") for argument in sys.argv[3:])
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_FineSelector())) as runner:
        runner.run(_serve(float(sys.argv[1]), int(sys.argv[2]), {int(one): int(other) for one, other in pairs}))
