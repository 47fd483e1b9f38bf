"""A turn's last commit runs in the caller's task. These are its ways out."""

import asyncio

import pytest

from gridctx import InvalidError, OutcomeUnknownError
from tests.faults.steps import WARM_TURN, archived, cached_head, calls_of, held, roll_back, turn, two
from tests.world import in_world


@in_world
async def test_a_warm_turn_takes_three_calls_and_four_with_the_lock(world):
    a, b = await two(world)
    await turn(a, 1)
    assert await calls_of(b, turn(b, 2)) == WARM_TURN
    locked = ["get", "replace_expiring", "replace_expiring"], ["append_to_heads"]
    assert await calls_of(b, turn(b, 3, lock=True)) == locked


@in_world
async def test_a_warm_turn_of_grid_durability_takes_two_calls_and_no_task(world):
    a, b = await two(world, durability="grid")
    await turn(a, 1)
    tasks = []
    world.loop.set_task_factory(lambda loop, work, **more: tasks.append(work) or asyncio.Task(work, loop=loop, **more))
    assert (await calls_of(b, turn(b, 2)), tasks) == ((["get", "replace_if_same"], []), [])


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("hold", ["hold_request", "hold_reply"])
@pytest.mark.parametrize("tier", ["grid", "archive"])
@in_world
async def test_it_goes_through_once_if_its_caller_is_cancelled(world, tier, hold, lock):
    a, b = await two(world)
    await turn(a, "first")
    if tier == "grid":
        gate = getattr(a.grid, hold)("replace_expiring", skip=int(lock))
    else:
        gate = getattr(a.archive, hold)("append_to_heads")
    saving = await held(gate, turn(a, "cancelled", lock=lock))
    saving.cancel()
    await a.close()
    assert saving.cancelled()
    assert await archived(world) == ["first", "cancelled"]
    await turn(b, "next", lock=True, lock_wait=0)
    assert await archived(world) == ["first", "cancelled", "next"]


@in_world
async def test_closing_waits_for_it(world):
    a = await world.quiet_node()
    gate = a.archive.hold_request("write_heads")
    saving = await held(gate, turn(a, "last"))
    closing = asyncio.ensure_future(a.close())
    await asyncio.sleep(1)
    assert not closing.done()
    gate.open()
    await asyncio.gather(saving, closing)
    assert await archived(world) == ["last"]


@in_world
async def test_a_save_that_comes_meanwhile_waits_and_finds_the_turn_ended(world):
    a = await world.quiet_node()
    opened = a.open("chat")
    ctx = await opened.__aenter__()
    ctx.messages.append("once")
    gate = a.archive.hold_reply("write_heads")
    ending = await held(gate, opened.__aexit__(None, None, None))
    saving = asyncio.ensure_future(ctx.save())
    await asyncio.sleep(1)
    gate.open()
    await ending
    with pytest.raises(InvalidError, match="has ended"):
        await saving
    assert (await a.get("chat")).messages == ["once"]


@in_world
async def test_it_shares_its_deadline_with_the_tries_after_it(world):
    a = await world.quiet_node()
    await turn(a, "first")
    started = world.loop.time()
    with pytest.raises(OutcomeUnknownError):  # noqa: PT012
        async with a.open("chat") as ctx:
            ctx.messages.append("unanswered")
            a.grid.state = a.archive.state = "silent"
    assert 9.9 < world.loop.time() - started <= 10.001
    a.grid.state = a.archive.state = "up"


@in_world
async def test_writers_that_come_meanwhile_go_on_from_its_head(world):
    a = await world.quiet_node()
    await turn(a, "first")
    gate = a.grid.hold_reply("replace_expiring")
    turns = await held(gate, asyncio.gather(*(turn(a, number) for number in range(10))))
    await asyncio.sleep(0.1)
    gate.open()
    await turns
    assert (await a.get("chat")).messages == ["first", *range(10)]
    assert a.metric("retries_total") == 0


@in_world
async def test_a_callers_own_timeout_is_not_taken_for_the_stores(world):
    a = await world.quiet_node()
    a.archive.state = "silent"
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await turn(a, "never")
    a.archive.state = "up"
    await asyncio.sleep(20)  # the store's deadline passes, and cancels nothing


@in_world
async def test_a_local_copy_from_a_lost_chain_is_no_start(world):
    a, b = await two(world)
    await turn(a, "first")
    old = world.in_grid("chat")
    await turn(a, "lost", durability="grid")
    roll_back(world, old)
    await turn(b, "second")
    await turn(b, "third")
    assert (await a.get("chat")).messages == ["first", "second", "third"]


@in_world
async def test_a_commit_that_is_rescued_to_an_earlier_version_is_found_there(world):
    a, b = await two(world, durability="grid")
    await turn(b, "first")
    other_side = await world.quiet_node(grid=world.split())
    for _ in range(2):  # no rescue takes these two along
        doomed = await world.quiet_node()
        waiting = await held(doomed.archive.hold_request("append_to_heads"), turn(doomed, "gone"))
        await doomed.crash()
        with pytest.raises(OutcomeUnknownError):
            await waiting

    gate = a.grid.hold_reply("replace_if_same", lose=True)
    saving = await held(gate, a.append("chat", "once"))
    assert cached_head(world.grid).version == 4
    await turn(other_side, "won")
    await b.seal_and_evict("chat")
    assert await archived(world) == ["first", "won", "once"]
    gate.open()
    await saving
    assert (await a.get("chat")).messages == ["first", "won", "once"]
