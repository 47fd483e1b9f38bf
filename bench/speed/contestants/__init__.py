"""gridctx and its peers."""

from typing import Literal, NamedTuple

from bench.speed.contestants.hazelcast import DirectFloor, Floor, WholeContext
from bench.speed.contestants.interface import Replica
from bench.speed.contestants.mongodb import MongoAlone
from bench.speed.contestants.postgres import PostgresRows
from bench.speed.contestants.redis import BareRedis, RedisList, SafeRedis
from bench.speed.contestants.store import Gridctx

Service = Literal["hazelcast", "mongodb", "redis", "safe-redis", "postgres"]


class Contestant(NamedTuple):
    name: str
    title: str
    replica: type[Replica]
    services: tuple[Service, ...]
    is_sticky: bool = False
    """Whether a conversation stays on one replica. Only gridctx keeps anything there, so only it can gain."""


GRIDCTX = Contestant("gridctx", "gridctx", Gridctx, ("hazelcast", "mongodb"))
STICKY = GRIDCTX._replace(name="gridctx-sticky", title="gridctx, sticky", is_sticky=True)
SAFE_REDIS = Contestant("safe-redis", "safe Redis", SafeRedis, ("safe-redis",))
MONGODB = Contestant("mongodb", "MongoDB alone", MongoAlone, ("mongodb",))
FLOOR = Contestant("floor", "the floor", Floor, ("hazelcast",))
DIRECT_FLOOR = Contestant("direct-floor", "the floor, by gridctx's client", DirectFloor, ("hazelcast",))

CONTESTANTS = (
    GRIDCTX,
    STICKY,
    Contestant("redis", "bare Redis", BareRedis, ("redis",)),
    SAFE_REDIS,
    Contestant("redis-list", "Redis list", RedisList, ("redis",)),
    Contestant("postgres", "Postgres", PostgresRows, ("postgres",)),
    MONGODB,
    Contestant("hazelcast", "Hazelcast, whole context", WholeContext, ("hazelcast",)),
    FLOOR,
    DIRECT_FLOOR,
)
