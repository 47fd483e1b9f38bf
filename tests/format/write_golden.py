"""Write this version's golden stores: `python -m tests.format.write_golden`. It starts a MongoDB on loopback.

Each release adds a folder, and no folder is ever rewritten: it stands for data that users have.
"""

import asyncio
import gzip
import json
import sys
import tempfile
from base64 import b64encode
from importlib.metadata import version
from pathlib import Path

from bson import json_util
from pymongo import MongoClient

from gridctx.backends.addresses import tiers
from gridctx.backends.hazelcast import wire
from gridctx.cli.local.mongo import ShardedMongo
from tests.format.memory_story import tell_memory
from tests.format.story import tell
from tests.world import VirtualLoop

GOLDEN = Path(__file__).parent / "golden"


async def copy(world, address):
    """Store the world's records through a real back end, as both tiers."""
    grid, archive = tiers(None, address, timeout=60)()
    try:
        await grid.open()
        await archive.open()
        for key, value in world.grid.heads.items():
            await grid.put_if_absent(key, b"placeholder", 60)
            assert await grid.replace_if_same(key, b"placeholder", value)
        assert all(await archive.write_heads(list(world.archive.heads.values())))
        await archive.write_blocks(world.archive.blocks)
    finally:
        await grid.close()
        await archive.close()


def sqlite_file(world, scratch):
    asyncio.run(copy(world, f"sqlite:///{scratch}/store.db"))
    return gzip.compress((scratch / "store.db").read_bytes(), mtime=0)


def mongodb_documents(world, scratch):
    """Return every collection, in canonical Extended JSON."""
    with ShardedMongo(scratch) as server, MongoClient(server.url) as client:
        asyncio.run(copy(world, server.url))
        database = client.get_default_database()
        found = {
            name: list(database[name].find(sort=[("_id", 1)])) for name in sorted(database.list_collection_names())
        }
    return json_util.dumps(found, json_options=json_util.CANONICAL_JSON_OPTIONS, indent=1).encode() + b"\n"


def hazelcast_entries(world):
    """Return each map's keys and values as members hold them, in base64."""

    def entries(stored):
        return [[b64encode(wire.encode(side).buffer).decode() for side in entry] for entry in sorted(stored.items())]

    maps = {"gridctx.heads": entries(world.grid.heads), "gridctx.blocks": entries(world.grid.blocks)}
    return json.dumps(maps, indent=1).encode() + b"\n"


def memory_file(scratch):
    asyncio.run(tell_memory(f"sqlite:///{scratch}/memory.db"))
    return gzip.compress((scratch / "memory.db").read_bytes(), mtime=0)


def main():
    folder = GOLDEN / version("gridctx")
    if folder.exists():
        sys.exit(f"{folder} exists, and a golden store is never rewritten")
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        world = runner.run(tell())
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            "sqlite.db.gz": sqlite_file(world, Path(scratch)),
            "mongodb.json": mongodb_documents(world, Path(scratch)),
            "hazelcast.json": hazelcast_entries(world),
            "memory.db.gz": memory_file(Path(scratch)),
        }
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main()
