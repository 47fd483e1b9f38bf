"""The delaying proxy, in front of an echo server."""

import asyncio
import random
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.speed.application import Application
from bench.speed.contestants import FLOOR
from bench.speed.errors import RunError
from bench.speed.loops import LOOPS, loop_factory
from bench.speed.meter import Sample, measure
from bench.speed.proxy_server import DelayingProxy, totals
from bench.speed.setup import Detour, Setup
from gridctx.cli.local import Server, free_port

HOST = "127.0.0.1"
DELAY = 0.02
DATA = random.Random(0).randbytes(3_000_000)


ECHO = """
import socketserver, sys

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        data = None
        while data not in (b"", b"bye"):
            self.request.sendall(data := self.request.recv(1 << 16))

socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


class Echo(Server):
    """It hangs up after "bye". It is a process, because the meter counts every socket of its own."""

    def command(self) -> list[str]:
        return [sys.executable, "-c", ECHO, str(self.port)]

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@pytest.fixture(scope="module")
def echo(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    with Echo(tmp_path_factory.mktemp("echo")) as server:
        yield server.port


@pytest.fixture(scope="module")
def proxy(echo: int, tmp_path_factory: pytest.TempPathFactory) -> Iterator[DelayingProxy]:
    with DelayingProxy(tmp_path_factory.mktemp("proxy"), DELAY, [echo]) as running:
        yield running


def test_bytes_arrive_whole_and_are_counted(echo: int, proxy: DelayingProxy) -> None:
    before = totals(proxy.port)
    with socket.create_connection((HOST, proxy.ports[echo]), timeout=60) as client, client.makefile("rb") as reply:
        client.sendall(DATA)
        assert reply.read(len(DATA)) == DATA

    assert totals(proxy.port).bytes - before.bytes == 2 * len(DATA)


def test_a_last_reply_is_held_and_comes_before_the_close(echo: int, proxy: DelayingProxy) -> None:
    with socket.create_connection((HOST, proxy.ports[echo]), timeout=60) as client, client.makefile("rb") as reply:
        start = time.monotonic()
        client.sendall(b"bye")
        assert reply.read() == b"bye"
        assert time.monotonic() - start >= DELAY  # a slow machine only makes it longer


def test_a_server_that_is_down_closes_the_connection(tmp_path: Path) -> None:
    port = free_port()
    with (
        DelayingProxy(tmp_path, DELAY, [port]) as proxy,
        socket.create_connection((HOST, proxy.ports[port]), timeout=60) as client,
    ):
        assert client.recv(1) == b""


async def measure_an_exchange(echo: int, proxy: DelayingProxy) -> Sample:
    """The client asks for the server's own port, as Hazelcast's does."""
    setup = Setup("", "", [], "", "", "", [], "", "", "", "json", "", Detour(proxy.ports, proxy.port))
    reader, writer = await asyncio.open_connection(HOST, echo)

    async def exchange() -> list[float]:
        writer.write(DATA)
        await reader.readexactly(len(DATA))
        return [1]

    try:
        return await measure(FLOOR, setup, Application([]), exchange)
    finally:
        writer.close()
        await writer.wait_closed()


@pytest.mark.parametrize("loop", LOOPS)
def test_a_worker_s_loop_takes_the_detour(loop: str, echo: int, proxy: DelayingProxy) -> None:
    with asyncio.Runner(loop_factory=loop_factory(loop, proxy.ports)) as runner:
        assert runner.run(measure_an_exchange(echo, proxy)).proxied == 2 * len(DATA)


async def test_traffic_that_goes_around_the_proxy_fails_the_run(echo: int, proxy: DelayingProxy) -> None:
    with pytest.raises(RunError, match="only 0 of its"):
        await measure_an_exchange(echo, proxy)
