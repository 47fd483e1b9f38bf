"""Sites on running Hazelcast members and a sharded MongoDB."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from hazelcast.client import HazelcastClient
from pymongo import MongoClient

from bench.setups import Stored
from gridctx.backends.interfaces import STORE_KEY
from gridctx.cli.local import LocalCluster

_TIMEOUT = 60


class ClusterSite:
    """A database and a pair of maps, all of one new name."""

    def __init__(self, cluster: LocalCluster) -> None:
        self.name = f"bench_{secrets.token_hex(4)}"
        self.grid = f"{cluster.grid}?store={self.name}"
        self.archive = f"mongodb://{cluster.mongodb.router.address}/{self.name}"
        self._hazelcast = cluster.hazelcast

    def stored(self) -> dict[str, Stored]:
        with self._mongodb() as client:
            shards = [shard["_id"] for shard in client.admin.command("listShards")["shards"]]
            heads, blocks = (_by_shard(client[self.name][name]) for name in ("gridctx_heads", "gridctx_blocks"))
            records = _store_records(client[self.name]["gridctx_heads"])
        stored = {}
        for shard in sorted(shards):
            (head_count, head_bytes), (block_count, block_bytes) = heads.get(shard, (0, 0)), blocks.get(shard, (0, 0))
            stored[shard] = Stored(head_count - records.get(shard, 0), block_count, head_bytes + block_bytes)
        return stored

    def drop_database(self) -> None:
        with self._mongodb() as client:
            client.drop_database(self.name)

    def destroy_maps(self) -> None:
        client = HazelcastClient(
            cluster_members=[member.address for member in self._hazelcast.members],
            cluster_name=self._hazelcast.name,
            cluster_connect_timeout=_TIMEOUT,
        )
        try:
            for kind in ("heads", "blocks"):
                client.get_map(f"gridctx.{kind}.{self.name}").destroy()
        finally:
            client.shutdown()

    def _mongodb(self) -> MongoClient[dict[str, Any]]:
        return MongoClient(self.archive, timeoutMS=_TIMEOUT * 1000)


class Cluster:
    """It neither starts nor stops the servers, and leaves other data on them alone."""

    def __init__(self, running: LocalCluster) -> None:
        self._running = running

    @contextmanager
    def site(self) -> Iterator[ClusterSite]:
        site = ClusterSite(self._running)
        with ExitStack() as stack:
            stack.callback(site.drop_database)
            stack.callback(site.destroy_maps)
            yield site


def _by_shard(collection: Any) -> dict[str, tuple[int, int]]:
    """Return the number of documents and their size as BSON."""
    answers = collection.aggregate([{"$collStats": {"storageStats": {}}}])
    return {each["shard"]: (int(each["storageStats"]["count"]), int(each["storageStats"]["size"])) for each in answers}


def _store_records(heads: Any) -> dict[str, int]:
    """Return, by shard, how many of the documents are the store record. Only a query's plan says where one is."""
    shards = heads.find({"_id": STORE_KEY}).explain()["executionStats"]["executionStages"]["shards"]
    return {each["shardName"]: each["nReturned"] for each in shards}
