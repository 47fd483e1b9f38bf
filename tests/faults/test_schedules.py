"""Races between the tiers, each forced step by step. A replica here flushes only when it is told to."""

import asyncio

import pytest

from gridctx import ConflictError, NotFoundError, OutcomeUnknownError, UnavailableError
from tests.world import in_world

FIVE = "5" * 20_000  # too large for its block to be merged, so that a stale head would stay readable


def count(ctx):
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    return ctx.state["n"]


async def held(gate, call):
    """Start a call, and return its task once it has reached the gate."""
    task = asyncio.ensure_future(call)
    await gate.reached.wait()
    return task


async def two(world, **settings):
    return await world.quiet_node(**settings), await world.quiet_node(**settings)


async def archived(world, id="chat"):
    return (await world.cold(id)).messages


@in_world
async def test_eviction(world):
    a, b = await two(world)
    await a.append("chat", 7)
    gate = a.grid.hold_request("remove_if_same")
    evicting = await held(gate, a.evict("chat"))
    await b.append("chat", 8)
    await b.crash()
    gate.open()
    assert not await evicting
    await a.append("chat", 9)
    assert await a.evict("chat")
    assert await archived(world) == [7, 8, 9]


@in_world
async def test_nothing_is_evicted_if_the_flush_fails(world):
    a = await world.quiet_node()
    await a.append("chat", 1)
    a.archive.state = "down"
    with pytest.raises(UnavailableError):
        await a.evict("chat")
    assert (await a.get("chat")).messages == [1]


@in_world
async def test_stale_load(world):
    a, b = await two(world)
    await b.append("chat", FIVE)
    await b.evict("chat")
    gate = a.archive.hold_reply("read_heads")
    loading = await held(gate, a.get("chat"))
    await b.append("chat", 6)
    await b.evict("chat")
    gate.open()
    await loading
    assert (await b.get("chat")).messages == [FIVE, 6]


@pytest.mark.parametrize("method", ["put_if_absent", "replace_if_same"])
@in_world
async def test_late_create(world, method):
    a = await world.quiet_node()
    delayed = []

    async def delay(send):
        delayed.append(send)
        raise OutcomeUnknownError("no answer")

    a.grid.intercept(method, delay)
    async with a.open() as ctx:
        ctx.messages.append("secret")
    await a.delete(ctx.id)
    await a.evict(ctx.id)
    await delayed[0]()
    assert await a.get(ctx.id) is None


@in_world
async def test_reordered_flush(world):
    a, b = await two(world)
    await a.append("chat", 7)
    gate = a.archive.hold_request("write_heads")
    slow = await held(gate, a.flush())
    await b.append("chat", 8, durability="archive")
    gate.open()
    await slow
    assert await archived(world) == [7, 8]


@in_world
async def test_dead_writer(world):
    writer = await world.node(flush_interval=1e6)
    await world.node()
    await asyncio.sleep(30)
    await writer.append("chat", "last words")
    await writer.crash()
    await asyncio.sleep(30)
    assert await archived(world) == ["last words"]


@in_world
async def test_every_head_is_flushed_after_a_change_of_members(world):
    a = await world.node()
    await a.append("chat", 1)
    old = world.in_grid("chat")
    await a.append("chat", 2)
    await asyncio.sleep(20)
    world.set_grid("chat", old)
    world.grid.membership = lambda: "one member fewer"
    await asyncio.sleep(15)
    assert (await a.get("chat")).messages == [1, 2]


@pytest.mark.parametrize("answer", ["lost", "False"])
@in_world
async def test_lost_reply(world, answer):
    a, b = await two(world)
    await b.append("chat", "first")

    async def others_go_on(send):
        await send()
        await b.append("chat", "other")
        await b.seal_and_evict("chat")
        if answer == "lost":
            raise OutcomeUnknownError("no answer")
        return await send()  # the grid has run it twice

    a.grid.intercept("replace_if_same", others_go_on)
    await a.append("chat", "yes")
    await a.append("chat", "yes", durability="archive")
    assert await archived(world) == ["first", "yes", "other", "yes"]


