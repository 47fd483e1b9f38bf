"""A default `ttl`, and `keep_history`."""

import asyncio
import math
from datetime import timedelta

import pytest

import gridctx
from gridctx import ConflictError, CorruptError, InvalidError, NotFoundError, OutcomeUnknownError
from tests.world import in_world


async def write(store, *numbers):
    for n in numbers:
        async with store.open("chat") as ctx:
            ctx.messages.append(n)
            ctx.slots["card"] = f"<card {n}>"


@in_world
async def test_the_default_ttl_goes_to_contexts_that_have_none_of_their_own(world):
    plain, a = await world.node(), await world.node(ttl="1m")
    for id in ("older", "only read"):
        await plain.append(id, 1)
    await a.append("own", 1, ttl=500)
    await a.append("for ever", 1, ttl=math.inf)
    for id in ("older", "own", "for ever", "new"):
        await a.append(id, 2)
    async with a.open("only read"):
        pass
    async with a.open("raced") as ctx:
        ctx.messages.append(1)
        await plain.append("raced", 2, ttl=math.inf)
    await asyncio.sleep(100)
    assert {summary.id async for summary in a.list()} == {"own", "for ever", "only read", "raced"}


@pytest.mark.parametrize("ttl", [5400, "90m", timedelta(hours=1.5)])
@in_world
async def test_a_turn_takes_ttl_in_each_spelling_of_the_setting(world, ttl):
    by_setting, plain = await world.node(ttl=ttl), await world.node()
    await by_setting.append("setting", 1)
    await plain.append("option", 1, ttl=ttl)
    for id in ("setting", "option"):
        ctx = await plain.get(id)
        assert ctx.expires_at - ctx.updated_at == timedelta(minutes=90)


@in_world
async def test_a_trim_drops_old_values_and_keeps_the_present_and_every_tip(world):
    a, b = await world.node(keep_history=2), await world.node()
    await write(a, *range(1, 6))
    before = await b.history("chat")
    assert await a.trim() == 3
    stored = world.everything_stored()
    assert [n for n in range(1, 6) if f"<card {n}>".encode() in stored] == [3, 4, 5]
    assert await b.history("chat") == before[3:]
    assert (await b.get("chat", at=before[2].tip)).slots == {"card": "<card 3>"}
    for call in (b.get("chat", at=2), b.history("chat", since=0), b.revert("chat", to=1)):
        with pytest.raises(NotFoundError, match="trimmed up to version 3"):
            await call
    await b.append("chat", 6, expect=before[-1].tip)
    await b.seal_and_evict("chat")
    assert await b.tail("chat", 5) == [2, 3, 4, 5, 6]
    assert (await a.trim(["chat"]), await a.trim()) == (1, 0)
    assert (await world.cold("chat")).messages == [1, 2, 3, 4, 5, 6]


@in_world
async def test_a_janitor_without_the_setting_trims_by_count(world):
    janitor = await world.node()
    a = await world.node(keep_history=3)
    await write(a, *range(10))
    await asyncio.sleep(200)
    assert len(await a.history("chat")) == 10, "open turns and watchers may need the newest"
    await asyncio.sleep(500)
    assert [commit.version for commit in await a.history("chat")] == [8, 9, 10]
    assert (world.row("chat").due_at, janitor.metric("upkeep_failures_total")) == (None, 0)


@in_world
async def test_an_idle_context_is_trimmed_by_age_without_being_loaded(world):
    a = await world.node(keep_history=timedelta(minutes=10), idle_after=10)
    await write(a, 1, 2)
    await asyncio.sleep(5 * 60)
    await write(a, 3, 4)
    for minutes, oldest in ((4.9, 0), (1.2, 2), (5, 4)):
        await asyncio.sleep(minutes * 60)
        assert (world.head("chat").oldest, world.in_grid("chat")) == (oldest, None)
    assert b"<card 3>" not in world.everything_stored()
    assert (await a.history("chat"), (await a.get("chat")).messages) == ([], [1, 2, 3, 4])
    assert [summary.id async for summary in a.list()] == ["chat"]


@in_world
async def test_a_janitor_that_is_told_to_keep_all_overrules_what_was_scheduled(world):
    await world.node(keep_history="all")
    a = await world.node(keep_history=0)
    await write(a, 1, 2)
    await asyncio.sleep(700)
    assert (len(await a.history("chat")), world.row("chat").due_at) == (2, None)


