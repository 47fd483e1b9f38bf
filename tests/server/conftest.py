import asyncio
import time
from contextlib import AsyncExitStack

import pytest

import gridctx
from tests.cli.conftest import cli  # noqa: F401 - a fixture
from tests.server.support import serving
from tests.world import EPOCH, Node, World


@pytest.fixture
async def start(tmp_path):
    """Return a function that starts one more replica. They share their tiers, each by wires that can be cut."""
    world = World()
    skew = time.time() - EPOCH - asyncio.get_running_loop().time()
    async with AsyncExitStack() as stack:

        async def start(settings=None, *, index=False, embedder=None, **options):
            node = Node(world, world.grid, skew, {"watch_interval": 0.01, "handle_sigterm": False} | (settings or {}))
            await stack.enter_async_context(node)
            if index:
                address = f"sqlite:///{tmp_path}/recall.db"
                recall = gridctx.recall.connect(node, address, embedder=embedder, registry=node.registry)
                options["recall"] = await stack.enter_async_context(recall)
            client = await stack.enter_async_context(serving(node, node.registry, **options))
            stack.callback(client.mend)
            return client

        yield start


@pytest.fixture
async def http(start):
    return await start()


@pytest.fixture
def fresh_tokens(monkeypatch):
    """Replicas read the tokens for every request, so that a test need not wait for a revocation."""
    monkeypatch.setattr("gridctx.server.tokens.FRESH_FOR", 0)