@in_world
async def test_a_refusal_that_cannot_be_checked_is_an_unknown_outcome(world):
    a = await world.quiet_node()
    await a.append("chat", "first")

    async def runs_twice_and_goes_down(send):
        await send()
        refused = await send()
        a.grid.state = "down"
        return refused

    a.grid.intercept("replace_if_same", runs_twice_and_goes_down)
    with pytest.raises(OutcomeUnknownError):
        await a.append("chat", "stored")


@pytest.mark.parametrize("overtaken", [False, True])
@in_world
async def test_lost_reply_rolled_back(world, overtaken):
    a, b = await two(world)
    await b.update("chat", count)
    before = world.in_grid("chat")
    gate = a.grid.hold_reply("replace_if_same", lose=True)
    updating = await held(gate, a.update("chat", count))
    await b.flush()
    world.set_grid("chat", before)
    if overtaken:
        await b.update("chat", lambda ctx: ctx.state.update(n=50))
    gate.open()
    assert await updating == 2
    await a.flush()
    await b.flush()
    assert (await world.cold("chat")).state == {"n": 2}


@in_world
async def test_a_commit_in_doubt_is_never_reported_as_not_stored(world):
    a, b = await two(world)
    await b.append("chat", "first", durability="archive")

    async def turn(**options):
        async with a.open("chat", **options) as ctx:
            ctx.messages.append("once")

    gate = a.grid.hold_reply("replace_if_same", lose=True)
    saving = await held(gate, turn())
    a.grid.state = "silent"
    gate.open()
    with pytest.raises(OutcomeUnknownError) as caught:
        await saving
    await b.seal_and_evict("chat")
    a.grid.state = "up"
    await turn(key=caught.value.key)
    await b.append("chat", "once", key=caught.value.key)
    assert (await b.get("chat")).messages == ["first", "once"]


@in_world
async def test_a_turn_that_goes_on_after_an_unknown_outcome_stores_it_once(world):
    a = await world.quiet_node()
    async with a.open("chat") as ctx:
        ctx.messages.append("question")
        a.grid.hold_reply("replace_if_same")
        with pytest.raises(OutcomeUnknownError):
            await ctx.save()
        ctx.messages.append("answer")
    assert (await a.get("chat")).messages == ["question", "answer"]


@pytest.mark.parametrize("found_at", ["open", "commit"])
@in_world
async def test_borrowed_key(world, found_at):
    a, b = await two(world)
    if found_at == "open":
        await a.append("chat", "paid", key="k")
    async with b.open("chat", key="k") as ctx:
        if found_at == "commit":
            ctx.messages.append("paid")
            await a.append("chat", "paid", key="k")
    await a.crash()
    world.set_grid("chat", None)
    assert (await b.get("chat")).messages == ["paid"]


@pytest.mark.parametrize("to", ["the archive's head", "before it", "nothing"])
@in_world
async def test_quiet_rollback(world, to):
    a = await world.node()
    await a.append("chat", 1)
    heads = {"before it": world.in_grid("chat"), "nothing": None}
    await a.append("chat", 2, durability="archive")
    heads["the archive's head"] = world.in_grid("chat")
    await a.append("chat", 3, world.rng.randbytes(100_000))
    world.set_grid("chat", heads[to])
    await asyncio.sleep(1)
    assert (await archived(world))[:3] == (await a.tail("chat", 9))[:3] == [1, 2, 3]
    assert [commit.rescued for commit in await a.history("chat")] == [False, False, True]
    assert a.metric("missing_commits_total", outcome="rescued") == 1


async def split(world, **settings):
    return await world.quiet_node(**settings), await world.quiet_node(grid=world.split(), **settings)


@pytest.mark.parametrize("creates", [False, True])
@in_world
async def test_split_brain(world, creates):
    if not creates:
        await (await world.quiet_node()).append("chat", durability="archive", create="only")
    a, b = await split(world)
    watch = a.watch("chat", since=int(not creates))
    await a.append("chat", "a")
    await a.append("chat", "a's k", key="k")
    await b.append("chat", "b's k", key="k")
    await b.append("chat", "b")
    seen = [await anext(watch), await anext(watch)]
    await b.flush()
    b.grid.tier = world.grid  # healed; a's head wins the merge, although the archive has b's
    await a.crash()
    c = await world.quiet_node()
    await c.seal_and_evict("chat")
    assert await archived(world) == (await b.get("chat")).messages == ["b's k", "b", "a"]
    assert [commit.messages for commit in seen] == [["a"], ["a's k"]]
    await watch.aclose()