@in_world
async def test_the_rule_that_a_trim_gives_an_active_context_outlasts_its_next_commit(world):
    await write(await world.quiet_node(keep_history=1), 1, 2, 3)
    assert await (await world.quiet_node(keep_history="all")).trim(["chat"]) == 0
    for node in world.nodes:
        await node.close()
    without_the_setting = await world.node()
    await write(without_the_setting, 4)
    await asyncio.sleep(1500)
    assert len(await without_the_setting.history("chat")) == 4


@in_world
async def test_trimmed_commits_are_still_stored_once(world):
    a, slow = await world.node(keep_history=0), await world.quiet_node(durability="grid")
    await a.append("chat", "keyed", key="k")
    await slow.append("chat", "kept by its writer")

    async def lose_all_answers(send):
        await send()
        slow.grid.state = slow.archive.state = "down"
        raise OutcomeUnknownError("the reply was lost")

    slow.grid.intercept("replace_if_same", lose_all_answers)
    with pytest.raises(OutcomeUnknownError) as unknown:
        await slow.append("chat", "in doubt")
    assert await a.trim() == 3
    slow.grid.state = slow.archive.state = "up"
    await slow.append("chat", "in doubt", key=unknown.value.key)
    await slow.flush()
    async with a.open("chat", key="k") as ctx:
        assert (ctx.repeated, ctx.messages) == (True, ["keyed", "kept by its writer", "in doubt"])


@in_world
async def test_a_turn_from_before_a_trim_cannot_edit_inside_a_dict_that_was_swapped(world):
    a = await world.node(keep_history=0)
    await a.update("chat", lambda ctx: ctx.slots.update(order={"id": 1}))

    async def give_a_reason():
        async with a.open("chat") as ctx:
            ctx.slots["order"]["reason"] = "late"
            await a.update("chat", lambda other: other.slots.update(order={"id": 2}))
            await a.trim()

    with pytest.raises(ConflictError):
        await give_a_reason()


@in_world
async def test_a_trim_that_flushes_keep_overtaking_makes_writers_wait(world):
    a, b = await world.quiet_node(keep_history=1), await world.node()
    await write(b, 1, 2)
    for _ in range(5):
        a.archive.intercept("write_blocks", lambda send: asyncio.gather(send(), asyncio.sleep(0.3)))
    trimming, n = asyncio.create_task(a.trim()), 2
    while not trimming.done():
        await write(b, n := n + 1)
        await asyncio.sleep(0.1)
    assert trimming.result() > 1
    assert (await world.cold("chat")).messages == list(range(1, n + 1))
    assert {name for _, name in world.archive.blocks} == world.head("chat").piece_names()


@in_world
async def test_a_watcher_that_a_trim_has_passed_is_told(world):
    a = await world.node(keep_history=0)
    await write(a, 1)
    commits = a.watch("chat", since=0)
    await anext(commits)
    await write(a, 2)
    await a.trim()
    with pytest.raises(NotFoundError, match="trimmed past"):
        await anext(commits)


@in_world
async def test_a_trimmed_context_is_exported_from_its_oldest_version(world):
    a = await world.node(keep_history=1)
    await write(a, 1, 2, 3)
    await a.trim()
    [record] = [record async for record in a.export(history=True)]
    assert (await a.restore(record), await a.namespace("copy").restore(record)) == ("present", "created")
    assert await a.namespace("copy").history("chat") == await a.history("chat")
    assert (await a.namespace("copy").get("chat", at=2)).messages == [1, 2]


@in_world
async def test_a_damaged_context_is_reported_and_stops_neither_the_others_nor_the_janitor(world):
    a = await world.node(keep_history=0)
    await write(a, 1)
    await a.seal_and_evict("chat")
    world.archive.blocks.clear()
    await a.append("sound", 1)
    with pytest.raises(CorruptError, match=r"all but 1 were done.*'chat'"):
        await a.trim()
    assert world.head("sound").oldest == 1
    await asyncio.sleep(1000)
    assert a.metric("upkeep_failures_total") == 1


@pytest.mark.parametrize(("text", "keep"), [("100", (100, None)), ("1.5h", (None, 5400e6)), ("all", (None, None))])
def test_the_variable_is_a_count_or_an_age(monkeypatch, text, keep):
    monkeypatch.setenv("GRIDCTX_KEEP_HISTORY", text)
    assert gridctx.connect("memory://")._connection.settings.keep_history == keep


@pytest.mark.parametrize("wrong", [-1, 1.5, True, "30 years", "0d", timedelta(0)])
def test_anything_else_is_refused(wrong):
    with pytest.raises(InvalidError, match="keep_history must be a number of commits, an age"):
        gridctx.connect("memory://", keep_history=wrong)
