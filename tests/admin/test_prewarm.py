"""`prewarm`: whom it chooses, how fast it goes, and how long they stay."""

import asyncio
import os

import pytest

from gridctx import InvalidError
from gridctx.backends.interfaces import BLOCK_TTL
from tests.world import in_world

DAY = 86400


async def talk(world, id, owner, *days_ago, turns=1):
    for days in days_ago:
        node = await world.quiet_node(skew=-days * DAY, janitor=False)
        for turn in range(turns):
            await node.as_owner(owner).append(id, turn)
        await node.evict(id)
        await node.close()


@in_world
async def test_it_prefers_recent_and_frequent_use(world):
    await talk(world, "regular", "ada", 9, 5, 2, turns=5)
    await talk(world, "long", "bob", 1, turns=8)
    await talk(world, "one question", "ada", 0.5)
    await talk(world, "gone quiet", "eve", 40, 30, turns=10)
    a, ranking = await world.quiet_node(), ["regular", "long", "one question", "gone quiet"]
    for limit in range(5):
        assert await a.prewarm(limit=limit) == limit
        assert [id for id in ranking if world.in_grid(id)] == ranking[:limit]
    for id in ranking:
        await a.evict(id)
    assert await a.as_owner("bob").prewarm(owners=["ada"]) == 0
    assert await a.prewarm(owners=["eve", "ada"], limit=2) == 2
    assert [id for id in ranking if world.in_grid(id)] == ["regular", "one question"]


@in_world
async def test_it_keeps_to_its_rate(world):
    a = await world.node()
    started = world.loop.time()
    await a.prewarm(map(str, range(101)), rate=20)
    assert world.loop.time() - started == pytest.approx(5)


@in_world
async def test_what_is_held_is_read_from_the_grid_until_its_time_is_up(world):
    job, app = await world.node(), await world.node()
    await job.append("chat", os.urandom(20_000))
    await job.evict("chat")
    assert await job.prewarm(["chat", "absent"], hold=3600) == 1
    await job.close()
    async with app.open("chat", lock=True):  # a use does not shorten it
        pass
    await asyncio.sleep(3500)
    newcomer = await world.node()
    assert (len((await newcomer.get("chat")).messages[0]), newcomer.archive.calls) == (20_000, [])
    await asyncio.sleep(100 + BLOCK_TTL + 1)
    assert (world.in_grid("chat"), len(world.grid.blocks)) == (None, 0)


@pytest.mark.parametrize(
    "arguments", [{"rate": 0}, {"hold": -1}, {"hold": 8 * DAY}, {"owners": "ada"}, {"ids": [], "owners": []}]
)
@in_world
async def test_bad_arguments_are_refused(world, arguments):
    with pytest.raises(InvalidError):
        await (await world.node()).prewarm(**arguments)
