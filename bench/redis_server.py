"""Redis on loopback, for the peers."""

import socket
from collections.abc import Sequence
from pathlib import Path

from gridctx.cli.local import CommandError, Server, find_program
from gridctx.cli.local.ports import HOST
from gridctx.cli.local.server import Group

APPEND_ONLY = ("--appendonly", "yes")
"""With these options, killing the process loses nothing."""


class Redis(Server):
    """It keeps nothing on disk, unless `options` say otherwise. They go to its command line."""

    def __init__(self, directory: Path, *options: str) -> None:
        super().__init__(directory)
        self._options = options

    def command(self) -> list[str]:
        program = str(find_program("redis-server"))
        return [program, "--bind", HOST, "--port", str(self.port), "--save", "", *self._options]

    def is_ready(self) -> bool:
        try:
            return self._ask("PING") == "+PONG"
        except OSError:
            return False

    def clear(self) -> None:
        if (reply := self._ask("FLUSHALL")) != "+OK":
            raise CommandError(f"Redis could not be emptied: {reply}")

    def shorten_file(self) -> None:
        """Rewrite the append-only file, and return once no rewrite is under way."""
        self.wait_until(self._has_rewritten, "finish rewriting its file")
        self._ask("BGREWRITEAOF")
        self.wait_until(self._has_rewritten, "rewrite its file")

    def info(self) -> dict[str, str]:
        return dict(line.split(":", 1) for line in self._ask("INFO").splitlines() if ":" in line)

    def _has_rewritten(self) -> bool:
        info = self.info()
        return info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0"

    def _ask(self, command: str) -> str:
        with socket.create_connection((HOST, self.port), timeout=30) as connection, connection.makefile("rb") as reply:
            connection.sendall(f"{command}\r\n".encode())
            line = reply.readline().decode().rstrip()
            return reply.read(int(line[1:])).decode() if line.startswith("$") else line


class ReplicatedRedis(Group):
    """A primary with an append-only file, and two replicas without one."""

    def __init__(self, directory: Path) -> None:
        self.primary = Redis(directory / "redis-primary", *APPEND_ONLY, "--repl-diskless-sync-delay", "0")
        follow = ("--replicaof", HOST, str(self.primary.port))
        self.replicas = [Redis(directory / f"redis-replica-{number}", *follow) for number in (1, 2)]

    @property
    def servers(self) -> Sequence[Redis]:
        return [self.primary, *self.replicas]

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        self.primary.wait_until(self._is_followed, "get its replicas")

    def _is_followed(self) -> bool:
        info = self.primary.info()
        return all("state=online" in info.get(f"slave{number}", "") for number in range(len(self.replicas)))
