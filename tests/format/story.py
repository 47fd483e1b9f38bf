"""What is in a golden store, made through the public API on a virtual clock.

The clock stands in January 2025. Whatever has to be still to come (an expiry, the end of a lock, the purge of a
tombstone) is a century later, so the stores read the same on any day in between.
"""

import asyncio
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from unittest import mock
from uuid import UUID
from zoneinfo import ZoneInfo

from gridctx.chain.block import BlockRef
from gridctx.chain.head_format import decode_head
from tests.format.classes import Address, Order, Step
from tests.world import EPOCH, NEVER, VirtualLoop, World

CENTURY = 36_500 * 86_400
SKEW = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) - EPOCH


def told():
    """Return a world whose last writer has died with commits unflushed and a lock held."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_tell())


async def _node(world, skew=SKEW, **settings):
    """It flushes only when told to. Once it has died, a replica that opens the store waits a second for it."""
    return await world.node(skew=skew, flush_interval=NEVER, janitor=False, janitor_interval=0.25, **settings)


async def _tell():
    world = World()
    store = await _node(world, service="golden")
    await _deleted(world, store)
    await _values(store)
    await _views(store)
    await _long(world)
    await _rescued(world, store)
    await _chained(store)
    await _rewritten(world)
    await store.flush()
    await asyncio.sleep(1)

    last = await _node(world, lock_lease=CENTURY, seal_bytes=500_000)
    await _large(world, last)
    await last.prewarm(["long"])
    await last.append("long", "unflushed", durability="grid")
    await last.append("only in the grid", "one")  # from format 2 on, the archive has every context's first commit
    await last.append("only in the grid", "two", durability="grid")
    with mock.patch("gridctx.turns.lock._HOST", "host"), mock.patch("os.getpid", return_value=1):
        ctx = await last.open("locked", lock=True).__aenter__()
    ctx.messages.append("under the lock")
    await ctx.save()
    for node in world.nodes:
        await node.crash()
    assert world.grid.blocks
    assert any(key.endswith("expired") for key in world.archive.heads)
    assert (world.head("long").version, world.head("only in the grid").version) == (25, 1)
    assert decode_head(world.in_grid("locked")).lock
    return world


async def _values(store):
    async with store.open("values") as ctx:
        ctx.messages += [{"role": "user", "content": "I want a refund"}, "to be replaced"]
        ctx.user["name"] = "Ana"
        ctx.state.update(draft="a text that is long enough to be edited in place, not set", gone=1)
        ctx.slots.update(
            constants=[None, True, False],
            ints=[0, -1, 2**64 - 1, 2**64, -(2**100)],
            floats=[1.0, -0.0, float("inf"), float("nan")],
            texts=["", "żółć 🙂", "\ud800"],
            bytes=b"\x00\xc1\xff",
            containers=[(), (1, [2]), set(), {3}, {}],
            keys={1: "int", 2.5: "float", None: "none", b"k": "bytes", (1, "a"): "tuple", Step.PAYING: "enum"},
            naive=datetime(2024, 2, 29, 23, 59, 58, 123456),  # noqa: DTZ001
            offset=datetime(2024, 1, 2, 3, 4, tzinfo=timezone(timedelta(hours=-3, minutes=-30))),
            zoned=datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
            date=date(2024, 2, 29),
            decimal=Decimal("12.50"),
            uuid=UUID("12345678-9abc-def0-1234-56789abcdef0"),
            order=Order("A17", Decimal("9.99")),
            address=Address(city="Oslo", door="B"),
        )
    await asyncio.sleep(60)
    async with store.open("values") as ctx:
        ctx.messages[0]["content"] = "I want a refund, because the parcel came late and was wet"
        ctx.messages[1:] = [7]
        ctx.messages.append({"role": "assistant", "content": "Done"})
        ctx.user = {"name": "Ana Lima"}
        ctx.state["draft"] = ctx.state["draft"].replace("edited", "spliced")
        del ctx.state["gone"]
        ctx.slots["order"].total = Decimal("0.00")
    assert await store.seal_and_evict("values")


async def _views(store):
    shop = store.namespace("shop").namespace("eu")
    await shop.as_owner("ana").append("chat/é", "hers", ttl=CENTURY)
    await asyncio.sleep(1)
    await shop.as_owner("bo").append("other", "his")
    await shop.as_owner("ana").append("expired", "gone", ttl=86_400)
    await shop.update("keyed", lambda ctx: ctx.slots.setdefault("receipt", "R-1"), key="pay-1")


async def _chained(store):
    trace = {"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}
    async with store.open("chained", key="click", lock=True, caller=trace) as ctx:
        await store.append("chained", "result", lock=True, caller=await ctx.headers())
        ctx.result = {"reply": b"bytes"}


async def _rewritten(world):
    store = await _node(world, keep_history=1, ttl=CENTURY)
    await store.append("rewritten", "a secret", key="trimmed")
    await store.append("rewritten", "kept")
    assert await store.trim(["rewritten"]) == await store.redact("rewritten", "secret") == 1
    await store.close()
    await (await _node(world, keep_history="all")).trim(["rewritten"])  # or a janitor would go on


async def _long(world):
    store = await _node(world, seal_bytes=100)
    await store.append("long", "first", key="greeting")
    for number in range(24):
        async with store.open("long") as ctx:
            ctx.messages.append(number)
            ctx.state["page"] = chr(ord("a") + number) * 12_000
        await store.flush()
    head = world.head("long")
    assert head.snapshot
    assert head.spans[0].ref.size > 200_000, "merged"


async def _large(world, store):
    await store.append("large", "x" * 1_100_000)
    assert await store.seal_and_evict("large")
    await store.append("large", "y" * 1_100_000)
    head = world.head("large")
    assert ".t" in head.spans[0].ref.name
    assert isinstance(head.links[0].data, BlockRef)


async def _rescued(world, store):
    await store.update("rescued", lambda ctx: ctx.slots.update(step="start"))
    loser = await _node(world, durability="grid")
    for writer, name in ((loser, "lost"), (store, "won")):
        async with writer.open("rescued") as ctx:
            ctx.messages.append(name)
            ctx.slots["step"] = name
        world.set_grid("rescued", None)
    await loser.flush()
    assert await store.evict("rescued")


async def _deleted(world, store):
    in_a_century = await _node(world, skew=SKEW + CENTURY)
    for id in ("deleted", "reborn"):
        await store.append(id, "secret")
        await in_a_century.delete(id)
        assert await store.evict(id)
    await in_a_century.close()
    await store.append("reborn", "anew")
