"""Stores that earlier releases wrote read as they did then, and take new commits. See `story.py` for their content."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from gridctx import LockedError
from tests.format import driver, reader
from tests.format.classes import Address, Order, Step
from tests.format.upgrading import connect, finish_upgrade

SLOTS = {
    "constants": [None, True, False],
    "ints": [0, -1, 18446744073709551615, 18446744073709551616, -1267650600228229401496703205376],
    "floats": [1.0, -0.0, float("inf"), float("nan")],
    "texts": ["", "żółć 🙂", "\ud800"],
    "bytes": b"\x00\xc1\xff",
    "containers": [(), (1, [2]), set(), {3}, {}],
    "keys": {1: "int", 2.5: "float", None: "none", b"k": "bytes", (1, "a"): "tuple", Step.PAYING: "enum"},
    "naive": datetime(2024, 2, 29, 23, 59, 58, 123456),  # noqa: DTZ001
    "offset": datetime(2024, 1, 2, 3, 4, tzinfo=timezone(timedelta(minutes=-210))),
    "zoned": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    "date": date(2024, 2, 29),
    "decimal": Decimal("12.50"),
    "uuid": UUID("12345678-9abc-def0-1234-56789abcdef0"),
    "order": Order("A17", Decimal("0.00")),
    "address": Address(city="Oslo", door="B"),
}
MESSAGES = {
    "values": [
        {"role": "user", "content": "I want a refund, because the parcel came late and was wet"},
        7,
        {"role": "assistant", "content": "Done"},
    ],
    "long": ["first", *range(24), "unflushed"],
    "large": ["x" * 1_100_000, "y" * 1_100_000],
    "rescued": ["won", "lost"],
    "chained": ["result"],
    "reborn": ["anew"],
    "rewritten": ["a ******", "kept"],
    "locked": ["under the lock"],
    "only in the grid": ["one", "two"],
}


def minute(time):
    return time.replace(second=0, microsecond=0)


@pytest.mark.parametrize("is_upgraded", [False, True], ids=["as left", "upgraded"])
async def test_a_golden_store_reads_as_it_was_written_and_goes_on(
    release, addresses, is_upgraded, sqlite_copy, registry
):
    """One test, since a copy on a sharded MongoDB takes seconds to set up."""
    with closing(sqlite3.connect(sqlite_copy)) as db:
        tips = {id: reader.read(db, f"\x1f{id}").tips for id in MESSAGES}
    is_upgraded |= release.name != "0.1.0"  # after a fault, commits of grid durability wait for a janitor
    if is_upgraded:
        await finish_upgrade(addresses, timeout=60)
    async with connect(addresses, registry=registry, janitor=False, timeout=60) as golden:
        exported = {record["id"]: record["messages"] async for record in golden.export() if not record["namespace"]}
        assert exported == MESSAGES
        await check_snapshot_and_merged_blocks(golden)
        if not is_upgraded:
            tier = "grid" if addresses[0] else "archive"  # a database caches no blocks
            assert registry.get_sample_value("gridctx_reads_total", {"tier": tier}) == 1
        assert {summary.id async for summary in golden.list()} == set(MESSAGES)
        assert {id: await driver.tips(golden, id) for id in MESSAGES} == tips
        await check_all(golden)


async def check_all(golden):
    await check_values(golden)
    await check_namespaces_owners_and_lifetimes(golden.namespace("shop").namespace("eu"))
    await check_keys(golden)
    await check_call_chain(golden)
    await check_rescue(golden)
    await check_rewritten(golden)
    await check_tombstones(golden)
    with pytest.raises(LockedError):
        await golden.append("locked", "too soon", lock=True, lock_wait=0)
    for id, messages in MESSAGES.items():
        assert await golden.tail(id, 2) == messages[-2:]
        await golden.append(id, "new", durability="archive")
        assert await golden.evict(id) == (id != "locked")
        assert (await golden.get(id)).messages == [*messages, "new"]
    assert {summary.id async for summary in golden.list()} == set(MESSAGES)


async def check_snapshot_and_merged_blocks(store):
    ctx = await store.get("long")
    assert (ctx.version, ctx.messages, ctx.state) == (26, MESSAGES["long"], {"page": "x" * 12_000})
    assert (await store.get("long", at=3)).state == {"page": "b" * 12_000}
    assert [commit.messages for commit in await store.history("long")] == [[one] for one in MESSAGES["long"]]


async def check_rewritten(store):
    found = await store.inspect("rewritten")
    assert (found.oldest_version, found.redactions, found.summary.expires_at.year) == (1, 1, 2124)
    assert (await store.get("rewritten", at=1)).messages == ["a ******"]
    async with store.open("rewritten", key="trimmed") as ctx:
        assert ctx.repeated
    assert (await store.inspect("reborn")).ended == "deleted"


async def check_values(store):
    ctx = await store.get("values")
    assert repr(ctx.slots) == repr(SLOTS)  # which tells types, NaN, -0.0, order, folds and zones apart
    assert ctx.slots["address"].model_fields_set == {"city", "door"}
    assert ctx.messages == MESSAGES["values"]
    assert ctx.user == {"name": "Ana Lima"}
    assert ctx.state == {"draft": "a text that is long enough to be spliced in place, not set"}
    assert (ctx.version, ctx.owner) == (2, None)
    assert minute(ctx.created_at) == datetime(2025, 1, 1, 0, 0, tzinfo=UTC)
    assert minute(ctx.updated_at) == datetime(2025, 1, 1, 0, 1, tzinfo=UTC)
    first, second = await store.history("values")
    assert (first.service, second.tip) == ("golden", ctx.tip)
    assert (await store.get("values", at=first.tip)).slots["order"] == Order("A17", Decimal("9.99"))
    assert [(change.op, change.path) for change in second.changes] == [
        ("append", ("messages",)),
        ("append", ("messages", 0, "content")),
        ("set", ("messages", 1)),
        ("set", ("slots", "order", "total")),
        ("set", ("user", "name")),
        ("splice", ("state", "draft")),
        ("delete", ("state", "gone")),
    ]


async def check_namespaces_owners_and_lifetimes(shop):
    assert (await shop.as_owner("ana").get("chat/é")).messages == ["hers"]
    assert await shop.as_owner("bo").get("chat/é") is None
    assert await shop.get("expired") is None
    assert {summary.id: summary.owner async for summary in shop.list()} == {
        "chat/é": "ana",
        "other": "bo",
        "keyed": None,
    }
    [hers] = [summary async for summary in shop.as_owner("ana").list()]
    assert (hers.message_count, minute(hers.expires_at)) == (1, datetime(2124, 12, 8, 0, 1, tzinfo=UTC))


async def check_keys(store):
    shop = store.namespace("shop").namespace("eu")
    assert await shop.update("keyed", lambda ctx: "run again", key="pay-1") == "R-1"
    async with store.open("long", key="greeting") as ctx:  # only the snapshot remembers this one
        assert ctx.repeated


async def check_call_chain(store):
    history = await store.history("chained")
    assert [(commit.segment[8:], commit.finished) for commit in history] == [("", False), (".1", True), ("", True)]
    assert {commit.trace_id for commit in history} == {"4bf92f3577b34da6a3ce929d0e0e4736"}
    async with store.open("chained", key="click") as ctx:
        assert ctx.result == {"reply": b"bytes"}


async def check_rescue(store):
    assert (await store.get("rescued")).slots == {"step": "won"}
    history = await store.history("rescued")
    assert [commit.rescued for commit in history] == [False, False, True]
    assert [(change.path, change.value) for change in history[2].set_aside] == [(("slots", "step"), "lost")]


async def check_tombstones(store):
    assert await store.get("deleted") is None
    async with store.open("deleted") as ctx:
        assert ctx.tip == "1-0-000000000000000000000000"
    assert (await store.get("reborn")).tip.startswith("1-1-")