@in_world
async def test_a_watcher_gets_each_commit_once_through_a_rescue(world):
    a, b = await split(world)
    watch = a.watch("chat", since=0)
    await a.append("chat", "a")
    seen = [await anext(watch)]
    await b.append("chat", "b", durability="archive")
    await a.flush()
    await a.append("chat", "later")
    seen += [await anext(watch), await anext(watch)]
    assert [commit.messages for commit in seen] == [["a"], ["b"], ["later"]]
    await watch.aclose()


@in_world
async def test_a_split_brain_never_mixes_two_owners(world):
    a, b = await split(world)
    await b.as_owner("bob").append("chat", "bob's")
    await a.as_owner("ada").append("chat", "ada's", durability="archive")
    await b.flush()
    assert await archived(world) == ["ada's"]
    assert b.metric("missing_commits_total", outcome="dropped") == 1


@in_world
async def test_archive_durability_counts_exactly_on_both_sides_of_a_split(world):
    a, b = await split(world)
    calls = [store.update("chat", count, durability="archive") for store in (a, b) * 5]
    assert sorted(await asyncio.gather(*calls)) == list(range(1, 11))
    assert (await world.cold("chat")).state == {"n": 10}


@in_world
async def test_late_rescue(world):
    a, b = await split(world)
    async with a.open("chat") as ctx:
        ctx.messages.append("kept")
        ctx.state.update(n=1, untouched=True)
    await b.update("chat", lambda ctx: ctx.state.update(n=2), durability="archive")
    await a.flush()
    stored = await world.cold("chat")
    assert (stored.messages, stored.state) == (["kept"], {"n": 2, "untouched": True})
    assert [(change.path, change.value) for change in (await a.history("chat"))[1].set_aside] == [(("state", "n"), 1)]
    assert a.metric("missing_commits_total", outcome="set_aside") == 1


@in_world
async def test_rescue_across_a_delete(world):
    a, b = await two(world)
    await a.append("chat", "deleted")
    await b.delete("chat")
    await b.append("chat", "anew")
    await a.flush()
    assert await archived(world) == ["anew"]
    assert a.metric("missing_commits_total", outcome="rescued") == 0


async def merge_blocks(world, store):
    """Write until a block that the archive's head names has been merged away."""
    names = world.head("chat").piece_names()
    while names <= world.head("chat").piece_names():
        await store.append("chat", world.rng.randbytes(5000))
        await store.flush()


@pytest.mark.parametrize("stalled", ["flusher", "reader", "grid"])
@in_world
async def test_stale_block_list(world, stalled):
    a, c = await two(world, seal_bytes=1000)
    await c.append("chat", "first")
    await c.seal_and_evict("chat")
    await c.append("chat", "second")
    old = world.in_grid("chat")
    gate = a.archive.hold_request("write_heads") if stalled == "flusher" else a.grid.hold_request("get_blocks")
    waiting = await held(
        gate, a.append("chat", "third", durability="archive") if stalled == "flusher" else a.get("chat")
    )
    await merge_blocks(world, c)
    if stalled == "grid":
        world.set_grid("chat", old)
    gate.open()
    await waiting
    assert (await a.get("chat")).messages[:2] == ["first", "second"]
    assert (await a.get("chat")).messages == await archived(world)


@pytest.mark.parametrize("then", ["released", "held", "evicted"])
@in_world
async def test_lock_takeover(world, then):
    a, b = await two(world)

    async def stalled_turn():
        async with a.open("chat", lock=True) as ctx:
            count(ctx)
            ctx.messages.append("costly")
            a.grid.state = "down"
            await asyncio.sleep(11)
            if then == "held":
                await b.open("chat", lock=True).__aenter__()
            else:
                await b.append("chat", "b", lock=True)
                assert then == "released" or await b.seal_and_evict("chat")
            a.grid.state = "up"

    with pytest.raises(ConflictError, match="the lock ran out") as caught:
        await stalled_turn()
    assert caught.value.messages == ["costly"]


