"""The grid is down, silent or full, for all replicas or for one. Turns go on against the archive."""

import asyncio

import pytest

from gridctx import ConflictError, LockedError, OutcomeUnknownError, UnavailableError
from tests.faults.steps import archived, change_membership, count, is_on_the_grid, messages, turn
from tests.faults.test_outages import CALLS
from tests.world import Node, in_world

down_or_silent = pytest.mark.parametrize("state", ["down", "silent"])


def set_grid_state(state, *nodes):
    for node in nodes:
        node.grid.state = state


@down_or_silent
@pytest.mark.parametrize("call", [name for name in CALLS if name != "watch"])
@in_world
async def test_every_call_goes_on_within_five_seconds(world, call, state):
    a = await world.node()
    await a.as_owner("ada").append("chat", "kept")
    a.grid.state = state
    async with asyncio.timeout(5):
        await CALLS[call](a)
    expected = {"append": ["kept", 1], "update": ["kept", 1], "delete": None, "erase": None}.get(call, ["kept"])
    stored = await world.cold("chat")
    assert (stored and stored.messages) == expected


@down_or_silent
@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("janitor", [True, False])
@in_world
async def test_turns_go_on_and_return_to_the_grid_by_themselves(world, state, lock, janitor):
    a, b = await world.node(janitor=janitor), await world.node(janitor=janitor)
    await turn(a, "before")
    set_grid_state(state, a, b)
    async with asyncio.timeout(5):
        await turn(a, "a", lock=lock)
        await turn(b, "b", lock=lock)
    assert await messages(a) == await archived(world) == ["before", "a", "b"]
    assert (await a.health()).status == "degraded"
    set_grid_state("up", a, b)  # it still has the head from before
    for _ in range(20):
        assert await messages(a) == await messages(b) == ["before", "a", "b"]
        await asyncio.sleep(0.25)
    assert await is_on_the_grid(a)
    assert await is_on_the_grid(b)
    assert (await a.health()).status == "ok"


@down_or_silent
@pytest.mark.parametrize("other", ["closed", "killed", "still has the grid"])
@in_world
async def test_a_new_process_starts_without_the_grid(world, state, other):
    a = await world.node()
    await turn(a, "before")
    if other != "still has the grid":
        await (a.close() if other == "closed" else a.crash())
    b = Node(world, world.grid, 0, {})
    world.nodes.append(b)
    b.grid.state = state
    async with asyncio.timeout(5):
        await turn(b, "without")
    if other == "still has the grid":
        assert await messages(a) == ["before", "without"]
    b.grid.state = "up"
    await asyncio.sleep(30 if other == "killed" else 5)
    assert await messages(b) == ["before", "without"]
    assert await is_on_the_grid(b)


@down_or_silent
@in_world
async def test_a_replica_that_is_cut_off_from_the_grid_alone_hides_no_commit(world, state):
    cut_off, other = await world.node(), await world.node()
    await other.update("chat", count)
    cut_off.grid.state = state
    for number in range(2, 42, 2):
        async with asyncio.timeout(5):
            assert await cut_off.update("chat", count) == number
            assert (await other.get("chat")).state == {"n": number}
            assert await other.update("chat", count) == number + 1
            assert (await cut_off.get("chat")).state == {"n": number + 1}
        if number == 10:
            cut_off.grid.state = "up"
        await asyncio.sleep(0.4)
    assert await is_on_the_grid(cut_off)


@down_or_silent
@in_world
async def test_a_replica_that_is_cut_off_from_the_archive_alone_reads_nothing_stale(world, state):
    cut_off, other = await world.node(), await world.node()
    await turn(other, 1)
    cut_off.archive.state = state
    assert await messages(cut_off) == [1]
    other.grid.state = "down"
    await turn(other, 2)  # past the grid, of which the first replica cannot learn
    with pytest.raises(UnavailableError):
        await cut_off.get("chat")
    cut_off.archive.state = "up"
    assert await messages(cut_off) == [1, 2]


