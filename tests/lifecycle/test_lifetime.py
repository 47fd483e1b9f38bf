"""Flushing, eviction, expiry and deletion, as time passes."""

import asyncio
import math

import pytest
from cachetools import Cache

from gridctx import ConflictError, NotFoundError
from tests.world import in_world


@in_world
async def test_a_commit_is_in_the_archive_when_it_is_acknowledged(world):
    a = await world.quiet_node()
    for version in 1, 2:
        await a.append("chat", version)
        assert world.head("chat").version == version


@in_world
async def test_a_commit_of_grid_durability_reaches_the_archive_within_the_flush_interval_or_at_close(world):
    a = await world.node(durability="grid")
    await a.append("chat", 1)  # the first waits for the archive
    await a.append("chat", 2)
    assert world.head("chat").version == 1
    await asyncio.sleep(1)
    assert world.head("chat").version == 2
    await a.append("chat", 3, durability="archive")
    assert world.head("chat").version == 3
    await a.append("chat", 4)
    await a.close()
    assert world.head("chat").version == a.metric("commits_total") == 4
    assert a.metric("flush_lag_seconds_bucket", le="1.0") == 2


@in_world
async def test_only_idle_contexts_leave_the_grid_and_they_come_back(world):
    a, b = await world.node(), await world.node()
    for id in ("idle", "read", "locked"):
        await a.append(id, id)
    await a.get("never created")
    async with a.open("locked", lock=True):
        for _ in range(10):
            await asyncio.sleep(60)
            await b.get("read")
        assert [id for id in ("idle", "read", "locked", "never created") if world.in_grid(id)] == ["read", "locked"]
    assert (world.head("idle").version, world.row("never created")) == (1, None)
    assert (await b.get("idle")).messages == ["idle"]


@in_world
async def test_a_lifetime_counts_from_the_last_commit(world):
    a = await world.node(janitor_interval=1e6)
    await a.append("chat", "first", ttl=10)
    for _ in range(12):
        await asyncio.sleep(5)
        await a.append("chat", "more")
    assert len((await a.get("chat")).messages) == 13
    await asyncio.sleep(11)
    assert await a.get("chat") is None
    assert [summary async for summary in a.list()] == []
    async with a.open("chat") as ctx:
        ctx.state["x"] = 1
    await asyncio.sleep(100)
    stored = await a.get("chat")
    assert (stored.version, stored.messages, stored.state) == (1, [], {"x": 1})


@in_world
async def test_a_lifetime_can_be_set_and_lifted_without_other_changes(world):
    a = await world.node()
    for id in ("set", "lifted"):
        await a.append(id, 1, ttl=1000)
    assert (await a.append("set", ttl=10)).version == (await a.append("set", ttl=10)).version == 2
    assert (await a.append("lifted", ttl=math.inf)).expires_at is None
    await asyncio.sleep(1100)
    assert [summary.id async for summary in a.list()] == ["lifted"]


@in_world
async def test_the_janitor_removes_what_expired_and_later_its_tombstone(world):
    a = await world.node(janitor_interval=600)
    await a.append("chat", "secret", ttl=1000)
    await asyncio.sleep(1300)
    assert b"secret" not in world.everything_stored()
    assert (world.in_grid("chat"), world.row("chat").generation) == (None, 1)
    await asyncio.sleep(600)
    a.skew = 30 * 86400
    await asyncio.sleep(1300)
    assert world.row("chat") is None


@in_world
async def test_an_unflushed_commit_saves_a_context_that_the_archive_thinks_expired(world):
    await world.node()
    a = await world.quiet_node()
    await a.append("chat", 1, ttl=20)
    await asyncio.sleep(15)
    await a.append("chat", 2, durability="grid")
    assert world.head("chat").version == 1
    await asyncio.sleep(15)
    assert (await world.cold("chat")).messages == [1, 2]


@in_world
async def test_a_delete_leaves_only_a_tombstone_and_refuses_older_turns(world):
    a, b = await world.node(seal_bytes=200), await world.node()
    for _ in range(20):
        await a.as_owner("ada").append("chat", "secret", world.rng.randbytes(3000))
    await a.append("chat", "secret", world.rng.randbytes(100_000))
    await a.append("chat-2", "bystander")
    watching = asyncio.create_task(anext(b.watch("chat")))

    async def older_turn():
        async with b.open("chat") as ctx:
            ctx.messages.append("secret")
            await asyncio.sleep(0.01)
            assert world.grid.blocks
            assert await a.delete("chat")
            assert b"secret" not in world.everything_stored()
            assert (dict(world.grid.blocks), world.archive.blocks, world.row("chat").owner) == ({}, {}, None)
            await a.append("chat", "anew")

    for refused in (older_turn(), watching):
        with pytest.raises(NotFoundError):
            await refused
    await asyncio.sleep(2)
    assert (await world.cold("chat")).messages == ["anew"]
    assert (await world.cold("chat-2")).messages == ["bystander"]
    assert not await a.delete("never")


@in_world
async def test_order_comes_from_the_chain_and_not_from_clocks(world):
    a, b = await world.node(), await world.node(skew=-60)
    async with a.open("frozen") as ctx:
        for number in range(1000):
            a.skew = -5 * (number >= 500)
            ctx.messages.append(number)
            await ctx.save()
            assert ctx.version == number + 1
    for number in range(200):
        await (a, b)[number % 2].append("chat", f"m{number}")
    await a.evict("chat")
    assert (await world.cold("chat")).messages == [f"m{number}" for number in range(200)]


@in_world
async def test_watch_waits_for_a_context_and_tells_who_wrote(world):
    a, b = await world.node(service="orders"), await world.node()
    watch = b.watch("chat")
    first = asyncio.create_task(anext(watch))
    await asyncio.sleep(1)
    await a.update("chat", lambda ctx: ctx.slots.update(step="paying"))
    commit = await first
    assert (commit.version, commit.service, commit.rescued) == (1, "orders", False)
    assert [(change.op, change.path, change.value) for change in commit.changes] == [
        ("set", ("slots", "step"), "paying")
    ]
    await watch.aclose()


@in_world
async def test_watch_delivers_a_commit_under_a_key_that_had_been_forgotten(world):
    a = await world.node()
    for n in [*range(1100), 0, 1100]:
        await a.append("chat", n, key=str(n))
        if n == 1099:
            await a.flush()
    watch = a.watch("chat", since=0)
    assert [(await anext(watch)).messages for _ in range(1101)][-2:] == [[1099], [0]]
    await watch.aclose()


@in_world
async def test_a_deleted_context_leaves_the_memory_of_a_replica_that_never_hears_of_it(world):
    a, b = await world.node(), await world.node()
    await a.append("chat", "secret")
    await b.get("chat")
    cache = (await b._connection.replica()).local._cache
    await a.delete("chat")
    assert Cache.__len__(cache) == 1  # its own `len` would drop what has expired
    await asyncio.sleep(60 + 5)
    assert Cache.__len__(cache) == 0


async def test_a_delete_can_expect_a_tip(a, b):
    first = await a.append("chat", "one")
    second = await b.append("chat", "two")
    with pytest.raises(ConflictError):
        await a.delete("chat", expect=first.tip)
    assert (await a.as_owner("eve").delete("chat", expect=first.tip), await b.tail("chat", 5)) == (
        False,
        ["one", "two"],
    )
    assert [await a.delete("chat", expect=second.tip) for _ in range(2)] == [True, False]
