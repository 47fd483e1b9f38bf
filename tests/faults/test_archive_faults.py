"""A part of the archive fails: one row, one shard, the store record, or every write."""

import asyncio

import pytest

from gridctx import OutcomeUnknownError, UnavailableError
from gridctx.backends.interfaces import STORE_KEY
from gridctx.chain.keys import make_key
from tests.faults.steps import archived, count, exported, is_on_the_grid, messages, turn
from tests.world import in_world, keys_in

READS = ["read_heads", "read_blocks", "list_blocks"]
WRITES = ["write_heads", "append_to_heads", "shorten_heads", "write_blocks", "remove_blocks", "remove_head"]


def break_rows(world, keys, state):
    """Make each request that names one of these keys fail or hang, until the event that is returned is set."""
    mended = asyncio.Event()

    def broken(call):
        async def send(first, *rest):
            if not (mended.is_set() or set(keys).isdisjoint(keys_in(first))):
                if state == "down":
                    raise UnavailableError("the shard is down")
                await mended.wait()
            return await call(first, *rest)

        return send

    for method in READS + WRITES:
        setattr(world.archive, method, broken(getattr(world.archive, method)))
    return mended


@pytest.mark.parametrize("state", ["down", "silent"])
@pytest.mark.parametrize("stuck", [1, 20], ids=["one context", "a shard"])
@pytest.mark.parametrize("is_active", [True, False])
@in_world
async def test_stuck_contexts_hold_up_no_other(world, is_active, stuck, state):
    a = await world.node()
    ids = [f"c{number}" for number in range(stuck + 5)]
    for id in ids:
        await turn(a, "first", id)
        assert is_active or await a.evict(id)
    mended = break_rows(world, [make_key("", id) for id in ids[:stuck]], state)
    waiting = asyncio.gather(*(turn(a, "stuck", id) for id in ids[:stuck]), return_exceptions=True)
    for number in range(12):
        async with asyncio.timeout(0.6):
            await asyncio.gather(*(turn(a, number, id) for id in ids[stuck:]))
        await asyncio.sleep(1)
    assert {type(error) for error in await waiting} == {OutcomeUnknownError if is_active else UnavailableError}
    assert await archived(world, ids[-1]) == ["first", *range(12)]
    mended.set()
    await turn(a, "mended", ids[0])
    assert await archived(world, ids[0]) == ["first", *["stuck"] * is_active, "mended"]


@pytest.mark.parametrize("state", ["down", "silent"])
@in_world
async def test_a_stuck_context_delays_no_other_flush(world, state):
    a = await world.node(durability="grid")
    for id in ("stuck", "chat"):
        await turn(a, "first", id)
    mended = break_rows(world, [make_key("", "stuck")], state)
    for number in range(12):
        for id in ("stuck", "chat"):
            await turn(a, number, id)
        await asyncio.sleep(1)
        assert (await archived(world))[-1] == number
    assert await archived(world, "stuck") == ["first"]
    mended.set()
    await asyncio.sleep(1)
    assert await archived(world, "stuck") == ["first", *range(12)]


@pytest.mark.parametrize("state", ["down", "silent"])
@in_world
async def test_turns_go_on_while_the_store_record_cannot_be_read(world, state):
    a, b = await world.node(), await world.node()
    await a.update("chat", count)
    mended = break_rows(world, [STORE_KEY], state)
    for number in range(2, 32):
        writer, reader = (a, b) if number % 2 else (b, a)
        async with asyncio.timeout(0.6):
            assert await writer.update("chat", count, lock=True) == number
            assert (await reader.get("chat")).state == {"n": number}
            await turn(writer, "new", f"c{number}")
        if number % 10 == 0:
            assert await a.evict("chat")
        await asyncio.sleep(1)
    assert await a.delete("c2")
    assert await b.get("c2") is None
    assert (await a.health()).status == "degraded"
    mended.set()
    await asyncio.sleep(3)
    assert await is_on_the_grid(a)


@pytest.mark.parametrize("error", [UnavailableError, OutcomeUnknownError])
@pytest.mark.parametrize("grid", ["kept", "emptied"])
@in_world
async def test_with_a_full_disk_a_new_process_reads_and_exports_and_its_writes_say_why_they_fail(world, grid, error):
    async def refuse(*_):
        raise error("the disk is full")

    a = await world.node()
    await turn(a, "old", "evicted")
    await a.seal_and_evict("evicted")
    await turn(a, "recent", "active")
    await a.close()
    if grid == "emptied":
        world.grid = world.new_grid()
    with pytest.MonkeyPatch.context() as patch:
        for method in WRITES:
            patch.setattr(world.archive, method, refuse)
        b = await world.node()
        records = await exported(b, history=True)
        for id, expected in {"evicted": ["old"], "active": ["recent"]}.items():
            assert records[id]["messages"] == await messages(b, id) == expected
        for write in (turn(b, 1, "active"), turn(b, 1, "evicted"), turn(b, 1, "new"), b.delete("evicted")):
            with pytest.raises((UnavailableError, OutcomeUnknownError), match="the disk is full"):
                await write
        assert "the disk is full" in (await b.health()).archive.error
    await turn(b, "next", "active")
    assert (await archived(world, "active"))[-1] == "next"