@in_world
async def test_a_lock_is_renewed_for_as_long_as_its_turn_runs(world):
    a, b = await two(world)
    async with a.open("chat", lock=True) as ctx:
        waiting = asyncio.ensure_future(b.update("chat", count, lock=True, lock_wait=60))
        await b.append("chat", "unlocked writers merge")
        await asyncio.sleep(40)
        count(ctx)
    assert await waiting == 2
    assert b.metric("lock_wait_seconds_sum", outcome="taken") == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("owner", [None, "ada"])
@in_world
async def test_blind_delete(world, owner):
    a, b = (store.as_owner(owner) if owner else store for store in await split(world))
    await b.append("chat", "secret")
    assert not await a.delete("chat")
    await b.flush()
    assert await b.get("chat") is await world.cold("chat") is None


@in_world
async def test_delete_then_create(world):
    a, b = await two(world)
    await a.append("chat", "same")
    await a.seal_and_evict("chat")
    gate = a.archive.hold_request("list_blocks")
    deleting = await held(gate, a.delete("chat"))
    await b.append("chat", "same")
    await b.seal_and_evict("chat")
    await b.append("chat", blob := world.rng.randbytes(100_000))
    gate.open()
    await deleting
    await b.flush()
    assert await archived(world) == ["same", blob]


@in_world
async def test_a_delete_whose_caller_died_is_finished_by_whoever_comes_next(world):
    a, b = await two(world)
    await a.append("chat", "secret", durability="archive")
    a.archive.hold_request("write_heads")
    with pytest.raises(OutcomeUnknownError):
        await a.delete("chat")
    await a.crash()
    assert await b.get("chat") is None
    assert (await b.append("chat", "anew")).version == 1
    assert b"secret" not in world.everything_stored()


@in_world
async def test_a_block_that_a_reader_caches_after_a_delete_does_not_stay(world):
    a, b = await two(world)
    await a.append("chat", "secret")
    await a.seal_and_evict("chat")
    gate = b.grid.hold_request("put_blocks")
    await b.get("chat")
    await a.delete("chat")
    gate.open()
    await asyncio.sleep(0.1)
    assert b"secret" not in world.everything_stored()


@in_world
async def test_a_large_commit_outlives_a_sweep_but_not_a_delete(world):
    a, b = await two(world)
    for id, interfere in (("swept", b.seal_and_evict), ("deleted", b.delete)):
        await a.append(id, "first")
        gate = a.archive.hold_reply("write_blocks") if id == "swept" else a.archive.hold_request("write_blocks")
        writing = await held(gate, a.append(id, world.rng.randbytes(100_000)))
        await interfere(id)
        gate.open()
        await asyncio.wait([writing])
    with pytest.raises(NotFoundError):
        await writing
    await asyncio.sleep(0.1)
    assert {block.key for block in world.archive.blocks} == {"\x1fswept"}
    assert len((await b.get("swept")).messages[1]) == 100_000


@in_world
async def test_stampede(world):
    a, b = await two(world, seal_bytes=100_000)
    await a.append("chat", "old")
    await a.seal_and_evict("chat")
    a.archive.calls.clear()

    async def turn(store, number):
        async with store.open("chat") as ctx:
            assert ctx.messages[0] == "old"
            ctx.messages.append(number)

    gate = a.archive.hold_reply("read_heads")
    first = await held(gate, turn(a, -1))
    others = asyncio.gather(*(turn((a, b)[number % 2], number) for number in range(199)))
    await asyncio.sleep(0)
    first.cancel()
    gate.open()
    await others
    assert sorted((await a.get("chat")).messages[1:]) == list(range(199))
    for store in (a, b):
        assert store.archive.count("read_heads") <= 2
        assert store.archive.count("read_blocks") <= 1


@in_world
async def test_a_repeat_whose_save_fails_does_not_store_it_under_the_next_number(world):
    a = await world.quiet_node()
    with pytest.raises(RuntimeError):  # noqa: PT012
        async with a.open("chat", key="k") as ctx:
            ctx.messages.append("question")
            await ctx.save()
            raise RuntimeError
    async with a.open("chat", key="k") as ctx:
        ctx.messages.append("question")
        a.grid.state = "down"
        with pytest.raises(UnavailableError):
            await ctx.save()
        a.grid.state = "up"
        ctx.messages.append("answer")
    assert (await a.get("chat")).messages == ["question", "answer"]


