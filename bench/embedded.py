"""Sites in SQLite files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.setups import Stored
from gridctx.backends.interfaces import STORE_KEY


class EmbeddedSite:
    """The grid, in a set-up that has one, is a second file."""

    def __init__(self, directory: Path) -> None:
        self.file = directory / "archive.db"
        self.grid = f"sqlite:///{directory / 'grid.db'}"
        self.archive = f"sqlite:///{self.file}"

    def stored(self) -> dict[str, Stored]:
        with closing(sqlite3.connect(self.file)) as db:
            (heads, head_bytes), (blocks, block_bytes) = (
                db.execute(f"SELECT count(*), total(length(key) + length(data)) FROM {table}").fetchone()
                for table in ("gridctx_heads", "gridctx_blocks")
            )
            (records,) = db.execute("SELECT count(*) FROM gridctx_heads WHERE key = ?", [STORE_KEY]).fetchone()
        return {"file": Stored(heads - records, blocks, int(head_bytes + block_bytes))}


class Embedded:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()

    @contextmanager
    def site(self) -> Iterator[EmbeddedSite]:
        with TemporaryDirectory(dir=self._directory) as directory:
            yield EmbeddedSite(Path(directory))
