"""gridctx on its other back ends, which are the servers that the peers use."""

from bench.speed.contestants import postgres
from bench.speed.contestants.store import Gridctx
from bench.speed.setup import Setup


class OnHazelcastPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return self.setup.grid, postgres.url(self.setup.postgres)


class OnRedisMongo(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return _redis(self.setup), self.setup.archive


class OnRedisPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return _redis(self.setup), postgres.url(self.setup.postgres)


class OnPostgres(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, postgres.url(self.setup.postgres)


class OnMongo(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, self.setup.archive


class OnSqlite(Gridctx):
    def addresses(self) -> tuple[str | None, str]:
        return None, f"sqlite:///{self.setup.sqlite}"


def _redis(setup: Setup) -> str:
    """It waits for both replicas, as safe Redis does."""
    return f"redis://{setup.safe_redis}?replicas=2"
