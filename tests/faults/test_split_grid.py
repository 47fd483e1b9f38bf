"""The grid splits, and there are writers on both sides."""

import asyncio

import pytest

from tests.faults.steps import change_membership, count, is_on_the_grid
from tests.world import in_world


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("winner", [0, 1])
@in_world
async def test_counts_are_exact_and_reads_fresh_through_a_split_and_its_healing(world, winner, lock):
    a, b = await world.node(), await world.node()
    total = await a.update("chat", count)

    async def count_on_both_sides():
        nonlocal total
        for _ in range(8):
            for writer, reader in (a, b), (b, a):
                total += 1
                assert await writer.update("chat", count, lock=lock) == total
                assert (await reader.get("chat")).state == {"n": total}
                await asyncio.sleep(0.25)

    sides = world.grid, world.split()
    b.grid.tier = sides[1]
    for side in sides:
        change_membership(world, side)
    await count_on_both_sides()
    a.grid.tier = b.grid.tier = sides[winner]
    change_membership(world, sides[winner])
    await count_on_both_sides()
    assert (await world.cold("chat")).state == {"n": total}
    assert await is_on_the_grid(a)


@in_world
async def test_the_side_that_has_not_noticed_the_split_reads_nothing_stale(world):
    a, b = await world.node(), await world.node()
    await a.update("chat", count)
    b.grid.tier = world.split()
    change_membership(world, b.grid.tier)
    await b.update("chat", count)
    assert (await a.get("chat")).state == {"n": 2}
    await a.delete("chat")
    assert await b.get("chat") is None
