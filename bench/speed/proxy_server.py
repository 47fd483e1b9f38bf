"""The delaying proxy's process, and the way through it."""

import json
import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

from bench.speed import proxy
from bench.speed.setup import Detour, Setup
from gridctx.cli.local import Server, free_port
from gridctx.cli.local.ports import HOST


class DelayingProxy(Server):
    def __init__(self, directory: Path, delay: float, ports: Iterable[int]) -> None:
        super().__init__(directory)
        self.ports = {port: free_port() for port in ports}
        self._delay = delay

    def command(self) -> list[str]:
        routes = [f"{own}:{target}" for target, own in self.ports.items()]
        return [sys.executable, "-P", proxy.__file__, str(self._delay), str(self.port), *routes]

    def is_ready(self) -> bool:
        try:
            totals(self.port)
        except OSError:
            return False
        return True

    def reroute(self, setup: Setup) -> Setup:
        """Return the set-up of an application that reaches every server through the proxy."""

        def through(address: str) -> str:
            return re.sub(rf"(?<={re.escape(HOST)}:)\d+", lambda port: str(self.ports[int(port[0])]), address)

        return setup._replace(
            grid=through(setup.grid),
            second_grid=through(setup.second_grid),
            archive=through(setup.archive),
            members=[through(member) for member in setup.members],
            redis=through(setup.redis),
            safe_redis=through(setup.safe_redis),
            postgres=through(setup.postgres),
            detour=Detour(self.ports, self.port),
        )


def totals(port: int) -> proxy.Totals:
    """Ask the proxy whose own port this is."""
    with socket.create_connection((HOST, port), timeout=30) as connection, connection.makefile("rb") as reply:
        return proxy.Totals(**json.load(reply))
