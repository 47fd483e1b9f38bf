"""The grid comes back with what it held earlier."""

import asyncio

import pytest

from tests.faults.steps import archived, change_membership, exported, is_on_the_grid, messages
from tests.world import in_world

pytestmark = [pytest.mark.parametrize("janitor", [True, False]), pytest.mark.parametrize("replica", ["running", "new"])]


async def after_the_restart(world, replica, janitor):
    """Delete, redact and commit, and then bring back the grid from before that. Return a replica."""
    a = await world.node(janitor=janitor)
    for id, message in {"deleted": "private", "redacted": "my secret", "chat": 1}.items():
        await a.append(id, message)
        await a.append(id, "more")
    grid = world.grid
    heads, deadlines, blocks = dict(grid.heads), dict(grid.deadlines), dict(grid.blocks)
    await a.delete("deleted")
    await a.redact("redacted", "secret")
    await a.append("chat", 2)
    if replica == "new":
        await a.close()
    grid.heads, grid.deadlines = heads, deadlines
    grid.blocks.update(blocks)
    change_membership(world)
    assert b"private" in world.everything_stored()
    return a if replica == "running" else await world.node(janitor=janitor)


@in_world
async def test_no_read_is_stale_at_any_time(world, replica, janitor):
    a = await after_the_restart(world, replica, janitor)
    for _ in range(12):
        assert await a.get("deleted") is None
        assert "secret" not in str([await messages(a, "redacted"), await a.history("redacted")])
        assert await messages(a) == await a.tail("chat", 9) == [1, "more", 2]
        await asyncio.sleep(0.25)
    assert await is_on_the_grid(a)


@pytest.mark.parametrize("later", [0, 30])
@in_world
async def test_an_export_has_nothing_that_was_removed(world, replica, janitor, later):
    a = await after_the_restart(world, replica, janitor)
    await asyncio.sleep(later)
    records = await exported(a, history=True)
    assert records.keys() == {summary.id async for summary in a.list()} == {"redacted", "chat"}
    assert records["chat"]["messages"] == [1, "more", 2]
    assert "secret" not in str(records)


@pytest.mark.parametrize("durability", ["archive", "grid"])
@pytest.mark.parametrize("later", [0, 30])
@in_world
async def test_a_commit_brings_nothing_back(world, replica, janitor, later, durability):
    a = await after_the_restart(world, replica, janitor)
    await asyncio.sleep(later)
    for id in ("deleted", "redacted", "chat"):
        await a.append(id, "next", durability=durability)
    await a.flush()
    assert await archived(world, "deleted") == ["next"]
    assert "secret" not in str(await archived(world, "redacted"))
    assert await archived(world) == [1, "more", 2, "next"]
