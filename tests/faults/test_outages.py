"""Tiers that are down or silent, and data that is damaged."""

import asyncio
import gc
import pickle
import tracemalloc

import pytest

from gridctx import CorruptError, GridctxError, OutcomeUnknownError, UnavailableError
from tests.faults.steps import held
from tests.world import in_world

CALLS = {
    "get": lambda store: store.get("chat"),
    "open": lambda store: store.open("chat", create=False).__aenter__(),
    "tail": lambda store: store.tail("chat", 1),
    "append": lambda store: store.append("chat", 1),
    "update": lambda store: store.update("chat", lambda ctx: ctx.messages.append(1)),
    "history": lambda store: store.history("chat"),
    "fork": lambda store: store.fork("chat", "copy"),
    "watch": lambda store: anext(store.watch("chat")),
    "delete": lambda store: store.delete("chat"),
    "erase": lambda store: store.erase(owner="ada"),
    "prewarm": lambda store: store.prewarm(["chat"]),
}


@pytest.mark.parametrize("state", ["down", "silent"])
@pytest.mark.parametrize("tiers", [["archive"], ["grid", "archive"]], ids=["archive", "both"])
@pytest.mark.parametrize("call", CALLS)
@in_world
async def test_an_outage_ends_by_the_deadline_and_is_never_not_found(world, call, tiers, state):
    a = await world.node()
    await a.as_owner("ada").append("chat", "kept")
    await a.evict("chat")
    for tier in tiers:
        getattr(a, tier).state = state
    started = world.loop.time()
    with pytest.raises(UnavailableError, match=f"the ({'|'.join(tiers)}) at" if state == "silent" else "is down"):
        await CALLS[call](a)
    assert world.loop.time() - started <= 10.001
    a.grid.state = a.archive.state = "up"
    assert (await a.get("chat")).messages == ["kept"]


@pytest.mark.parametrize("state", ["down", "silent"])
@in_world
async def test_a_commit_that_the_archive_cannot_confirm_is_an_unknown_outcome_by_the_deadline(world, state):
    a = await world.node()
    await a.append("chat", "first")
    a.archive.state = state
    started = world.loop.time()
    with pytest.raises(OutcomeUnknownError) as caught:
        await a.append("chat", "once")
    assert world.loop.time() - started <= 10.001
    a.archive.state = "up"
    await a.append("chat", "once", key=caught.value.key)
    assert (await world.cold("chat")).messages == ["first", "once"]


