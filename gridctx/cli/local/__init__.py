"""Real servers on loopback, without Docker: for `gridctx up`, tests, benchmarks and demos.

    with LocalCluster(directory) as cluster:
        print(cluster.grid, cluster.archive)
        cluster.hazelcast.members[0].kill()
        cluster.start()  # whole again, on the same ports

Every call blocks. A failure raises `CommandError`.
"""

from gridctx.cli.errors import CommandError
from gridctx.cli.local.cluster import LocalCluster
from gridctx.cli.local.grid import MEMBER_CONFIG, LocalGrid
from gridctx.cli.local.mongo import MongoReplicaSet, ShardedMongo, StandaloneMongo
from gridctx.cli.local.ports import free_port
from gridctx.cli.local.postgres import Postgres
from gridctx.cli.local.programs import find_program
from gridctx.cli.local.redis import Redis, SentinelRedis
from gridctx.cli.local.server import Server

__all__ = [
    "MEMBER_CONFIG",
    "CommandError",
    "LocalCluster",
    "LocalGrid",
    "MongoReplicaSet",
    "Postgres",
    "Redis",
    "SentinelRedis",
    "Server",
    "ShardedMongo",
    "StandaloneMongo",
    "find_program",
    "free_port",
]