@in_world
async def test_a_commit_in_doubt_that_meets_a_delete_is_not_to_be_repeated(world):
    a, b = await two(world)
    gate = a.grid.hold_reply("replace_if_same", skip=1, lose=True)
    writing = await held(gate, a.append("chat", "secret"))
    await b.delete("chat")
    gate.open()
    with pytest.raises(NotFoundError):
        await writing


@in_world
async def test_a_load_that_began_before_a_tombstone_installs_nothing(world):
    a, b = await two(world)
    await a.append("chat", "secret", durability="archive")
    tombstone = a.archive.hold_request("write_heads")
    deleting = await held(tombstone, a.delete("chat"))
    world.set_grid("chat", None)
    old_head = b.archive.hold_reply("read_heads")
    loading = await held(old_head, b.get("chat"))
    tombstone.open()
    await deleting
    old_head.open()
    await loading
    assert await a.get("chat") is None


@in_world
async def test_a_stale_load_cannot_use_a_later_loads_placeholder(world):
    a, b = await two(world)
    await b.append("chat", FIVE)
    await b.seal_and_evict("chat")
    stale = a.archive.hold_reply("read_heads")
    loading = await held(stale, a.get("chat"))
    await b.append("chat", 6)
    await b.seal_and_evict("chat")
    later = b.archive.hold_reply("read_heads")
    reading = await held(later, b.get("chat"))
    stale.open()
    await loading
    assert (await a.get("chat")).messages == [FIVE, 6]
    later.open()
    await reading


@in_world
async def test_a_rescued_commit_does_not_hide_another_locked_turn(world):
    a, b = await split(world)
    await a.append("chat", "before", lock=True)

    async def overlapping_turn():
        async with a.open("chat", lock=True, durability="archive") as ctx:
            ctx.messages.append("saw only 'before'")
            await b.append("chat", "unseen", lock=True, durability="archive")
            await a.flush()  # rescues "before", which is the newest locked commit once more

    with pytest.raises(ConflictError, match="another turn took it"):
        await overlapping_turn()
    assert await archived(world) == ["unseen", "before"]


@in_world
async def test_a_refresh_on_a_grid_that_went_back_to_before_a_delete_finds_the_new_context(world):
    a, b = await two(world)
    await a.append("chat", "old")
    before = world.in_grid("chat")
    await a.delete("chat")
    await a.append("chat", "new", durability="archive")
    async with b.open("chat") as ctx:
        world.set_grid("chat", before)
        await ctx.refresh()
        assert ctx.messages == ["new"]


@in_world
async def test_a_block_that_a_sealer_caches_after_a_delete_is_taken_out_again(world):
    a, b = await world.quiet_node(seal_bytes=100), await world.quiet_node()
    gate = a.grid.hold_request("put_blocks")
    await a.append("chat", b"secret" + world.rng.randbytes(200))
    await gate.reached.wait()
    await b.delete("chat")
    gate.open()
    await a.flush()
    assert b"secret" not in world.everything_stored()


@in_world
async def test_a_block_that_a_reader_caches_while_the_head_is_marked_for_deletion_is_taken_out_again(world):
    a, b = await two(world)
    await a.append("chat", "secret")
    await a.seal_and_evict("chat")
    caching = a.grid.hold_request("put_blocks")
    await a.get("chat")
    await caching.reached.wait()
    tombstone = b.archive.hold_reply("write_heads")
    deleting = await held(tombstone, b.delete("chat"))
    world.archive.blocks.clear()  # as any replica's sweep may, from now on
    caching.open()
    await asyncio.sleep(0.1)
    tombstone.open()
    await deleting
    assert b"secret" not in world.everything_stored()


@in_world
async def test_a_look_that_misses_a_merged_block_leaves_no_doubt_once_it_is_repeated(world):
    a, b = await two(world)

    async def seal(message):
        await b.append("chat", message)
        await b.seal_and_evict("chat")

    await b.append("chat", "first")
    turn = a.open("chat")
    (await turn.__aenter__()).state["n"] = 1
    await b.update("chat", lambda ctx: ctx.state.update(n=2))
    await seal("second")
    look = a.grid.hold_request("get_blocks")
    ending = await held(look, turn.__aexit__(None, None, None))  # refused once, it looks for its commit
    await seal("third")
    look.open()
    with pytest.raises(ConflictError):
        await ending
