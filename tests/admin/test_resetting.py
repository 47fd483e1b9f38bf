"""Starting a grid anew: what must not come back, and whose grid must not be taken."""

import asyncio

import pytest
from prometheus_client import CollectorRegistry

from gridctx import ConflictError, InvalidError
from gridctx.admin.resetting import reset_grid
from gridctx.backends.interfaces import STORE_KEY
from gridctx.backends.memory import MemoryArchive
from gridctx.runtime.clock import Runtime
from gridctx.runtime.metrics import metrics_for
from gridctx.settings import read_settings
from gridctx.tiers.tiers import Tiers
from gridctx.turns.replica import Replica
from tests.world import EPOCH, in_world


async def reset(world, force=False):
    runtime = Runtime(lambda: int((EPOCH + world.loop.time()) * 1e6), world.rng.randbytes, world.loop.time)
    metrics = metrics_for(CollectorRegistry())
    tiers = Tiers(world.grid, world.archive, read_settings({}), metrics, runtime, is_one_database=False)
    try:
        return await reset_grid(Replica(tiers), force=force)
    finally:
        await tiers.close()


def copy_of(archive):
    copy = MemoryArchive()
    copy.heads.update(archive.heads)
    copy.blocks.update(archive.blocks)
    return copy


@in_world
async def test_nothing_from_after_the_backup_comes_back(world):
    writer = await world.node(durability="grid", flush_interval=1e6)
    await writer.append("chat", "before")
    backup = copy_of(world.archive)
    await writer.append("chat", "unflushed")
    await writer.append("later", "archived")
    await writer.crash()
    world.archive = backup

    assert await reset(world) == (False, 2)
    node = await world.node()
    await asyncio.sleep(60)  # for the janitor's search of the grid
    await node.append("chat", "after")
    assert ((await world.cold("chat")).messages, await node.get("later")) == (["before", "after"], None)


@in_world
async def test_running_replicas_go_on_and_lose_nothing(world):
    a, b = await world.node(), await world.node(durability="grid")
    for number in range(30):
        await (a, b)[number % 2].append("chat", number)
        if number == 15:
            assert (await reset(world)).dropped_heads == 1
            await b.flush()
        await asyncio.sleep(0.3)
    await b.flush()
    assert (await world.cold("chat")).messages == list(range(30))
    assert (await a.health()).status == "ok"


@pytest.mark.parametrize("is_a_copy", [False, True])
@pytest.mark.parametrize("idle_for", [0, 1000])
@in_world
async def test_the_grid_of_a_living_store_is_taken_only_by_force(world, is_a_copy, idle_for):
    production = [await world.node() for _ in range(3)]
    staging = copy_of(world.archive) if is_a_copy else MemoryArchive()
    await asyncio.sleep(20 + idle_for)
    await production[0].append("chat", "private")
    world.archive, rows = staging, dict(staging.heads)
    with pytest.raises(ConflictError, match="another archive are using the grid"):
        await reset(world)
    assert (staging.heads, bool(world.in_grid("chat"))) == (rows, True)

    assert (await reset(world, force=True)).dropped_heads == 1
    assert await (await world.node()).get("chat") is None
    assert (await production[1].get("chat")).messages == ["private"]


@in_world
async def test_the_grid_of_a_store_that_is_gone_is_taken(world):
    gone = await world.node()
    await gone.append("chat", "private")
    await gone.crash()
    world.archive = MemoryArchive()
    with pytest.raises(InvalidError, match="reset-grid"):
        await world.node()
    await reset(world)
    node = await world.node()
    assert (await node.get("chat"), (await node.health()).status) == (None, "ok")
    assert b"private" not in world.everything_stored()


@in_world
async def test_a_damaged_store_record_is_replaced_under_running_replicas(world):
    running = await world.node()
    await running.append("chat", 1)
    world.archive.heads[STORE_KEY] = world.archive.heads[STORE_KEY]._replace(data=b"junk")
    await asyncio.sleep(10)
    assert (await reset(world)).replaced_record
    new = await world.node()
    await new.append("chat", 2)
    await running.append("chat", 3)
    await asyncio.sleep(10)
    assert [(await node.health()).status for node in (running, new)] == ["ok", "ok"]
    assert (await new.get("chat")).messages == [1, 2, 3]
