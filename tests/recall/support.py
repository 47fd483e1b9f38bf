"""An embedder that needs no model, and what an index really holds."""

import asyncio
import re
import zlib
from pathlib import Path

import asyncpg
import numpy as np

SYNONYMS = {"automobile": "car", "physician": "doctor", "reimbursement": "refund"}


class Toy:
    """The sum of a random vector for each word, with a few words meaning the same."""

    def __init__(self, seed=0, dimensions=48):
        self.seed, self.dimensions, self.seen, self.is_down = seed, dimensions, [], False

    def __call__(self, texts):
        if self.is_down:
            raise ConnectionError(f"cannot embed {texts}")
        self.seen += texts
        return [sum(map(self._word, re.findall(r"\w+", text.lower())), np.zeros(self.dimensions)) for text in texts]

    def _word(self, word):
        return np.random.default_rng([self.seed, zlib.crc32(SYNONYMS.get(word, word).encode())]).normal(
            size=self.dimensions
        )


def said(role, content, **fields):
    return {"role": role, "content": content} | fields


async def texts(recall, query, **options):
    return [hit.text for hit in await recall.search(query, **options)]


async def eventually(check):
    """The test's own time limit ends it."""
    while not (result := await check()):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return result


async def sql(index, *statements, settings=("*", "*")):
    """Run statements past gridctx, as the index's own role, and return the last one's rows."""
    url, _, schema = index.partition("?schema=")
    connection = await asyncpg.connect(url, server_settings={"search_path": f"{schema}, public"})
    try:
        for name, value in zip(("namespace", "owners"), settings, strict=False):
            await connection.execute("SELECT set_config($1, $2, false)", f"gridctx.{name}", value)
        return [list(map(tuple, await connection.fetch(statement))) for statement in statements][-1]
    finally:
        await connection.close()


async def held_by(index):
    """Return every byte of the files, or of the rows."""
    if index.startswith("sqlite"):
        path = Path(index.removeprefix("sqlite:///"))
        # Through another process: closing a file here would drop SQLite's locks on it.
        files = [each for each in (path, path.with_name(path.name + "-wal")) if each.exists()]
        cat = await asyncio.create_subprocess_exec("cat", *files, stdout=asyncio.subprocess.PIPE)
        return (await cat.communicate())[0]
    tables = await sql(index, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
    return repr([await sql(index, f"SELECT * FROM {table}") for (table,) in tables]).encode()
