import asyncio
import enum
import math
import random
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from typing import TypedDict

import pytest
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from prometheus_client import CollectorRegistry

import gridctx
from gridctx.adapters.langgraph import store_layout
from gridctx.adapters.langgraph.base_store import GridctxStore
from tests.world import EPOCH, in_world

ADA, EVE = ("memories", "ada"), ("memories", "eve")
OTHER_PROCESS = """
import sys, gridctx
from gridctx.adapters.langgraph.base_store import GridctxStore

with gridctx.connect_sync(*sys.argv[1:3], timeout=30) as store:
    memories = GridctxStore(store.namespace(sys.argv[3]), owner=lambda namespace: namespace[1])
    print(*(item.value["text"] for item in memories.search(("memories",))))
    memories.put(("memories", "ada", "food"), "drink", {"text": "tea"})
"""


def user_of(namespace):
    return namespace[1]


def keys(items):
    return [item.key for item in items]


def use_clock_of(world, monkeypatch):
    monkeypatch.setattr(store_layout, "_now", lambda: int((EPOCH + world.loop.time()) * 1e6))


class Chat(TypedDict):
    text: str
    recalled: list[str]


def remember(state):
    recalled = [item.value["text"] for item in get_store().search(ADA)]
    get_store().put(ADA, state["text"], {"text": state["text"]})
    return {"recalled": sorted(recalled)}


async def test_memories_move_between_processes_and_are_erased(place, shared):
    memories = GridctxStore(shared, owner=user_of)
    graph = StateGraph(Chat).add_node(remember).add_edge(START, "remember").compile(store=memories)
    await graph.ainvoke({"text": "Ada"})
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER_PROCESS, *place, stdout=-1)
    assert (await child.communicate())[0] == b"Ada\n"
    assert graph.invoke({"text": "again"})["recalled"] == ["Ada", "tea"]

    await memories.aput(EVE, "name", {"text": "Eve"})
    assert await shared.erase(owner="ada") == 2
    assert await memories.alist_namespaces() == [EVE]
    await shared.flush()
    assert [summary.owner async for summary in shared.list() if summary.owner] == ["eve"]


def random_op(rng):
    def labels(least, choices=("a", "ab", "é/%")):
        return tuple(rng.choices(choices, k=rng.randint(least, 3)))

    n, key, tags = rng.randrange(4), rng.choice("xyz"), rng.choices("pq", k=rng.randrange(3))
    order = rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
    filters = [None, {"n": n}, {"n": {order: n}}, {"tags": tags}, {"in": {"n": {order: n, "$ne": 1}}}, {"no": None}]
    conditions = [MatchCondition(kind, labels(0, ("a", "ab", "*"))) for kind in ("prefix", "suffix")]
    return rng.choice(
        [
            PutOp(labels(1), key, {"n": n, "tags": tags, "in": {"n": rng.random() * 3}}),
            PutOp(labels(1), key, {"n": n, "tags": tuple(tags), "in": {"n": str(n)}, "no": 0}),
            PutOp(labels(1), key, None),
            GetOp(labels(1), key),
            SearchOp(labels(0), rng.choice(filters), limit=999, query=rng.choice([None, "words"])),
            ListNamespacesOp(tuple(rng.sample(conditions, n % 3)), rng.choice([None, 1, 2]), rng.randrange(9), n % 2),
        ]
    )


def comparable(result):
    if isinstance(result, list):
        return sorted(map(comparable, result)) if result and hasattr(result[0], "score") else result
    return result and (result.namespace, result.key, repr(result.value), getattr(result, "score", None))


@pytest.mark.parametrize("seed", range(4))
@in_world
async def test_it_answers_as_the_in_memory_store_does(world, seed):
    rng, stores, oracle = (
        random.Random(seed),
        [GridctxStore(await world.quiet_node()) for _ in range(2)],
        InMemoryStore(),
    )
    for _ in range(150):
        ops = [random_op(rng) for _ in range(rng.randint(1, 4))]
        expected = []
        for op in ops:  # it goes on listing a namespace that was emptied, or only read, so ask a fresh copy
            copy = InMemoryStore()
            copy.batch(PutOp(item.namespace, item.key, item.value) for item in oracle.search((), limit=999))
            expected += copy.batch([op])
        oracle.batch(ops)
        assert list(map(comparable, await rng.choice(stores).abatch(ops))) == list(map(comparable, expected)), ops


