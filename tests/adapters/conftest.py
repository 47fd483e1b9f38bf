import uuid

import pytest
from prometheus_client import CollectorRegistry

import gridctx


@pytest.fixture(params=["sqlite", pytest.param("servers", marks=pytest.mark.cluster)])
def place(request, tmp_path):
    """A grid, an archive and a namespace that is this test's alone: all that another process needs, as text."""
    if request.param == "servers":
        cluster = request.getfixturevalue("cluster")
        return f"{cluster.grid}?store=tests", cluster.archive, uuid.uuid4().hex
    return f"sqlite:///{tmp_path}/contexts.db", f"sqlite:///{tmp_path}/contexts.db", "tests"


@pytest.fixture
async def shared(place):
    """A store at `place`."""
    async with gridctx.connect(*place[:2], registry=CollectorRegistry(), timeout=30) as store:
        yield store.namespace(place[2])


@pytest.fixture
async def replicas():
    """Two stores on the same grid and archive in memory, for what needs no other process."""
    grid, archive = f"memory://{uuid.uuid4().hex}", f"memory://{uuid.uuid4().hex}"
    a, b = (gridctx.connect(grid, archive, registry=CollectorRegistry()) for _ in range(2))
    async with a, b:
        yield a, b
