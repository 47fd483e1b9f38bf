"""The servers. Each starts when a contestant first needs it, and is emptied and left to calm down after each run."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pymongo import MongoClient

from bench.cluster import Cluster, ClusterSite
from bench.command import say
from bench.gauges import calm_down
from bench.redis_server import ReplicatedRedis
from bench.speed.contestants import Contestant, Service, mongodb, postgres
from bench.speed.setup import Setup
from gridctx.cli.local import CommandError, LocalCluster, Server
from gridctx.cli.local.postgres import Postgres
from gridctx.cli.local.redis import Redis


class Rig:
    def __init__(self, directory: Path, cluster: LocalCluster, site: ClusterSite, stack: ExitStack) -> None:
        self.directory = directory
        self.cluster = cluster
        self.site = site
        self.second_site = stack.enter_context(Cluster(cluster).site())
        self.redis = Redis(directory / "redis")
        self.safe_redis = ReplicatedRedis(directory)
        self.postgres = Postgres(directory / "postgres")
        self.sqlite = directory / "contexts.db"
        self.versions: dict[str, str] = {}
        self._stack = stack
        self._started: set[Service] = {"hazelcast"}
        self._mongodb: MongoClient[dict[str, Any]] = stack.enter_context(MongoClient(site.archive, timeoutMS=120_000))

    def setup(self, json_library: str, loop: str) -> Setup:
        return Setup(
            grid=self.site.grid,
            archive=self.site.archive,
            members=[member.address for member in self.cluster.hazelcast.members],
            cluster_name=self.cluster.hazelcast.name,
            peers_map=f"gridctx.heads.{self.site.name}",
            database=self.site.name,
            shards=[shard.address for shard in self.cluster.mongodb.shards],
            redis=self.redis.address,
            safe_redis=self.safe_redis.primary.address,
            postgres=self.postgres.address,
            json_library=json_library,
            loop=loop,
            sqlite=str(self.sqlite),
            second_grid=self.second_site.grid,
        )

    @property
    def front_doors(self) -> list[Server]:
        """The servers that applications connect to."""
        grid, router = self.cluster.hazelcast, self.cluster.mongodb.router
        return [*grid.members, router, self.redis, self.safe_redis.primary, self.postgres]

    def start(self, service: Service) -> None:
        if service in self._started:
            return
        match service:
            case "mongodb":
                name = f"{self.site.name}.{mongodb.COLLECTION}"
                self._mongodb.admin.command("shardCollection", name, key={"_id": "hashed"})
                self.versions["MongoDB"] = self._mongodb.server_info()["version"]
            case "redis":
                self.versions["Redis"] = self._stack.enter_context(self.redis).info()["redis_version"]
            case "safe-redis":
                self.versions["Redis"] = self._stack.enter_context(self.safe_redis).primary.info()["redis_version"]
            case "postgres":
                self.postgres.discard()  # what an interrupted run left
                self._stack.callback(self.postgres.discard)
                self.postgres.start()
                self.postgres.execute(*postgres.SCHEMA)
                self.versions["PostgreSQL"] = self.postgres.version()
            case "sqlite":
                self.versions["SQLite"] = sqlite3.sqlite_version
        self._started.add(service)

    def clear(self, contestant: Contestant) -> None:
        """Remove what it stored, and have the servers do now what they would otherwise do during the next run.

        A grid and its archive go together, since a grid that names an earlier store would be refused.
        """
        for service in contestant.services:
            match service:
                case "hazelcast" if "postgres" in contestant.services:
                    self.second_site.destroy_maps()
                case "hazelcast":
                    self.site.destroy_maps()
                case "mongodb":
                    self._clear_mongodb()
                case "redis":
                    self.redis.clear()
                case "safe-redis":
                    self.safe_redis.primary.clear()
                    self.safe_redis.primary.shorten_file()
                case "postgres":
                    self.postgres.execute(postgres.CLEAR, "DROP SCHEMA IF EXISTS gridctx CASCADE", "CHECKPOINT")
                case "sqlite":
                    for file in self.directory.glob(f"{self.sqlite.name}*"):
                        file.unlink()

    def calm_down(self, patience: float) -> None:
        """Wait, for at most `patience` seconds, until the JVMs and MongoDB have ended their background work."""
        calm_down(self.cluster.servers, patience)

    def _clear_mongodb(self) -> None:
        """The collections stay, because a drop leaves work for minutes later."""
        database = self._mongodb[self.site.name]
        for name in database.list_collection_names():
            database[name].delete_many({})
        self._mongodb.admin.command("fsync")


@contextmanager
def rig_on(cluster_directory: Path | None) -> Iterator[Rig]:
    """Use the running cluster of that folder, leaving its other data alone, or else start one."""
    with TemporaryDirectory(prefix="gridctx-speed-") as directory, ExitStack() as stack:
        cluster = LocalCluster(cluster_directory or Path(directory))
        if not cluster_directory:
            say("Starting three Hazelcast members and a MongoDB of two shards")
            stack.enter_context(cluster)
        elif not all(server.running for server in cluster.servers):
            raise CommandError(f"the cluster in {cluster_directory} is not running with three members")
        yield Rig(Path(directory), cluster, stack.enter_context(Cluster(cluster).site()), stack)
