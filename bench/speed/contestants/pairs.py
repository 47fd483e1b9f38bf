"""gridctx on its other back ends, which are the servers that the peers use, and at grid durability.

A grid serves one archive, so pairs that share a grid's server have different `?store=` names there.
"""

from typing import Any

from bench.speed.contestants import postgres
from bench.speed.contestants.store import Gridctx


class OnHazelcastPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return self.setup.second_grid, postgres.url(self.setup.postgres)


class OnRedisMongo(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return f"redis://{self.setup.redis}?store=mongodb", self.setup.archive


class OnRedisPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return f"redis://{self.setup.redis}?store=postgres", postgres.url(self.setup.postgres)


class OnPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, postgres.url(self.setup.postgres)


class OnMongo(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, self.setup.archive


class OnSqlite(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, f"sqlite:///{self.setup.sqlite}"


class GridDurability(Gridctx):
    def settings(self) -> dict[str, Any]:
        return {"durability": "grid"}


class GridDurabilityOnRedisPostgres(GridDurability):
    """It waits for both of Redis's replicas, as safe Redis does."""

    def addresses(self) -> tuple[str | None, str]:
        return f"redis://{self.setup.safe_redis}?replicas=2", postgres.url(self.setup.postgres)
