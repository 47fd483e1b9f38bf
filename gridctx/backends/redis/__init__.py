"""Redis or Valkey as the grid."""

from collections.abc import Callable

from gridctx.backends.interfaces import Grid
from gridctx.backends.redis.address import parse
from gridctx.lazy import extra

with extra("redis"):
    from gridctx.backends.redis.grid import RedisGrid

__all__ = ["prepare"]


def prepare(address: str, timeout: float) -> Callable[[], Grid]:
    """Check an address without connecting, and return a function that makes its grid. Raise ValueError if it is bad."""
    parsed = parse(address)
    return lambda: RedisGrid(parsed, timeout)