@in_world
async def test_a_search_sees_a_put_that_has_not_been_flushed(world):
    a, b = await world.quiet_node(durability="grid"), await world.quiet_node()
    await GridctxStore(a, owner=user_of).aput(ADA, "name", {"text": "Anonymous"})
    await GridctxStore(a, owner=user_of).aput(ADA, "name", {"text": "Ada"})
    assert [summary.version async for summary in b.list() if summary.owner] == [1]
    for prefix in (), ADA[:1], ADA:
        assert keys(await GridctxStore(b).asearch(prefix)) == ["name"]


@in_world
async def test_pages_go_from_the_newest_and_a_put_keeps_the_time_of_creation(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    store = GridctxStore(await world.node())
    for namespace, key in zip([ADA, EVE] * 3, "abcdaf", strict=True):
        await store.aput(namespace, key, {})
        await asyncio.sleep(1)
    pages = [await store.asearch(("memories",), limit=2, offset=offset) for offset in (0, 2, 4, 6)]
    assert list(map(keys, pages)) == [["f", "a"], ["d", "c"], ["b"], []]
    assert round((pages[0][1].updated_at - pages[0][1].created_at).total_seconds()) == 4


@in_world
async def test_overlapping_puts_are_all_kept_and_never_mixed(world):
    stores = [GridctxStore(await world.node()) for _ in range(2)] * 10
    await asyncio.gather(*(store.aput(ADA, str(n), {"n": n}) for n, store in enumerate(stores)))
    assert len(await stores[0].asearch((), limit=99)) == 20
    for _ in range(2):  # creating the key, and replacing it
        await asyncio.gather(*(store.aput(ADA, "one", {str(n): n}) for n, store in enumerate(stores)))
        assert len((await stores[0].aget(ADA, "one")).value) == 1


@in_world
async def test_values_come_back_exactly_from_the_archive(world):
    a, namespace = await world.node(), ("a\nb", "x" * 1000)
    value = {"a.$\x00": bytes(range(256)), "call": {"args": (2**64, Decimal("1.50"), math.nan)}, 7: {1}}
    await GridctxStore(a).aput(namespace, "a\x00b", value)
    await a.close()
    [item] = await GridctxStore(await world.node(grid=world.new_grid())).asearch(())
    assert (item.namespace, item.key, repr(item.value)) == (namespace, "a\x00b", repr(value))


@in_world
async def test_a_label_may_be_of_a_subclass_of_str(world):
    memories, kind = GridctxStore(await world.node()), enum.Enum("Kind", {"NOTES": "memories"}, type=str).NOTES
    await memories.aput((kind, "ada"), "drink", {"text": "tea"})
    assert await memories.alist_namespaces(prefix=(kind,)) == [ADA]
    assert (await memories.aget(ADA, "drink")).value == {"text": "tea"}


@in_world
async def test_erase_leaves_neither_values_nor_labels_and_spares_threads(world):
    a = await world.node()
    store, namespace = GridctxStore(a, owner=user_of), ("memories", "lovelace", "illnesses")
    await a.append("memories", "a thread")
    await store.aput(namespace, "diagnosis", {"text": "a secret"})
    await a.flush()
    assert await a.erase(owner="lovelace") == 1
    assert [
        word for word in (b"lovelace", b"illnesses", b"diagnosis", b"secret") if word in world.everything_stored()
    ] == []
    assert await store.asearch(()) == []
    await store.aput(namespace, "anew", {})
    assert keys(await store.asearch(())) == ["anew"]
    assert await a.tail("memories", 9) == ["a thread"]


@in_world
async def test_each_owners_view_is_a_store_of_its_own(world):
    a = await world.node()
    stores = {name: GridctxStore(a.as_owner(name)) for name in ("ada", "eve")}
    for name, store in stores.items():
        await store.aput(("memories", "mine"), name, {})
    await a.erase(owner="ada")
    assert [keys(await store.asearch(())) for store in stores.values()] == [[], ["eve"]]


@in_world
async def test_an_item_expires_unless_it_is_read(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    a = await world.node()
    store = GridctxStore(a, owner=user_of, ttl_config={"default_ttl": 1})
    for key in "got", "found", "peeked at":
        await store.aput(ADA, key, {"name": key})
    await store.aput(ADA, "lasting", {}, ttl=None)
    await asyncio.sleep(40)
    await store.aget(ADA, "got")
    await store.asearch((), filter={"name": "found"})
    await store.aget(ADA, "peeked at", refresh_ttl=False)
    await asyncio.sleep(40)
    assert sorted(keys(await store.asearch((), refresh_ttl=False))) == ["found", "got", "lasting"]
    await asyncio.sleep(40)
    assert await store.aget(ADA, "got") is None

    await store.aput(ADA, "new", {})
    [summary] = [summary async for summary in a.as_owner("ada").list()]
    assert sorted((await a.get(summary.id)).slots) == ["lasting", "new"]


async def stored_for_ada(node):
    """The whole history of her one namespace."""
    [summary] = [summary async for summary in node.as_owner("ada").list()]
    return repr([await node.history(summary.id), (await node.get(summary.id)).slots])


@in_world
async def test_a_deleted_item_leaves_every_tier_with_its_earlier_values(world):
    a = await world.node()
    store = GridctxStore(a, owner=user_of)
    for key, text in ("pin", "hunter1"), ("drink", "tea"), ("pin", "hunter2"):
        await store.aput(ADA, key, {"text": text})
    await store.adelete(ADA, "pin")
    assert "hunter" not in await stored_for_ada(a)
    assert b"hunter" not in world.everything_stored()
    assert keys(await store.asearch(())) == ["drink"]


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda store: store.aget(ADA, "absent"), id="get"),
        pytest.param(lambda store: store.asearch((), refresh_ttl=False), id="search"),
        pytest.param(lambda store: store.alist_namespaces(), id="list"),
        pytest.param(lambda store: store.aput(ADA, "other", {}), id="put"),
        pytest.param(lambda store: store.aput(ADA, "pin", {}), id="put of its key"),
        pytest.param(lambda store: store.asweep_ttl(), id="sweep"),
    ],
)
@in_world
async def test_an_expired_item_leaves_every_tier_at_any_use_of_its_namespace(world, monkeypatch, use):
    use_clock_of(world, monkeypatch)
    a = await world.node()
    store = GridctxStore(a, owner=user_of)
    await store.aput(ADA, "pin", {"text": "hunter2"}, ttl=1)
    await store.aput(ADA, "drink", {"text": "tea"})
    await asyncio.sleep(61)
    await use(store)
    assert "hunter2" not in await stored_for_ada(a)
    assert b"hunter2" not in world.everything_stored()
    assert (await store.aget(ADA, "drink")).value == {"text": "tea"}


