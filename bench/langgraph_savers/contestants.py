"""The savers, and how each is set up."""

from contextlib import AsyncExitStack
from importlib import import_module
from importlib.util import find_spec

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg import AsyncConnection
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

import gridctx
from bench.langgraph_savers.graph import GraphReplica, Saver
from bench.speed.contestants import Contestant
from bench.speed.contestants.postgres import url
from gridctx.adapters.langgraph import GridctxSaver

_MONGODB_MODULE = "langgraph.checkpoint.mongodb"


class NoSaver(GraphReplica):
    keeps_content = False

    async def connect(self, stack: AsyncExitStack) -> None:
        return None


class InMemory(GraphReplica):
    async def connect(self, stack: AsyncExitStack) -> Saver:
        return InMemorySaver()


class Gridctx(GraphReplica):
    async def connect(self, stack: AsyncExitStack) -> Saver:
        self._store = await stack.enter_async_context(gridctx.connect(grid=self.setup.grid, archive=self.setup.archive))
        return GridctxSaver(self._store)

    def reader(self) -> Saver:
        """A new one, which must rebuild the thread from the stored records."""
        return GridctxSaver(self._store)

    async def flush(self) -> None:
        await self._store.flush()


class Postgres(GraphReplica):
    """One connection, with autocommit and prepared statements."""

    pipeline = False
    url_options = ""

    async def connect(self, stack: AsyncExitStack) -> Saver:
        opening = AsyncPostgresSaver.from_conn_string(
            url(self.setup.postgres) + self.url_options, pipeline=self.pipeline
        )
        saver = await stack.enter_async_context(opening)
        async with AsyncPostgresSaver.from_conn_string(url(self.setup.postgres)) as plain:
            await plain.setup()  # its CREATE INDEX CONCURRENTLY cannot run in a pipeline
        return saver


class PipelinedPostgres(Postgres):
    pipeline = True


class Lz4Postgres(Postgres):
    """The server compresses every large value, and its default method is slower."""

    url_options = "&options=-cdefault_toast_compression%3Dlz4"


class PooledPostgres(GraphReplica):
    async def connect(self, stack: AsyncExitStack) -> Saver:
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = AsyncConnectionPool[AsyncConnection[DictRow]](url(self.setup.postgres), kwargs=settings, open=False)
        saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        await saver.setup()
        return saver


class MongoDB(GraphReplica):
    async def connect(self, stack: AsyncExitStack) -> Saver:
        opening = import_module(_MONGODB_MODULE).MongoDBSaver.from_conn_string(self.setup.archive, self.setup.database)
        saver: Saver = stack.enter_context(opening)
        return saver


GRIDCTX = Contestant("gridctx", "GridctxSaver", Gridctx, ("hazelcast", "mongodb"))
STICKY = GRIDCTX._replace(name="gridctx-sticky", title="GridctxSaver, sticky", is_sticky=True)
MONGODB = Contestant("mongodb", "MongoDBSaver", MongoDB, ("mongodb",))

USUAL = (
    Contestant("none", "no saver", NoSaver, ()),
    Contestant("memory", "InMemorySaver", InMemory, (), is_sticky=True),
    GRIDCTX,
    STICKY,
    Contestant("postgres", "AsyncPostgresSaver", Postgres, ("postgres",)),
    Contestant("postgres-lz4", "AsyncPostgresSaver, LZ4", Lz4Postgres, ("postgres",)),
    MONGODB,
)
CONTESTANTS = (
    *USUAL,
    Contestant("postgres-pipeline", "AsyncPostgresSaver, pipelined", PipelinedPostgres, ("postgres",)),
    Contestant("postgres-pool", "AsyncPostgresSaver, pooled", PooledPostgres, ("postgres",)),
)


def obstacle(contestant: Contestant) -> str | None:
    """Say why it cannot run, if it cannot."""
    if contestant == MONGODB and find_spec(_MONGODB_MODULE) is None:
        return f"{contestant.title} needs `pip install langgraph-checkpoint-mongodb`"
    return None