@in_world
async def test_a_short_outage_is_only_a_delay_and_a_cut_off_replica_catches_up(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        ctx.state["v"] = 1
    a.grid.state = a.archive.state = "down"
    await b.update("chat", lambda ctx: ctx.state.update(v=2))
    for wire in (a.grid, a.archive):
        world.loop.call_later(3, setattr, wire, "state", "up")
    assert await a.update("chat", lambda ctx: ctx.state["v"]) == 2


@pytest.mark.parametrize("limit", [{"max_head_bytes": 50_000}, {"max_unflushed_bytes": 100_000}])
@in_world
async def test_with_the_archive_down_grid_durability_goes_on_up_to_a_limit(world, limit, caplog):
    a = await world.node(durability="grid", **limit)
    await a.append("chat", "first")
    a.archive.state = "down"
    acknowledged = ["first"]

    async def write_until_refused():
        while True:
            await asyncio.sleep(1)
            message = world.rng.randbytes(1000)
            await a.append("chat", message)
            acknowledged.append(message)

    started = world.loop.time()
    with pytest.raises(UnavailableError, match=next(iter(limit))):
        await write_until_refused()
    assert 40 < len(acknowledged) == round(world.loop.time() - started), "no call waited"
    assert a.metric("oldest_unflushed_seconds") > 40
    assert caplog.text.count("Could not flush") == 1
    assert (await a.get("chat")).messages == acknowledged
    a.archive.state = "up"
    await asyncio.sleep(1)
    assert (await world.cold("chat")).messages == acknowledged
    assert a.metric("oldest_unflushed_seconds") == 0


@pytest.mark.parametrize("limit", [{"max_head_bytes": 20_000}, {"max_unflushed_bytes": 20_000}])
@pytest.mark.parametrize("durability", ["grid", "archive"])
@in_world
async def test_with_the_archive_up_a_burst_waits_for_it_and_is_not_refused(world, limit, durability):
    a = await world.node(durability=durability, **limit)
    await asyncio.gather(*(a.append(f"c{index % 3}", world.rng.randbytes(5000)) for index in range(90)))
    assert [(await a.get(f"c{index}")).version for index in range(3)] == [30] * 3


@pytest.mark.parametrize("outcome", ["refused", "applied", "not applied"])
@pytest.mark.parametrize("durability", ["grid", "archive"])
@in_world
async def test_a_replacement_is_whole_or_absent_whichever_call_fails(world, outcome, durability):
    reader = await world.node()
    old, new = list(range(5)), ["summary", world.rng.randbytes(100_000)]
    for failing in range(100):
        id, a = f"c{failing}", await world.quiet_node()
        await reader.append(id, *old)
        await reader.evict(id)
        calls = 0

        def break_from_then_on(wire, send, failing=failing):
            async def call(method, *arguments):
                nonlocal calls
                calls += 1
                if calls <= failing:
                    return await send(method, *arguments)
                if outcome == "applied" and calls == failing + 1:
                    await send(method, *arguments)
                raise UnavailableError("down") if outcome == "refused" else OutcomeUnknownError("no answer")

            wire.call = call

        for wire in (a.grid, a.archive):
            break_from_then_on(wire, wire.call)
        try:
            await a.update(id, lambda ctx: setattr(ctx, "messages", new), durability=durability)
            allowed = [new]
        except GridctxError as error:
            allowed = {UnavailableError: [old], OutcomeUnknownError: [old, new]}[type(error)]
        await a.crash()
        assert (await reader.get(id)).messages in allowed
        if allowed == [new]:
            break
    assert 5 < failing < 99


async def archived_context(world):
    """Return a replica that has never seen a context with a snapshot and several blocks."""
    a = await world.node()
    for _ in range(30):
        await a.update("chat", lambda ctx: ctx.state.update(value=world.rng.randbytes(5000)))
    for _ in range(4):
        await a.append("chat", world.rng.randbytes(5000))
    await a.seal_and_evict("chat")
    return await world.node(), world.head("chat")


def block_id(world, span):
    return next(id for id in world.archive.blocks if id.name.startswith(span.ref.name))


@pytest.mark.parametrize("damage", ["cut", "missing", "pickle", "swapped"])
@pytest.mark.parametrize("target", ["snapshot", "block"])
@in_world
async def test_a_damaged_block_is_an_error_and_nothing_is_overwritten(world, target, damage):
    b, head = await archived_context(world)
    blocks = world.archive.blocks
    id = block_id(world, head.snapshot if target == "snapshot" else head.spans[-1])
    other = blocks[block_id(world, head.spans[0])]
    blocks[id] = {"cut": blocks[id][:-9], "missing": b"", "pickle": pickle.dumps({}), "swapped": other}[damage]
    if damage == "missing":
        del blocks[id]
    before = dict(blocks), world.head("chat").tip, world.head("chat").piece_names()
    for call in ("get", "open", "update", "fork"):
        with pytest.raises(CorruptError, match="context 'chat'"):
            await CALLS[call](b)
    await asyncio.sleep(600)
    assert (blocks, world.head("chat").tip, world.head("chat").piece_names()) == before
    assert world.row("copy") is None
    assert await b.delete("chat")
    assert blocks == {}


@pytest.mark.parametrize("tier", ["grid", "archive"])
@in_world
async def test_a_damaged_head_that_may_be_the_only_copy_is_an_error_until_it_is_deleted(world, tier):
    b, _ = await archived_context(world)
    if tier == "grid":
        await b.append("chat", "loads it")
        await b.append("chat", "unflushed", durability="grid")
        world.set_grid("chat", world.in_grid("chat")[:-1])
    else:
        row = world.row("chat")
        world.archive.heads[row.key] = row._replace(data=row.data[:-1])
    await b.append("neighbour", 1, ttl=60)
    for _ in range(2):
        await asyncio.sleep(120)
        for call in ("get", "append"):
            with pytest.raises(CorruptError, match="context 'chat'"):
                await CALLS[call](b)
    assert world.head("neighbour").version == 0, "the janitor went on"
    assert await b.delete("chat")
    assert (await b.append("chat", "anew")).version == 1


@in_world
async def test_a_damaged_head_in_the_grid_is_only_a_miss_if_every_commit_was_durable(world):
    a = await world.node()
    await a.append("chat", 1)
    world.set_grid("chat", world.in_grid("chat")[:-1])
    assert (await a.get("chat")).messages == [1]
    await a.append("chat", 2)
    assert (await world.cold("chat")).messages == [1, 2]


@in_world
async def test_a_damaged_block_in_the_grid_is_only_a_miss(world):
    b, head = await archived_context(world)
    await b.append("chat", "loads it")
    world.grid.blocks[block_id(world, head.snapshot)] = b"noise"
    assert len((await b.get("chat")).messages) == 5
    assert any(b"noise" in found.values() for name, _, found in b.grid.calls if name == "get_blocks")


@pytest.mark.parametrize("lock", [False, True])
@in_world
async def test_a_call_has_one_deadline_however_many_steps_it_takes(world, lock):
    a = await world.node()
    await a.append("chat", "first")
    await a.evict("chat")
    world.loop.call_later(6, a.archive.hold_request("read_heads").open)
    a.archive.hold_request("append_to_heads")
    started = world.loop.time()
    with pytest.raises(OutcomeUnknownError):
        await a.append("chat", "never answered", lock=lock)
    assert world.loop.time() - started <= 10.501


@pytest.mark.parametrize("stop_at", ["shorten_heads", "remove_blocks"])
@in_world
async def test_an_archive_that_stops_in_the_middle_of_sealing_holds_up_no_other_replica(world, stop_at):
    a, b = await world.quiet_node(seal_bytes=100), await world.quiet_node(seal_bytes=100_000)
    first, second = world.rng.randbytes(200), world.rng.randbytes(200)
    await a.append("chat", first)
    await a.flush()
    gate = a.archive.hold_reply(stop_at)
    await a.append("chat", second)  # sealed at once, and merged with the first block
    await gate.reached.wait()
    await b.append("chat", "third")
    b.archive.state = "silent"
    assert (await b.get("chat")).messages == [first, second, "third"]
    b.archive.state = "up"
    gate.open()


@in_world
async def test_a_large_commit_can_be_read_while_the_archive_is_down(world):
    a, b = await world.quiet_node(), await world.quiet_node()
    large = world.rng.randbytes(100_000)
    await a.append("chat", "first")
    gate = a.archive.hold_request("append_to_heads")
    await a.append("chat", large, durability="grid")
    flushing = await held(gate, a.flush())
    await asyncio.sleep(0.1)
    b.archive.state = "down"
    assert (await b.get("chat")).messages == ["first", large]
    b.archive.state = "up"
    gate.open()
    await flushing


@in_world
async def test_unflushed_commits_take_about_the_memory_that_their_limit_counts(world):
    a = await world.node(durability="grid", max_unflushed_bytes=300_000, local_entries=0)
    await a.append("chat", "first")
    a.archive.state = "down"

    async def write_until_refused():
        while True:
            await a.append("chat", [{"n": 1} for _ in range(2000)])
            a.grid.calls.clear()

    tracemalloc.start()
    try:
        with pytest.raises(UnavailableError, match="max_unflushed_bytes"):
            await write_until_refused()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2_000_000  # as objects, they would take 14 MB
    finally:
        tracemalloc.stop()
    a.archive.state = "up"
