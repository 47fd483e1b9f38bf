"""The stores under test, behind one interface."""

from typing import Literal, NamedTuple

from bench.chaos.clients.hazelcast import PlainHazelcast
from bench.chaos.clients.interface import Client
from bench.chaos.clients.redis import WholeJson
from bench.chaos.clients.store import Gridctx


class Store(NamedTuple):
    title: str
    durability: Literal["grid", "archive"] | None = None
    """None for a peer."""


STORES = {
    "grid": Store("gridctx, grid", "grid"),
    "archive": Store("gridctx, archive", "archive"),
    "hazelcast": Store("plain Hazelcast"),
    "redis": Store("whole-JSON Redis"),
    "on-redis-grid": Store("gridctx on Redis + Postgres, grid", "grid"),
    "on-redis-archive": Store("gridctx on Redis + Postgres, archive", "archive"),
    "on-postgres": Store("gridctx on Postgres alone", "grid"),
}

# The stores of gridctx that use each kind of server.
ON_MONGODB = ("grid", "archive")
ON_SENTINEL = ("on-redis-grid", "on-redis-archive")
ON_POSTGRES = (*ON_SENTINEL, "on-postgres")


class Addresses(NamedTuple):
    grid: str | None
    archive: str
    redis: str | None = None
    """The peer's server."""


def writing_client(store: str, addresses: Addresses) -> Client:
    """Return a client of one of `STORES`. Make it in the event loop that will use it."""
    if durability := STORES[store].durability:
        return Gridctx(addresses.grid, addresses.archive, durability=durability)
    if store == "hazelcast" and addresses.grid:
        return PlainHazelcast(addresses.grid)
    if store == "redis" and addresses.redis:
        return WholeJson(addresses.redis)
    raise ValueError(f"no server is running for {STORES[store].title}")


def cold_client(store: str, addresses: Addresses) -> Client:
    """Return a client for the count. That of gridctx has an empty grid, so it sees only what the archive has.

    With no grid at all, it would share the one that an archive alone keeps on its server.
    """
    return Gridctx("memory://", addresses.archive) if STORES[store].durability else writing_client(store, addresses)
