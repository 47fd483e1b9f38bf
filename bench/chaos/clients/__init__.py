"""The stores under test, behind one interface."""

from typing import Literal, NamedTuple

from bench.chaos.clients.hazelcast import PlainHazelcast
from bench.chaos.clients.interface import Client
from bench.chaos.clients.redis import WholeJson
from bench.chaos.clients.store import Gridctx


class Store(NamedTuple):
    title: str
    grid: Literal["hazelcast", "redis"] | None
    """The archive is MongoDB beside Hazelcast, and otherwise Postgres."""
    has_grid_durability: bool = False
    is_peer: bool = False


STORES = {
    "hazelcast-mongodb": Store("Hazelcast + MongoDB", "hazelcast"),
    "redis-postgres": Store("Redis + Postgres", "redis"),
    "postgres": Store("Postgres alone", None),
    "hazelcast-mongodb-grid": Store("Hazelcast + MongoDB, grid durability", "hazelcast", has_grid_durability=True),
    "redis-postgres-grid": Store("Redis + Postgres, grid durability", "redis", has_grid_durability=True),
    "plain-hazelcast": Store("plain Hazelcast, without gridctx", "hazelcast", is_peer=True),
    "plain-redis": Store("whole-JSON Redis, without gridctx", "redis", is_peer=True),
}


def new_client(name: str, grid: str | None, archive: str) -> Client:
    """Return a client of one of `STORES`. Make it in the event loop that will use it."""
    store = STORES[name]
    if store.is_peer:
        assert grid
        return PlainHazelcast(grid) if store.grid == "hazelcast" else WholeJson(grid)
    if store.has_grid_durability:
        return Gridctx(grid, archive, durability="grid")
    return Gridctx(grid, archive)
