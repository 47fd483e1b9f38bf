"""PostgreSQL on loopback, with its default durability.

It refuses to run as root, so root runs it as `nobody`. That user may not reach root's own folders, so the data go
to a temporary folder of their own, and root installs the programs under /var/cache.
"""

import asyncio
import os
import pwd
import signal
import stat
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import asyncpg

from gridctx.cli.local import CommandError, Server, find_program
from gridctx.cli.local.files import cache_directory
from gridctx.cli.local.ports import HOST

_CACHE_OF_ROOT = "/var/cache/gridctx"
_SETTINGS = {"listen_addresses": HOST, "unix_socket_directories": "", "dynamic_shared_memory_type": "mmap"}


class Postgres(Server):
    """Its data last until it stops."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._home: tempfile.TemporaryDirectory[str] | None = None

    def command(self) -> list[str]:
        """Make an empty database too."""
        programs = _find_programs()
        self._home = tempfile.TemporaryDirectory(prefix="gridctx-postgres-")
        home = Path(self._home.name)
        as_user = []
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            as_user = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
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


def _find_programs() -> Path:
    """conda-forge's build cannot be moved once it is installed."""
    elsewhere = {} if _is_reachable(cache_directory()) else {"GRIDCTX_CACHE_DIR": _CACHE_OF_ROOT}
    with patch.dict(os.environ, elsewhere):
        return find_program("postgres", "postgresql", fit=_is_fit).resolve().parent


def _is_fit(postgres: Path) -> bool:
    return postgres.resolve().with_name("initdb").exists() and _is_reachable(postgres.resolve())


def _is_reachable(path: Path) -> bool:
    """Whether the user that will run the server can get there."""
    return os.geteuid() != 0 or all(
        each.stat().st_mode & stat.S_IXOTH for each in (path, *path.parents) if each.exists()
    )