@in_world
async def test_a_sweep_counts_the_expired_items_of_every_owners_view(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    a = await world.node()
    await a.append("chat", "no item")
    for view in a, a.as_owner("eve"):
        await GridctxStore(view).abatch([PutOp(EVE, "pin", {}, ttl=1), PutOp(EVE, "drink", {})])
    await asyncio.sleep(61)
    assert [await GridctxStore(a).asweep_ttl() for _ in range(2)] == [2, 0]


@in_world
async def test_a_namespace_that_nobody_uses_goes_with_its_last_item(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    store = GridctxStore(await world.node())
    await store.aput(ADA, "late", {"text": "hunter2"}, ttl=3)
    await store.aput(ADA, "early", {"text": "hunter1"}, ttl=1)
    await asyncio.sleep(170)
    assert keys(await store.asearch(())) == ["late"]
    await asyncio.sleep(170)
    assert b"hunter2" in world.everything_stored()
    await asyncio.sleep(60)
    assert b"hunter" not in world.everything_stored()


@in_world
async def test_a_lasting_item_outlives_an_expiring_one_that_is_put_at_once(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    a = await world.quiet_node()
    ours, theirs = GridctxStore(a), GridctxStore(await world.quiet_node())
    await ours.aput(ADA, "brief", {}, ttl=1)
    gate = a.grid.hold_request("replace_expiring")
    putting = asyncio.create_task(ours.aput(ADA, "brief too", {}, ttl=1))
    await gate.reached.wait()
    await theirs.aput(ADA, "lasting", {})
    gate.open()
    await putting
    await asyncio.sleep(120)
    assert keys(await ours.asearch(())) == ["lasting"]


@in_world
async def test_a_put_is_stored_although_the_last_item_expires_meanwhile(world, monkeypatch):
    use_clock_of(world, monkeypatch)
    a = await world.quiet_node()
    store = GridctxStore(a)
    await store.aput(ADA, "brief", {}, ttl=1)
    await asyncio.sleep(59.9)
    gate = a.grid.hold_request("replace_expiring")
    putting = asyncio.create_task(store.aput(ADA, "new", {}))
    await gate.reached.wait()
    await asyncio.sleep(0.2)
    await GridctxStore(await world.quiet_node()).aput(ADA, "other", {})
    gate.open()
    await putting
    assert sorted(keys(await store.asearch(()))) == ["new", "other"]


@in_world
async def test_the_retention_of_conversations_spares_memories(world):
    a = await world.node(ttl=10)
    store = GridctxStore(a, owner=user_of)
    await store.aput(ADA, "drink", {"text": "tea"}, ttl=None)
    await asyncio.sleep(60)
    await a.append("chat", "Hello")
    assert await a.erase(before=datetime(2999, 1, 1, tzinfo=UTC), namespaces="all") == 1
    assert keys(await store.asearch(())) == ["drink"]


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda store: store.aget(ADA, "drink"), id="get"),
        pytest.param(lambda store: store.aput(ADA, "pet", {}), id="put"),
        pytest.param(lambda store: store.asweep_ttl(), id="sweep"),
    ],
)
@pytest.mark.parametrize("ttl", [None, 3600])
@in_world
async def test_memories_lose_a_lifetime_that_the_adapter_was_not_given(world, use, ttl):
    """The first release applied the setting `ttl` to them."""
    a = await world.node(ttl=3600)
    store = GridctxStore(a, owner=user_of, ttl=ttl)
    await GridctxStore(a, owner=user_of).aput(ADA, "drink", {"text": "tea"})
    [summary] = [summary async for summary in a.as_owner("ada").list()]
    await a.append(summary.id, ttl=3600)
    await use(store)
    assert ((await a.get(summary.id)).expires_at is None) == (ttl is None)


