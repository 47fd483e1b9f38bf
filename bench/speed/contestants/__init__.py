"""gridctx and its peers."""

from typing import Literal, NamedTuple

from bench.speed.contestants import pairs
from bench.speed.contestants.hazelcast import DirectFloor, Floor, WholeContext
from bench.speed.contestants.interface import Replica
from bench.speed.contestants.mongodb import MongoAlone
from bench.speed.contestants.postgres import PostgresRows
from bench.speed.contestants.redis import BareRedis, RedisList, SafeRedis
from bench.speed.contestants.store import Gridctx

Service = Literal["hazelcast", "mongodb", "redis", "safe-redis", "postgres", "sqlite"]


class Contestant(NamedTuple):
    name: str
    title: str
    replica: type[Replica]
    services: tuple[Service, ...]
    is_sticky: bool = False
    """Whether a conversation stays on one replica. Only gridctx keeps anything there, so only it can gain."""


def _on(name: str, title: str, replica: type[Gridctx], *services: Service) -> Contestant:
    return Contestant(f"gridctx-on-{name}", f"gridctx on {title}", replica, services)


GRIDCTX = Contestant("gridctx", "gridctx", Gridctx, ("hazelcast", "mongodb"))
STICKY = GRIDCTX._replace(name="gridctx-sticky", title="gridctx, sticky", is_sticky=True)
ON_REDIS_POSTGRES = _on("redis-postgres", "Redis + Postgres", pairs.OnRedisPostgres, "redis", "postgres")
GRID_DURABILITY = (
    Contestant("grid-durability", "gridctx, grid durability", pairs.GridDurability, GRIDCTX.services),
    Contestant(
        "grid-durability-on-redis-postgres",
        "gridctx on replicated Redis + Postgres, grid durability",
        pairs.GridDurabilityOnRedisPostgres,
        ("safe-redis", "postgres"),
    ),
)
SAFE_REDIS = Contestant("safe-redis", "safe Redis", SafeRedis, ("safe-redis",))
POSTGRES = Contestant("postgres", "Postgres", PostgresRows, ("postgres",))
MONGODB = Contestant("mongodb", "MongoDB alone", MongoAlone, ("mongodb",))
FLOOR = Contestant("floor", "the floor", Floor, ("hazelcast",))
DIRECT_FLOOR = Contestant("direct-floor", "the floor, by gridctx's client", DirectFloor, ("hazelcast",))

CONTESTANTS = (
    GRIDCTX,
    STICKY,
    ON_REDIS_POSTGRES,
    *GRID_DURABILITY,
    Contestant("redis", "bare Redis", BareRedis, ("redis",)),
    SAFE_REDIS,
    Contestant("redis-list", "Redis list", RedisList, ("redis",)),
    POSTGRES,
    MONGODB,
    Contestant("hazelcast", "Hazelcast, whole context", WholeContext, ("hazelcast",)),
    FLOOR,
    DIRECT_FLOOR,
)


PAIRS = (
    _on("hazelcast-mongodb", "Hazelcast + MongoDB", Gridctx, "hazelcast", "mongodb"),
    _on("hazelcast-postgres", "Hazelcast + Postgres", pairs.OnHazelcastPostgres, "hazelcast", "postgres"),
    _on("redis-mongodb", "Redis + MongoDB", pairs.OnRedisMongo, "redis", "mongodb"),
    ON_REDIS_POSTGRES,
    _on("postgres", "Postgres alone", pairs.OnPostgres, "postgres"),
    _on("mongodb", "MongoDB alone", pairs.OnMongo, "mongodb"),
    _on("sqlite", "SQLite", pairs.OnSqlite, "sqlite"),
)
"""Outside their own section, those that are not in `CONTESTANTS` run only when named."""

BY_NAME = {each.name: each for each in (*CONTESTANTS, *PAIRS)}
