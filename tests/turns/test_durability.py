"""Whatever a durable call acts on is in the archive when it returns, even if the call changes nothing."""

import pytest

from gridctx import ConflictError, OutcomeUnknownError, UnavailableError
from tests.faults.steps import archived, calls_of, turn, two
from tests.world import in_world


async def open_and_read(store):
    async with store.open("chat") as ctx:
        return list(ctx.messages)


async def update_that_reads(store):
    return await store.update("chat", lambda ctx: list(ctx.messages))


each_reading_call = pytest.mark.parametrize("read", [open_and_read, update_that_reads])


async def with_an_unflushed_commit(world):
    a, b = await two(world)
    await turn(a, "first")
    await turn(a, "unflushed", durability="grid")
    assert await archived(world) == ["first"]
    return a, b


@pytest.mark.parametrize("is_lost", [False, True])
@in_world
async def test_a_durable_save_with_nothing_new_flushes_the_saves_before_it(world, is_lost):
    a = await world.quiet_node(durability="grid")
    await turn(a, "first")
    async with a.open("chat") as ctx:
        ctx.messages.append("saved")
        await ctx.save()
        assert await archived(world) == ["first"]
        if is_lost:
            world.set_grid("chat", None)
        await ctx.save(durability="archive")
        assert await archived(world) == ["first", "saved"]


@in_world
async def test_a_durable_save_with_nothing_new_fails_while_the_archive_is_down(world):
    a = await world.quiet_node(durability="grid")
    await turn(a, "first")
    async with a.open("chat") as ctx:
        ctx.messages.append("saved")
        await ctx.save()
        a.archive.state = "down"
        with pytest.raises(OutcomeUnknownError):
            await ctx.save(durability="archive")
        a.archive.state = "up"


@each_reading_call
@pytest.mark.parametrize("reader", [0, 1], ids=["the writer", "another replica"])
@in_world
async def test_a_turn_that_only_reads_flushes_what_it_has_read(world, read, reader):
    replicas = await with_an_unflushed_commit(world)
    assert await read(replicas[reader]) == await archived(world) == ["first", "unflushed"]


@each_reading_call
@in_world
async def test_a_turn_that_only_reads_fails_if_that_cannot_be_flushed(world, read):
    _, b = await with_an_unflushed_commit(world)
    b.archive.state = "down"
    with pytest.raises(UnavailableError):
        await read(b)
    b.archive.state = "up"


@each_reading_call
@in_world
async def test_a_turn_that_reads_only_what_its_replica_has_archived_takes_one_call(world, read):
    a = await world.quiet_node()
    await turn(a, "first")
    assert await calls_of(a, read(a)) == (["get"], [])


@in_world
async def test_a_turn_is_refused_if_the_grid_loses_what_it_has_read(world):
    a, b = await with_an_unflushed_commit(world)
    with pytest.raises(ConflictError, match="lost a commit that this turn has read"):  # noqa: PT012
        async with b.open("chat") as ctx:
            assert ctx.messages == ["first", "unflushed"]
            await a.crash()
            world.set_grid("chat", None)


@in_world
async def test_an_update_runs_again_if_the_grid_loses_what_it_has_read(world):
    a, b = await with_an_unflushed_commit(world)
    await a.crash()
    runs = []

    def read_and_lose(ctx):
        runs.append(list(ctx.messages))
        world.set_grid("chat", None)
        return runs[-1]

    assert await b.update("chat", read_and_lose) == ["first"]
    assert runs == [["first", "unflushed"], ["first"]]
