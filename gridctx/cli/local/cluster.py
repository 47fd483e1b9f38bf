"""A grid and a sharded archive together."""

from collections.abc import Sequence
from pathlib import Path

from gridctx.cli.local.grid import HEAP_MIB, LocalGrid
from gridctx.cli.local.mongo import ShardedMongo
from gridctx.cli.local.server import Group, Server


class LocalCluster(Group):
    """Hazelcast members and a MongoDB of two shards. The same folder gives the same ports and data."""

    def __init__(self, directory: Path, members: int = 3, *, heap_mib: int = HEAP_MIB) -> None:
        self.directory = directory.resolve()
        self.hazelcast = LocalGrid(directory, members, heap_mib=heap_mib)
        self.mongodb = ShardedMongo(directory)
        self.grid = self.hazelcast.url
        self.archive = self.mongodb.url

    @property
    def servers(self) -> Sequence[Server]:
        return [*self.hazelcast.servers, *self.mongodb.servers]

    def wait_until_ready(self) -> None:
        self.mongodb.wait_until_ready()  # first, so that it is set up while the JVMs start
        self.hazelcast.wait_until_ready()

    def stop(self) -> None:
        try:
            self.hazelcast.stop()
        finally:
            self.mongodb.stop()