@in_world
async def test_a_namespace_keeps_its_ttl_when_an_adapter_without_one_uses_it(world):
    a = await world.node()
    await GridctxStore(a, ttl="10s").aput(ADA, "drink", {})
    await GridctxStore(a).aput(ADA, "pet", {})
    assert len(await GridctxStore(a).asearch(())) == 2
    await asyncio.sleep(11)
    assert await GridctxStore(a).asearch(()) == []


@in_world
async def test_a_write_that_would_break_a_namespace_or_a_directory_is_refused(world):
    a = await world.node()
    store, directories = GridctxStore(a), a.namespace("gridctx.directories")
    await store.aput(("memories",), "drink", {})
    [items], [directory] = [each.id async for each in a.list()], [each.id async for each in directories.list()]
    for write in (
        lambda: a.update(items, lambda ctx: ctx.slots.update(pet="cat")),
        lambda: a.update(items, lambda ctx: ctx.state.pop("namespace")),
        lambda: a.update(items, lambda ctx: ctx.state.update({"gridctx.texts": {"0:drink": "tea"}})),
        lambda: directories.append(directory, {"role": "user"}),
    ):
        with pytest.raises(gridctx.InvalidError, match="kept by langgraph-store/1"):
            await write()
    await a.update(items, lambda ctx: ctx.state.update(reviewed=True))
    assert keys(await store.asearch(())) == ["drink"]


@in_world
async def test_a_read_that_renews_does_not_undo_a_put(world):
    a = await world.quiet_node()
    ours, theirs = GridctxStore(a), GridctxStore(await world.quiet_node())
    await ours.aput(ADA, "key", {"n": 1}, ttl=5)
    gate = a.grid.hold_request("replace_expiring")
    reading = asyncio.create_task(ours.aget(ADA, "key"))
    await gate.reached.wait()
    await theirs.aput(ADA, "key", {"n": 2})
    gate.open()
    await reading
    assert (await ours.aget(ADA, "key")).value == {"n": 2}


