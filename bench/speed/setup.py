"""What a worker is told: where the servers are, and how to reach them."""

from collections.abc import Mapping
from typing import NamedTuple


class Detour(NamedTuple):
    """The way through the delaying proxy."""

    ports: Mapping[int, int]
    """The proxy's port for each server's."""
    own_port: int
    """Where it tells its totals."""


class Setup(NamedTuple):
    grid: str
    archive: str
    members: list[str]
    cluster_name: str
    peers_map: str
    """A map that is configured as gridctx's heads are."""
    database: str
    shards: list[str]
    redis: str
    safe_redis: str
    postgres: str
    json_library: str
    loop: str
    detour: Detour | None = None
    sqlite: str = ""
    """The path of a file."""
    second_grid: str = ""
    """The members of `grid` under another store's name, for the pair whose archive is Postgres."""
