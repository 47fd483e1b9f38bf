"""The faults. Each does its damage and lets it last; the trial then starts whatever is dead or paused."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.chaos.clients import ON_MONGODB, ON_POSTGRES, ON_SENTINEL
from bench.chaos.failover import ReplicatedMongo
from bench.chaos.rig import Layout, Rig, required
from bench.chaos.writers import Writer, wait_for_turns
from gridctx.cli.local import CommandError, LocalCluster, Server
from gridctx.cli.local.grid import Member
from gridctx.cli.local.postgres import Postgres


@dataclass
class Scene:
    rig: Rig
    writers: Sequence[Writer]
    seconds: float
    """How long a fault lasts."""
    strike: int = 0
    """How often the fault has been done before. It picks the victim."""
    killed: list[Writer] = field(default_factory=list)
    wipeouts: list[float] = field(default_factory=list)

    @property
    def cluster(self) -> LocalCluster:
        return required(self.rig.cluster, "Hazelcast")

    @property
    def members(self) -> list[Member]:
        members = self.cluster.hazelcast.members
        first = self.strike % len(members)
        return members[first:] + members[:first]

    @property
    def shard(self) -> Server:
        """On every second strike this is the first shard, which is also the config server."""
        return self.cluster.mongodb.shards[(self.strike + 1) % 2]

    @property
    def redis(self) -> Server:
        return required(self.rig.redis, "Redis")

    def hold(self) -> None:
        time.sleep(self.seconds)

    def kill(self, *servers: Server, writers: Sequence[Writer] = ()) -> None:
        """Kill them all at one moment, so that none has time to make up for another."""
        processes = [*(writer.process for writer in writers), *(server.process for server in servers)]
        for process in processes:
            process.send(signal.SIGKILL)
        if writers and servers:
            self.wipeouts.append(time.monotonic())
        for process in processes:
            process.kill()
        self.killed += writers
        self.hold()

    def pause(self, server: Server) -> None:
        server.pause()
        self.hold()


class Fault(NamedTuple):
    title: str
    do: Callable[[Scene], None]
    stores: Sequence[str]
    """Those that it can affect."""
    layout: Layout = "plain"
    """For the stores that are not on Postgres."""

    def layout_for(self, store: str) -> Layout:
        return "postgres" if store in ON_POSTGRES else self.layout


def _roll(scene: Scene) -> None:
    for member in scene.members:
        member.stop()
        scene.rig.mend()


def _kill_a_writer_of_each_store(scene: Scene) -> None:
    scene.kill(writers=list({writer.store: writer for writer in scene.writers}.values()))


def _fail_over(scene: Scene) -> None:
    mongodb = scene.cluster.mongodb
    if not isinstance(mongodb, ReplicatedMongo):
        raise CommandError("no shard has a second node")
    scene.kill(mongodb.primary())
    mongodb.primary()  # a successor, since the old one is still dead


def _split(scene: Scene) -> None:
    if scene.rig.network is None:
        raise CommandError("the servers are not in a private network")
    *near, far = scene.cluster.hazelcast.members
    with scene.rig.network.split(near, far):
        near[0].wait_until(lambda: near[0].is_settled(len(near)), "give up the member on the other side")
        # No write can reach the other side now, so this shows that there are two grids, both taking writes.
        if idle := wait_for_turns([writer for writer in scene.writers if writer.store == "grid"], 1):
            raise CommandError(f"{idle[0].name} could not write on its side of the split; see {idle[0].log}")
        scene.hold()


def _depose(scene: Scene, harm: Callable[[Server], None]) -> None:
    """Harm Redis's primary, and keep it out until the writers work on a successor. Mending makes it a replica."""
    group = required(scene.rig.sentinel, "Sentinel")
    old = group.primary()
    harm(old)
    group.sentinels[0].wait_until(lambda: group.primary() is not old, "choose another primary")
    if idle := wait_for_turns([writer for writer in scene.writers if writer.store in ON_SENTINEL], 1):
        raise CommandError(f"{idle[0].name} could not write on the new primary; see {idle[0].log}")


def _kill_postgres(scene: Scene) -> None:
    postgres = required(scene.rig.postgres, "Postgres")
    with _starting_with(postgres, "automatic recovery in progress"):
        postgres.kill()  # `scene.kill` would spare its children
        scene.hold()


def _restart_postgres(scene: Scene) -> None:
    postgres = required(scene.rig.postgres, "Postgres")
    with _starting_with(postgres, "database system was shut down at"):
        postgres.stop()


@contextmanager
def _starting_with(postgres: Postgres, words: str) -> Iterator[None]:
    """Start it after the block. Its log must then have these words, which tell how its last run ended."""
    earlier = postgres.log.stat().st_size
    yield
    postgres.start()
    if words.encode() not in postgres.log.read_bytes()[earlier:]:
        raise CommandError(f"Postgres did not start with {words!r}; see {postgres.log}")


_ON_GRID = (*ON_MONGODB, "hazelcast")
_ALL = (*_ON_GRID, "redis")

FAULTS = {
    "none": Fault("none", Scene.hold, (*_ALL, *ON_POSTGRES)),
    "member-kill": Fault("a member killed", lambda s: s.kill(s.members[0]), _ON_GRID),
    "member-pause": Fault("a member paused", lambda s: s.pause(s.members[0]), _ON_GRID),
    "roll": Fault("rolling restart", _roll, _ON_GRID),
    "two-members": Fault("two members killed", lambda s: s.kill(*s.members[:2]), _ON_GRID),
    "grid-kill": Fault("whole grid killed", lambda s: s.kill(*s.members), _ON_GRID),
    "router-kill": Fault("mongos killed", lambda s: s.kill(s.cluster.mongodb.router), ON_MONGODB),
    "router-pause": Fault("mongos paused", lambda s: s.pause(s.cluster.mongodb.router), ON_MONGODB),
    "shard-kill": Fault("a shard killed", lambda s: s.kill(s.shard), ON_MONGODB),
    "shard-pause": Fault("a shard paused", lambda s: s.pause(s.shard), ON_MONGODB),
    "redis-kill": Fault("Redis killed", lambda s: s.kill(s.redis), ["redis"]),
    "redis-pause": Fault("Redis paused", lambda s: s.pause(s.redis), ["redis"]),
    "writer-kill": Fault("a writer killed", _kill_a_writer_of_each_store, _ALL),
    "wipeout": Fault("grid and writers killed", lambda s: s.kill(*s.members, writers=s.writers), _ON_GRID),
    "failover": Fault("a shard's primary killed", _fail_over, ON_MONGODB, "replicated"),
    "split": Fault("grid split", _split, _ON_GRID, "divisible"),
    "primary-kill": Fault("Redis's primary killed", lambda s: _depose(s, s.kill), ON_SENTINEL),
    "primary-pause": Fault("Redis's primary paused", lambda s: _depose(s, s.pause), ON_SENTINEL),
    "postgres-kill": Fault("Postgres killed", _kill_postgres, ON_POSTGRES),
    "postgres-restart": Fault("Postgres restarted", _restart_postgres, ON_POSTGRES),
}
