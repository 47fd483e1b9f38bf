"""Each call, across two replicas, on every usual pair of back ends."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

import gridctx
from gridctx.chain.keys import make_key
from tests import generate
from tests.generate import exact, parts
from tests.raw import RawTiers


async def test_a_conversation_follows_its_user_and_comes_back_cold(connect, cold):
    replicas = [await connect(seal_bytes=600), await connect(seal_bytes=600)]
    rng = random.Random(3)
    versions = []
    for turn in range(120):
        async with replicas[turn % 2].open("chat") as ctx:
            assert not versions or exact(parts(ctx)) == versions[-1]
            ctx.messages.append({"role": "user", "content": generate.text(rng, 2000)})
            generate.edit(rng, parts(ctx)[rng.choice(["messages", "slots", "user", "state"])])
            ctx.state["turn"] = turn
        versions.append(exact(parts(ctx)))
    back = await cold("chat")
    assert (back.version, back.tip, exact(parts(back))) == (120, ctx.tip, versions[-1])
    for version in (1, 2, 57, 119):
        assert exact(parts(await replicas[0].get("chat", at=version))) == versions[version - 1]


async def test_every_kind_of_value_and_name_comes_back_cold(a, cold):
    id = "$a.b/ü 😀%_'\"@" + "x" * 240
    async with a.as_owner("$where:\u3000ö\u200c").open(id) as ctx:
        ctx.messages += generate.ATOMS
        ctx.state = dict.fromkeys(generate.KEYS, generate.Box("a\x00b", {1, (2,)}))
        written = exact(parts(ctx))
    back = await cold(id)
    assert (exact(parts(back)), back.id, back.owner) == (written, id, "$where:\u3000ö\u200c")
    assert await a.get(id.upper()) is None
    async with a.open(id) as again:
        again.messages = list(generate.ATOMS)
    assert again.version == 1, "NaN, saved again, is no change"


async def test_a_commit_larger_than_a_document_survives(a, b, cold):
    blob = random.Random(0).randbytes(20 << 20)
    await a.append("big", "before", blob)
    await b.append("big", "after")
    assert (await b.get("big")).messages == ["before", blob, "after"]
    assert (await cold("big")).messages == ["before", blob, "after"]


async def test_racing_writers_lose_nothing(a, b, cold):
    def count(ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    async def writer(store, name):
        numbers = []
        for index in range(8):
            await store.append("log", (name, index))
            async with store.open("log") as ctx:
                ctx.slots[name, index] = True
            numbers.append(await store.update("count", count, durability="archive" if index % 2 else "grid"))
            async with store.open("locked", lock=True, lock_wait=60) as ctx:
                await asyncio.sleep(0)
                count(ctx)
        return numbers

    numbers = await asyncio.gather(*(writer((a, b)[name % 2], name) for name in range(8)))
    assert sorted(number for some in numbers for number in some) == list(range(1, 65))
    log = await cold("log")
    for name in range(8):
        assert [index for writer, index in log.messages if writer == name] == list(range(8))
    assert len(log.slots) == 64
    assert (await cold("count")).state == (await cold("locked")).state == {"n": 64}


async def test_twenty_creations_at_once(a, b):
    async def create(index, id):
        async with (a, b)[index % 2].open(id, create="only") as ctx:
            ctx.user["winner"] = index

    await asyncio.gather(*(create(index, f"own-{index}") for index in range(20)))
    outcomes = await asyncio.gather(*(create(index, "shared") for index in range(20)), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes].count(gridctx.ConflictError) == 19
    assert (await a.get("shared")).user == {"winner": outcomes.index(None)}


async def test_tail_history_fork_and_watch(a, b, cold):
    first = await a.append("chat", "m0")
    watched = b.watch("chat", since=first.tip)
    for index in range(1, 4):
        await a.append("chat", f"m{index}")
    await a.evict("chat")
    assert await b.tail("chat", 2) == ["m2", "m3"]
    assert [(await anext(watched)).messages for _ in range(3)] == [["m1"], ["m2"], ["m3"]]
    await watched.aclose()
    assert [commit.version for commit in await b.history("chat")] == [1, 2, 3, 4]

    await a.fork("chat", "left", at=2)
    await b.fork("chat", "right", at=first.tip)
    await a.append("right", "c")
    assert await b.delete("chat")
    assert (await cold("left")).messages == ["m0", "m1"]
    assert (await cold("right")).messages == ["m0", "c"]


async def test_list_pages_newest_first(a, b):
    for index in range(7):
        await a.as_owner("ada" if index % 2 else "bob").append(f"c{index}", "hello")
    await a.append("c1", "again")
    await a.delete("c4")
    pages, cursor = [], None
    while page := [summary async for summary in b.list(after=cursor, limit=4)]:
        pages.append([summary.id for summary in page])
        cursor = page[-1].cursor
    assert pages == [["c1", "c6", "c5", "c3"], ["c2", "c0"]]
    newest, *others = [summary async for summary in b.as_owner("ada").list()]
    assert [other.id for other in others] == ["c5", "c3"]
    assert (newest.version, newest.message_count, newest.owner) == (2, 2, "ada")
    assert newest.created_at < newest.updated_at < datetime.now(UTC) < newest.created_at + timedelta(hours=1)


async def test_delete_and_erase_reach_what_is_not_flushed(connect, b, cold):
    a = await connect(durability="grid", flush_interval=1000)
    await a.as_owner("ada").append("archived", 1)
    await a.evict("archived")
    for message in ("the first commit is always archived", "unflushed"):
        await a.as_owner("ada").append("unflushed", message)
    await a.as_owner("bob").append("other", 3)
    assert await b.erase(owner="ada") == 2
    await a.flush()
    assert [await cold(id) for id in ("archived", "unflushed")] == [None, None]
    assert [summary.id async for summary in b.list()] == ["other"]
    assert (await a.append("archived", "anew")).version == 1


async def test_an_expired_context_leaves_every_tier(addresses, connect):
    store = await connect(janitor_interval=0.2, flush_interval=0.1, seal_bytes=1)
    await store.append("brief", "secret")
    await store.evict("brief")
    await store.append("brief", "brief from now", ttl=2)
    summary = await store.append("brief", "more")
    assert summary.expires_at == summary.updated_at + timedelta(seconds=2)
    await asyncio.sleep(2.01)
    assert await store.get("brief") is None

    replica = await store._connection.replica()
    key, archive = make_key(store._namespace, "brief"), replica.tiers.archive
    while await archive.list_pieces(key):  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    assert (await archive.read_row(key)).generation == 1
    assert not any(b"brief from now" in tier for tier in await RawTiers(addresses).read(store._namespace))


async def test_a_key_stores_once_on_any_replica_and_after_eviction(a, b, cold):
    await a.append("chat", "yes", key="k1")
    await b.append("chat", "yes", key="k1")
    await a.evict("chat")
    await b.append("chat", "yes", key="k1")
    await b.append("chat", "yes")
    assert (await cold("chat")).messages == ["yes", "yes"]


async def test_the_lock_refuses_after_its_wait(a, b):
    async with a.open("chat", lock=True):
        with pytest.raises(gridctx.LockedError):
            await b.append("chat", "late", lock=True, lock_wait=0.05)
        assert not await b.evict("chat")
    assert (await b.append("chat", "in time", lock=True, lock_wait=0)).version == 1
