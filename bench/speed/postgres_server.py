"""PostgreSQL on loopback, with its default durability.

It refuses to run as root, so root runs it as `nobody`. That user may reach neither the server's folder nor root's
cache of programs, so the data go to a temporary folder of their own, with a copy of the programs if need be.
"""

import asyncio
import os
import pwd
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import asyncpg

from gridctx.cli.local import CommandError, Server, find_program
from gridctx.cli.local.ports import HOST

_SETTINGS = {"listen_addresses": HOST, "unix_socket_directories": "", "dynamic_shared_memory_type": "mmap"}


class Postgres(Server):
    """Its data last until it stops."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._home: tempfile.TemporaryDirectory[str] | None = None

    def command(self) -> list[str]:
        """Make an empty database too."""
        programs = find_program("postgres", "postgresql", fit=_has_initdb).resolve().parent
        self._home = tempfile.TemporaryDirectory(prefix="gridctx-postgres-")
        home = Path(self._home.name)
        as_user = []
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            as_user = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            if not all(folder.stat().st_mode & stat.S_IXOTH for folder in programs.parents):
                programs = shutil.copytree(programs.parent, home / "programs", symlinks=True) / programs.name
        data = f"{home}/data"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        made = subprocess.run([*as_user, programs / "initdb", *options, data], cwd=home, capture_output=True, text=True)
        if made.returncode != 0:
            raise CommandError(f"initdb failed: {made.stderr.strip()}")
        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        return [*as_user, str(programs / "postgres"), "-D", data, f"--port={self.port}", *settings]

    def explains_failure(self, line: str) -> bool:
        return "FATAL" in line

    def is_ready(self) -> bool:
        try:
            self.execute("SELECT 1")
        except (OSError, asyncpg.PostgresError):
            return False
        return True

    def execute(self, *statements: str) -> str:
        """Run statements, each in its own transaction, and return the server's version."""

        async def run() -> str:
            connection = await asyncpg.connect(url(self.address))
            try:
                for statement in statements:
                    await connection.execute(statement)
                return str(connection.get_settings().server_version).split()[0]
            finally:
                await connection.close()

        return asyncio.run(run())

    def stop(self) -> None:
        self.process.send(signal.SIGINT)  # after SIGTERM alone it would wait for its clients
        super().stop()
        if self._home:
            self._home.cleanup()


def url(address: str) -> str:
    return f"postgresql://postgres@{address}/postgres?sslmode=disable"


def _has_initdb(postgres: Path) -> bool:
    return postgres.resolve().with_name("initdb").exists()
