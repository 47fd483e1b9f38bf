"""Creating and opening the file. Everything here blocks, and can be repeated after SQLITE_BUSY."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gridctx.errors import CorruptError, InvalidError

VERSION = 1

# Large values come last in a row, where reading the other columns does not have to step over them.
SCHEMA = (
    "CREATE TABLE gridctx_schema (version INTEGER NOT NULL)",
    f"INSERT INTO gridctx_schema VALUES ({VERSION})",
    "CREATE TABLE gridctx_grid (key TEXT NOT NULL PRIMARY KEY, expires_at REAL, value BLOB NOT NULL)",
    "CREATE INDEX gridctx_by_expiry ON gridctx_grid (expires_at) WHERE expires_at IS NOT NULL",
    """CREATE TABLE gridctx_heads (
        key TEXT NOT NULL PRIMARY KEY, revision INTEGER NOT NULL, generation INTEGER NOT NULL,
        namespace TEXT NOT NULL, owner TEXT, updated_at INTEGER, due_at INTEGER, data BLOB NOT NULL)""",
    """CREATE INDEX gridctx_by_namespace ON gridctx_heads (namespace, updated_at, key)
        WHERE updated_at IS NOT NULL""",
    """CREATE INDEX gridctx_by_owner ON gridctx_heads (namespace, owner, updated_at, key)
        WHERE owner IS NOT NULL AND updated_at IS NOT NULL""",
    "CREATE INDEX gridctx_by_due ON gridctx_heads (due_at, key) WHERE due_at IS NOT NULL",
    """CREATE TABLE gridctx_blocks (
        key TEXT NOT NULL, name TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (key, name))""",
)


class Schema(NamedTuple):
    """The statements make `table` too, whose column `version` says which schema a file has."""

    table: str
    version: int
    statements: tuple[str, ...]


STORE = Schema("gridctx_schema", VERSION, SCHEMA)

_creating = threading.Lock()


def connect(path: Path, *, synced: bool, schema: Schema = STORE) -> sqlite3.Connection:
    """Return a connection that never waits for a lock. If `synced`, its commits survive a loss of power."""
    _create(path)
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.text_factory = bytes.decode  # the default's error quotes the text that it cannot decode
        is_set_up = _is_set_up(connection, path, schema)  # first, so that a file which is refused stays as it is
        if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise InvalidError(f"The file system of {path} cannot hold SQLite's write-ahead log")
        connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        connection.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        if not is_set_up:
            _set_up(connection, path, schema)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock at the start, so that SQLITE_BUSY comes before any work."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _create(path: Path) -> None:
    """Create the file for its owner alone. SQLite gives the log beside it the same permissions."""
    # Closing any descriptor of a file drops all of the process's locks on it. So a file that exists is not
    # opened here, and no other thread connects while a new one is open.
    try:
        with _creating, suppress(FileExistsError):
            os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileNotFoundError:
        raise InvalidError(f"Cannot create {path}: its folder does not exist") from None
    except OSError as error:
        raise InvalidError(f"Cannot create {path}: {error.strerror}") from None
    if not path.is_file():
        raise InvalidError(f"{path} is not a file")
    if not os.access(path, os.R_OK | os.W_OK):
        raise InvalidError(f"This user may not read and write {path}")


def _is_set_up(connection: sqlite3.Connection, path: Path, schema: Schema) -> bool:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [schema.table]).fetchall():
        return False
    [(version,)] = connection.execute(f"SELECT max(version) FROM {schema.table}").fetchall()
    if version != schema.version:
        raise CorruptError(
            f"{path} has schema version {version}, and this gridctx knows only {schema.version}. Upgrade gridctx."
        )
    return True


def _set_up(connection: sqlite3.Connection, path: Path, schema: Schema) -> None:
    with transaction(connection):
        if not _is_set_up(connection, path, schema):  # another process can have come first
            for statement in schema.statements:
                connection.execute(statement)