@pytest.mark.parametrize("error", [UnavailableError, OutcomeUnknownError])
@in_world
async def test_a_grid_that_answers_reads_and_refuses_writes(world, error):
    async def refuse(*_):
        raise error("the grid is out of memory")

    a = await world.node()
    await turn(a, "before")
    with pytest.MonkeyPatch.context() as patch:
        for method in ("put_if_absent", "replace_if_same", "replace_expiring", "put_blocks"):
            patch.setattr(world.grid, method, refuse)
        async with asyncio.timeout(5):
            await turn(a, "running")
        async with asyncio.timeout(5):
            await turn(b := await world.node(), "new")
        assert await messages(a) == await messages(b) == ["before", "running", "new"]
        health = await b.health()
        assert (health.status, "out of memory" in health.grid.error) == ("degraded", True)
        await a.append("brief", 1, ttl=2)
        await asyncio.sleep(15)
        assert world.head("brief").version == 0, "the janitor went on"
    await asyncio.sleep(5)
    assert await is_on_the_grid(a)
    assert await messages(a) == ["before", "running", "new"]


@in_world
async def test_a_replica_with_the_archive_alone_hides_no_commit(world):
    a = await world.node()
    await turn(a, 0)
    async with archive_alone(world) as alone:
        for number in range(1, 11, 2):
            await turn(alone, number)
            assert await messages(a) == list(range(number + 1))
            await turn(a, number + 1)
            assert await messages(alone) == list(range(number + 2))
            await asyncio.sleep(0.4)
    await asyncio.sleep(3)
    assert await is_on_the_grid(a)
    assert await messages(a) == list(range(11))


def archive_alone(world):
    """Return a replica as `archive=` alone makes it: the table beside its archive is not the others' grid."""
    node = Node(world, world.new_grid(), 0, {})
    node._connection._is_one_database = True
    return node


@pytest.mark.parametrize("fault", ["down", "emptied", "key lost"])
@in_world
async def test_a_lease_survives_the_loss_of_the_grid(world, fault):
    a, b = await world.node(), await world.node()
    await turn(a, "first")
    lease = await a.lock("chat", 60)
    if fault == "down":
        set_grid_state("down", a, b)
    elif fault == "emptied":
        world.grid.heads.clear()
        change_membership(world)
    else:
        world.set_grid("chat", None)
    for _ in range(2):
        with pytest.raises(LockedError):
            await turn(b, "stranger", lock=True)
        await b.renew("chat", lease.segment, 60)
        await b.append("chat", "holder", lock=True, caller=lease.headers())
        set_grid_state("up", a, b)
        await asyncio.sleep(5)
    await a.unlock("chat", lease.segment)
    await turn(b, "next", lock=True, lock_wait=0)
    assert await archived(world) == ["first", "holder", "holder", "next"]


@in_world
async def test_a_long_locked_turn_keeps_its_lock_as_the_grid_goes_and_comes(world):
    a, b = await world.node(), await world.node()
    await turn(a, "first")
    async with a.open("chat", lock=True) as ctx:
        ctx.messages.append("long")
        for state in ("down", "up"):
            set_grid_state(state, a, b)
            await asyncio.sleep(15)
            with pytest.raises(LockedError):
                await turn(b, "stranger", lock=True)
    await turn(b, "next", lock=True, lock_wait=0)
    assert await archived(world) == ["first", "long", "next"]


@in_world
async def test_of_two_turns_that_have_the_lock_across_the_loss_of_the_grid_one_commits(world):
    a, b = await world.node(), await world.node()
    await turn(a, "first")
    with pytest.raises(ConflictError, match="lock"):  # noqa: PT012
        async with a.open("chat", lock=True) as ctx:
            ctx.messages.append("overtaken")
            world.set_grid("chat", None)
            await turn(b, "second", lock=True)
    assert await archived(world) == ["first", "second"]
