"""The servers that a fault is done to."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from bench.chaos.failover import ReplicatedMongo
from bench.chaos.network import FarMember, PrivateNetwork, private_network
from bench.redis_server import APPEND_ONLY
from gridctx.cli.local import LocalCluster
from gridctx.cli.local.redis import Redis

Layout = Literal["plain", "replicated", "divisible"]


class Rig(NamedTuple):
    cluster: LocalCluster
    redis: Redis | None = None
    network: PrivateNetwork | None = None

    def mend(self) -> None:
        """Start the dead, resume the paused, and return once all are ready."""
        self.cluster.start()
        if self.redis:
            self.redis.start()

    def merges(self) -> int:
        """How often, so far, a member has come back from the other side of a split brain."""
        return sum(member.log.read_bytes().count(b"is MERGED") for member in self.cluster.hazelcast.members)


@contextmanager
def running_rig(directory: Path, layout: Layout, *, with_redis: bool) -> Iterator[Rig]:
    cluster = LocalCluster(directory)
    redis = Redis(directory / "redis", *APPEND_ONLY) if with_redis else None
    network = None
    with ExitStack() as stack:
        if layout == "replicated":
            cluster.mongodb = ReplicatedMongo(directory)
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
