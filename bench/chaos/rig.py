"""The servers that a fault is done to."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from bench.chaos.clients import ON_POSTGRES, ON_SENTINEL, Addresses
from bench.chaos.failover import ReplicatedMongo
from bench.chaos.network import FarMember, PrivateNetwork, private_network
from bench.cluster import ClusterSite
from bench.redis_server import APPEND_ONLY
from gridctx.cli.local import CommandError, LocalCluster
from gridctx.cli.local.postgres import Postgres
from gridctx.cli.local.redis import Redis, SentinelRedis

T = TypeVar("T")

Layout = Literal["plain", "replicated", "divisible", "postgres"]
"""The first three have Hazelcast and MongoDB, and the last has neither."""


class Rig(NamedTuple):
    cluster: LocalCluster | None = None
    redis: Redis | None = None
    """The peer's."""
    network: PrivateNetwork | None = None
    sentinel: SentinelRedis | None = None
    postgres: Postgres | None = None

    def mend(self) -> None:
        """Start the dead, resume the paused, and return once all are ready."""
        for group in filter(None, [self.cluster, self.redis, self.sentinel, self.postgres]):
            group.start()

    def merges(self) -> int:
        """How often, so far, a member has come back from the other side of a split brain."""
        members = self.cluster.hazelcast.members if self.cluster else []
        return sum(member.log.read_bytes().count(b"is MERGED") for member in members)

    def site(self, store: str) -> AbstractContextManager[Addresses]:
        """Give a store an empty place of its own. After an error, what it stored stays there."""
        return self._postgres_site(store) if store in ON_POSTGRES else self._cluster_site()

    @contextmanager
    def _cluster_site(self) -> Iterator[Addresses]:
        site = ClusterSite(required(self.cluster, "Hazelcast"))
        if self.redis:
            self.redis.clear()
        yield Addresses(site.grid, site.archive, self.redis.address if self.redis else None)
        site.destroy_maps()
        site.drop_database()

    @contextmanager
    def _postgres_site(self, store: str) -> Iterator[Addresses]:
        name, postgres = f"bench_{secrets.token_hex(4)}", required(self.postgres, "Postgres")
        grid = f"{required(self.sentinel, 'Sentinel').url}&store={name}" if store in ON_SENTINEL else None
        yield Addresses(grid, f"{postgres.url}?schema={name}")
        postgres.execute(f"DROP SCHEMA {name} CASCADE")
        if self.sentinel:
            self.sentinel.clear()


def required(servers: T | None, name: str) -> T:
    if servers is None:
        raise CommandError(f"no {name} is running")
    return servers


def running_rig(directory: Path, layout: Layout, stores: Collection[str]) -> AbstractContextManager[Rig]:
    """Start what these stores need."""
    if layout == "postgres":
        return _postgres_rig(directory, with_sentinel=any(store in ON_SENTINEL for store in stores))
    return _cluster_rig(directory, layout, with_redis="redis" in stores)


@contextmanager
def _postgres_rig(directory: Path, *, with_sentinel: bool) -> Iterator[Rig]:
    with Postgres(directory / "postgres") as postgres, ExitStack() as stack:
        yield Rig(postgres=postgres, sentinel=stack.enter_context(SentinelRedis(directory)) if with_sentinel else None)
    postgres.discard()  # its data may be outside the folder


@contextmanager
def _cluster_rig(directory: Path, layout: Layout, *, with_redis: bool) -> Iterator[Rig]:
    cluster = LocalCluster(directory, mongodb=ReplicatedMongo(directory) if layout == "replicated" else None)
    redis = Redis(directory / "redis", *APPEND_ONLY) if with_redis else None
    network = None
    with ExitStack() as stack:
        if layout == "divisible":
            members = cluster.hazelcast.members
            members[-1] = FarMember(members[-1].directory, cluster.hazelcast)
            for server in [*cluster.servers, *filter(None, [redis])]:
                server.command()  # fetches its program, while there is still a network to fetch it from
            network = stack.enter_context(private_network())
        stack.enter_context(cluster)
        if redis:
            stack.enter_context(redis)
        yield Rig(cluster, redis, network)