@in_world
async def test_a_namespace_expires_after_its_last_write(world):
    store = GridctxStore(await world.node(), ttl=10)
    for n in range(12):
        await store.aput(ADA, str(n), {"text": "a secret"})
        await asyncio.sleep(5)
    assert len(await store.asearch((), limit=99)) == 12
    await asyncio.sleep(30)
    assert b"a secret" not in world.everything_stored()
    await store.aput(ADA, "x", {})
    assert keys(await store.asearch(())) == ["x"]


@in_world
async def test_an_order_skips_what_it_cannot_compare(world):
    store = GridctxStore(await world.node())
    values = {"none": None, "day": "2026-10-25", "large": 2**64 + 1, "list": [1]}
    await store.abatch(PutOp(ADA, key, {"v": value}) for key, value in values.items())
    assert keys(await store.asearch(ADA, filter={"v": {"$gt": "2026-01-01"}})) == ["day"]
    assert keys(await store.asearch(ADA, filter={"v": {"$gt": 2**64}})) == ["large"]


@in_world
async def test_an_outage_is_not_an_empty_store(world):
    a = await world.node()
    store = GridctxStore(a)
    await store.aput(ADA, "name", {})
    a.grid.state = a.archive.state = "down"
    for call in lambda: store.aget(ADA, "name"), lambda: store.asearch(()), store.alist_namespaces:
        with pytest.raises(gridctx.UnavailableError):
            await call()
    a.grid.state = a.archive.state = "up"


@in_world
async def test_a_batch_with_a_bad_operation_stores_nothing(world):
    a = await world.node()
    store = GridctxStore(a, owner=user_of)
    for bad in (
        PutOp(EVE, "key", {"thing": object()}),
        PutOp(EVE, "key", "text"),
        PutOp(EVE, "key", {}, ttl=-1),
        PutOp(("memories", "not\nan owner"), "key", {}),
        PutOp(("a.b", "eve"), "key", {}),
        SearchOp((), {"n": {"$in": [1]}}),
        SearchOp((), limit=-1),
        ListNamespacesOp((MatchCondition("middle", ("a",)),)),
        "get",
    ):
        with pytest.raises((gridctx.InvalidError, InvalidNamespaceError)):
            await store.abatch([PutOp(ADA, "key", {}), bad])
    await store.adelete(ADA, "key")
    await a.flush()
    assert [summary async for summary in a.list()] == []
    for options in {"owner": "ada"}, {"ttl": {"default_ttl": 1}}, {"ttl_config": {"default_ttl": 0}}, {"index": {}}:
        with pytest.raises(gridctx.InvalidError):
            GridctxStore(a, **options)


@in_world
async def test_a_context_of_another_format_is_refused(world):
    a = await world.node()
    store = GridctxStore(a, owner=user_of)
    await store.aput(ADA, "key", {})
    await a.flush()
    [summary] = [summary async for summary in a.as_owner("ada").list()]
    newer = {"gridctx.format": "langgraph-store/2"}
    await a.update(summary.id, lambda ctx: ctx.state.update(newer), kind=gridctx.Kind("langgraph-store/1"))
    for op in GetOp(ADA, "key"), SearchOp(()), PutOp(ADA, "key", {}):
        with pytest.raises(gridctx.InvalidError, match="format"):
            await store.abatch([op])


def test_plain_calls_work_in_a_loop_in_threads_and_across_loops():
    with gridctx.connect_sync(archive=f"memory://{uuid.uuid4().hex}", registry=CollectorRegistry()) as sync:
        store = GridctxStore(sync)

        async def both_ways(key):
            store.put(ADA, key, {}, ttl=5)
            assert store.get(ADA, key).key == (await store.aget(ADA, key)).key

        for key in "ab":
            asyncio.run(both_ways(key))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: store.put(EVE, key, {}), "cdef"))
        store.delete(EVE, "f")
        assert (store.sweep_ttl(), sorted(keys(store.search(())))) == (0, list("abcde"))


async def test_retention_does_not_hide_a_namespace_that_is_in_use():
    async with gridctx.connect("memory://", ttl=3600) as contexts:
        store = GridctxStore(contexts)
        await store.aput(("memories", "ada"), "old", {})
        time = datetime.now(UTC)
        await store.aput(("memories", "ada"), "new", {})
        assert await contexts.erase(before=time, namespaces="all") == 0
        assert await store.alist_namespaces() == [("memories", "ada")]
        assert {summary.expires_at async for summary in contexts.namespace("gridctx.directories").list()} == {None}
