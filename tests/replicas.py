"""Fixtures: replicas on each usual pair of back ends."""

import uuid

import pytest
from prometheus_client import CollectorRegistry

import gridctx

ON_SERVERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("servers", "redis+postgres", "postgres")]


@pytest.fixture(params=["memory", "sqlite", *ON_SERVERS])
def addresses(request, tmp_path):
    """A grid and an archive. SQLite and Postgres alone have no grid."""
    if request.param == "postgres":
        return None, f"{request.getfixturevalue('plain_postgres').url}?schema=alone"
    if request.param == "redis+postgres":
        redis, postgres = map(request.getfixturevalue, ("plain_redis", "plain_postgres"))
        return f"{redis.url}?store=tests", f"{postgres.url}?schema=tests"
    if request.param == "servers":
        cluster = request.getfixturevalue("cluster")
        return f"{cluster.grid}?store=tests", cluster.archive
    if request.param == "sqlite":
        return None, f"sqlite:///{tmp_path}/contexts.db"
    return f"memory://{uuid.uuid4().hex}", f"memory://{uuid.uuid4().hex}"


@pytest.fixture
async def connect(addresses):
    """Start one more replica, in a namespace that is this test's alone."""
    namespace, stores = uuid.uuid4().hex, []

    async def start(**settings):
        stores.append(await gridctx.connect(*addresses, **{"registry": CollectorRegistry(), "timeout": 30} | settings))
        return stores[-1].namespace(namespace)

    yield start
    for store in stores:
        await store.close()


@pytest.fixture
async def a(connect):
    return await connect()


@pytest.fixture
async def b(connect):
    return await connect()


@pytest.fixture
def cold(connect):
    """Evict a context, and read it through a new replica, so that the archive answers."""

    async def read(id, **arguments):
        registry = CollectorRegistry()
        store = await connect(registry=registry)
        while not await store.evict(id):  # another replica's flush may be touching the head
            continue
        return await store.get(id, **arguments)

    return read
