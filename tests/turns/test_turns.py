"""What one turn does: copies, saves, options and errors."""

import asyncio
import copy
import pickle
import tracemalloc
from dataclasses import dataclass
from datetime import UTC
from unittest import mock

import lz4.block
import pytest

import gridctx
from gridctx import ConflictError, InvalidError, NotFoundError, TooLargeError
from tests.world import in_world


@in_world
async def test_a_turn_without_changes_commits_and_creates_nothing(world):
    a = await world.node()
    async with a.open("chat") as ctx:
        assert (ctx.version, ctx.created_at, ctx.messages, ctx.slots, ctx.user, ctx.state) == (0, None, [], {}, {}, {})
    assert await a.get("chat") is None
    await a.append("chat", {"n": 1})
    async with a.open("chat") as ctx:
        ctx.messages[0]["n"] = 2
        ctx.messages[0]["n"] = 1
        ctx.slots = {}
    assert (await a.append("chat")).version == ctx.version == 1


@in_world
async def test_a_minted_id_costs_no_read_of_the_archive(world):
    a = await world.quiet_node()
    async with a.open() as unused:
        assert a.grid.calls == []
    ids = {unused.id}
    for lock in (False, True):
        async with a.open(lock=lock) as ctx:
            ctx.messages.append("hello")
        assert (await a.get(ctx.id)).messages == ["hello"]
        ids.add(ctx.id)
    assert [name for name, _, _ in a.archive.calls] == ["write_heads"] * 2
    assert len(ids) == 3
    assert all(len(id) == 32 for id in ids)


@in_world
async def test_a_minted_id_that_was_shown_to_another_service_is_looked_up(world):
    a, b = await world.quiet_node(), await world.quiet_node()
    async with a.open() as ctx:
        await b.append(ctx.id, "from b")
        await b.evict(ctx.id)
        ctx.messages.append("from a")
    assert ctx.messages == ["from b", "from a"]


@in_world
async def test_copies_are_plain_and_nobody_elses(world):
    a = await world.node()
    given = {"parts": ["text"]}
    await a.append("chat", given)
    async with a.open("chat") as ctx:
        ctx.slots["order"] = order = {"lines": [1]}
    given["parts"].append("late")
    order["lines"].append(2)
    for leaked in ((await a.get("chat")).messages, await a.tail("chat", 1), (await a.history("chat"))[0].messages):
        leaked[0]["parts"].clear()
    (await a.get("chat")).slots["order"]["lines"].clear()
    fresh = await a.get("chat")
    assert (type(fresh.messages), type(fresh.messages[0]), type(fresh.slots)) == (list, dict, dict)
    assert pickle.loads(pickle.dumps(fresh.to_dict())) == {
        "id": "chat",
        "version": 2,
        "tip": ctx.tip,
        "owner": None,
        "created_at": ctx.created_at,
        "updated_at": ctx.updated_at,
        "expires_at": None,
        "messages": [{"parts": ["text"]}],
        "slots": {"order": {"lines": [1]}},
        "user": {},
        "state": {},
    }
    assert fresh.created_at.tzinfo is UTC


@in_world
async def test_what_a_turn_holds_stays_attached_across_saves_and_refreshes(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        messages, reply = ctx.messages, {"content": ""}
        order = ctx.slots["order"] = {"id": "A17"}
        messages.append(reply)
        await b.append("chat", "earlier")
        await ctx.save()
        assert messages == ["earlier", reply]
        async with b.open("chat") as other:
            other.slots["order"]["status"] = "late"
            other.messages[0] = "edited"
        reply["content"] += "Hel"
        await ctx.refresh()
        assert (order, messages[0], ctx.version) == ({"id": "A17", "status": "late"}, "edited", 3)
        reply["content"] += "lo"
        order["paid"] = True
    stored = await b.get("chat")
    assert stored.messages == ["edited", {"content": "Hello"}]
    assert stored.slots == {"order": {"id": "A17", "status": "late", "paid": True}}


@dataclass
class Parcel:
    to: dict


@pytest.mark.parametrize("part", ["slots", "state"])
@pytest.mark.parametrize("wrap", [lambda to: to, lambda to: [to], lambda to: (to,), gridctx.register(Parcel)])
@in_world
async def test_another_writers_edit_of_one_place_does_not_reach_a_second_that_holds_the_same_dict(world, part, wrap):
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        ctx.slots["shipping"] = address = {"city": "Oslo"}
        getattr(ctx, part)["billing"] = wrap(address)
        await ctx.save()
        await b.update("chat", lambda other: other.slots["shipping"].update(city="Rome"))
        await ctx.refresh()
    stored = await b.get("chat")
    assert (stored.slots["shipping"], getattr(stored, part)["billing"]) == ({"city": "Rome"}, wrap({"city": "Oslo"}))
    assert stored.version == 2


@in_world
async def test_messages_that_are_also_in_state_take_another_writers_once(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        ctx.messages = ctx.state["seen"] = ["question"]
        await ctx.save()
        async with b.open("chat") as other:
            other.messages.append("answer")
            other.state["seen"].append("answer")
        await ctx.refresh()
    stored = await b.get("chat")
    assert stored.messages == stored.state["seen"] == ["question", "answer"]


@in_world
async def test_edits_made_during_a_save_go_into_the_next(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        ctx.messages.append("first")
        await b.append("chat", "other")
        gate = a.grid.hold_request("replace_expiring")
        saving = asyncio.gather(ctx.save(), ctx.save())
        await gate.reached.wait()
        ctx.messages.append("second")
        gate.open()
        await saving
    assert [commit.messages for commit in await b.history("chat")] == [["other"], ["first"], ["second"]]


@in_world
async def test_a_refresh_that_conflicts_leaves_the_turn_as_it_was(world):
    a, b = await world.node(), await world.node()

    async def turn():
        async with a.open("chat") as ctx:
            ctx.slots["step"] = "mine"
            await b.update("chat", lambda other: other.slots.update(step="theirs"))
            with pytest.raises(ConflictError):
                await ctx.refresh()
            assert (ctx.slots, ctx.version) == ({"step": "mine"}, 0)

    with pytest.raises(ConflictError):
        await turn()


@pytest.mark.parametrize(("on_error", "kept"), [("discard", ["saved"]), ("save", ["saved", "unsaved"])])
@pytest.mark.parametrize("failure", [RuntimeError, asyncio.CancelledError])
@in_world
async def test_on_error(world, on_error, kept, failure):
    a = await world.node()

    async def turn():
        async with a.open("chat", on_error=on_error, lock=True) as ctx:
            ctx.messages.append("saved")
            await ctx.save()
            ctx.messages.append("unsaved")
            raise failure

    with pytest.raises(failure):
        await turn()
    async with a.open("chat", lock=True, lock_wait=0) as ctx:
        assert ctx.messages == kept
    assert a.metric("discarded_turns_total") == (on_error == "discard")


@pytest.mark.parametrize("steps", range(1, 60))
@in_world
async def test_a_turn_cancelled_at_any_point_is_whole_or_absent_and_frees_the_lock(world, steps):
    a = await world.node()
    reached_save = False

    async def turn():
        nonlocal reached_save
        async with a.open("chat", lock=True) as ctx:
            ctx.messages += ["question", "answer"]
            reached_save = True
            await ctx.save()

    task = asyncio.create_task(turn())
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    async with a.open("chat", lock=True) as ctx:
        assert ctx.messages == ["question", "answer"] * reached_save


@in_world
async def test_create(world):
    a = await world.node()
    with pytest.raises(NotFoundError):
        await a.append("chat", 1, create=False)
    async with a.open("chat", create="only"):
        pass
    assert (await a.append("chat", 1, create=False)).version == 2
    with pytest.raises(ConflictError, match="already exists"):
        await a.append("chat", 2, create="only")


@in_world
async def test_expect_takes_a_tip_or_a_version_and_holds_until_the_commit(world):
    a, b = await world.node(), await world.node()
    first = await a.append("chat", 1, expect=0)
    await b.append("chat", 2, expect=first.tip)
    for stale in (first.tip, 1):
        with pytest.raises(ConflictError):
            await a.append("chat", "refused", expect=stale)

    async def overtaken(ctx):
        ctx.messages.append("refused")
        await b.append("chat", 3)

    with pytest.raises(ConflictError):
        await a.update("chat", overtaken, expect=2)
    await a.delete("chat")
    await a.append("chat", 1)
    with pytest.raises(ConflictError):
        await a.append("chat", "refused", expect=first.tip)
    with pytest.raises(NotFoundError):
        await a.get("chat", at=first.tip)


@in_world
async def test_update_runs_again_until_nobody_has_come_between(world):
    a, b = await world.node(), await world.node()
    runs = []

    async def count(ctx):
        runs.append(len(ctx.messages))
        ctx.state["seen"] = len(ctx.messages)
        if len(runs) < 3:
            await b.append("chat", "other")
        return len(runs)

    assert await a.update("chat", count) == 3
    assert (runs, (await b.get("chat")).state) == ([0, 1, 2], {"seen": 2})

    async def always_overtaken(ctx):
        ctx.messages.append("costly")
        await b.append("chat", "other")

    with pytest.raises(ConflictError) as caught:
        await a.update("chat", always_overtaken, lock=True)
    assert (type(caught.value), caught.value.messages) == (ConflictError, ["costly"])
    with pytest.raises(InvalidError, match=r"store\.open"):
        await a.update("chat", lambda ctx: ctx.save(), lock=True, lock_wait=0)


@in_world
async def test_a_repeated_turn_says_so_and_stores_nothing(world):
    a, b = await world.node(), await world.node()
    model_calls = 0

    async def turn(store, *, dies=False):
        nonlocal model_calls
        async with store.open("chat", key="request-1", create="only" if dies else True) as ctx:
            if not ctx.repeated:
                ctx.messages.append({"question": world.rng.random()})
                await ctx.save()
                if dies:
                    raise RuntimeError
                model_calls += 1
                ctx.messages.append("answer")
                await ctx.save()
            return copy.deepcopy(ctx.messages)

    with pytest.raises(RuntimeError):
        await turn(a, dies=True)
    first = await turn(b)
    assert await turn(a) == first == (await b.get("chat")).messages
    assert (model_calls, len(first)) == (1, 2)


@in_world
async def test_a_repeated_update_returns_the_first_result(world):
    a, b = await world.node(), await world.node()

    def count(ctx):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return {"n": ctx.state["n"]}

    assert await asyncio.gather(*(store.update("chat", count, key="k") for store in (a, b, a))) == [{"n": 1}] * 3
    await a.update("chat", count)
    assert await b.update("chat", count, key="k", expect=0) == {"n": 1}
    assert (await a.get("chat")).state == {"n": 2}


@in_world
async def test_the_last_thousand_keys_are_remembered_through_snapshots(world):
    a = await world.node()
    for number in range(1001):
        await a.update("chat", lambda ctx: ctx.state.update(noise=world.rng.randbytes(200)), key=f"k{number}")
        await a.append("chat", None)
    await a.evict("chat")
    assert world.head("chat").snapshot
    b = await world.node()
    for key, repeated in (("k0", False), ("k1", True), ("k1000", True)):
        async with b.open("chat", key=key) as ctx:
            assert ctx.repeated == repeated


@in_world
async def test_current_is_the_innermost_open_turn(world):
    a = await world.node()
    async with a.open("outer") as outer:
        async with a.open("inner") as inner:
            assert gridctx.current() is inner
        assert await a.update("updated", lambda ctx: gridctx.current() is ctx)
        assert gridctx.current() is outer
    with pytest.raises(InvalidError, match="no turn is open"):
        gridctx.current()
    with pytest.raises(InvalidError, match="has ended"):
        await outer.save()


@in_world
async def test_a_bad_value_is_refused_by_path_and_the_turn_can_mend_it(world):
    a = await world.node(max_context_bytes=10_000)
    async with a.open("chat") as ctx:
        ctx.messages += ["kept", {"tool": object()}]
        with pytest.raises(InvalidError, match=r"messages\[1\]\['tool'\]"):
            await ctx.save()
        ctx.messages[1] = "x" * 10_000
        with pytest.raises(TooLargeError, match="max_context_bytes"):
            await ctx.save()
        ctx.messages.pop()
        with pytest.raises(InvalidError, match="slots must be a dict"):
            ctx.slots = []
        for name in ("slot", "version"):
            with pytest.raises(AttributeError):
                setattr(ctx, name, 1)
    assert (await a.get("chat")).messages == ["kept"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda store: store.get("a\x00b"), "printable"),
        (lambda store: store.get(""), "not empty"),
        (lambda store: store.get("x" * 257), "the limit is 256"),
        (lambda store: store.append(None, 1), "must be text"),
        (lambda store: store.get("a", at="latest"), "at must be a version"),
        (lambda store: store.get("a", at=-1), "at must be a version"),
        (lambda store: store.tail("a", -1), "0 or more"),
        (lambda store: store.append("a", 1, ttl=0), "ttl must be a number of seconds"),
        (lambda store: store.append("a", 1, ttl=float("nan")), "ttl must be a number of seconds"),
        (lambda store: store.append("a", 1, durability="disk"), "'grid', 'archive'"),
        (lambda store: store.append("a", 1, create="yes"), 'True or False or "only"'),
        (lambda store: store.append("a", 1, locked=True), "no option 'locked'"),
        (lambda store: store.prewarm("abc"), "takes several"),
        (lambda store: store.erase(owner=7), "must be text"),
        (lambda store: anext(store.list(after="3")), "cursor"),
        (lambda store: store.as_owner("ada").as_owner("bob"), "another"),
    ],
)
@in_world
async def test_bad_arguments_name_the_cause(world, call, complaint):
    with pytest.raises(InvalidError, match=complaint):
        await call(await world.node())


def nested(value, width, levels):
    for _ in range(levels):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested([], 2, 100),
        lambda: nested([], 100_000, 2),
        lambda: nested(0.5, 2, 25),
        lambda: nested(1 << 80_000, 400_000, 1),
        lambda: nested([0] * 100_000, 100_000, 1),
        lambda: nested({"text": "x" * 100_000}, 100_000, 1),
    ],
)
@in_world
async def test_a_few_objects_that_stand_for_too_much_are_refused_without_being_expanded(world, make):
    a, value = await world.node(), make()
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match="max_context_bytes"):
            await a.append("chat", value)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@in_world
async def test_an_object_that_a_large_value_has_many_times_comes_back_as_separate_objects(world):
    a = await world.node()
    async with a.open("chat") as ctx:
        ctx.messages += [{"tags": ["a"]}] * 60_000
    async with a.open("chat") as ctx:
        ctx.messages[-1]["tags"].append("b")
    await a.flush()
    for read in await a.get("chat"), await world.cold("chat"):
        assert read.messages[-3:] == [{"tags": ["a"]}, {"tags": ["a"]}, {"tags": ["a", "b"]}]


@in_world
async def test_a_large_commit_is_compressed_once(world):
    a = await world.quiet_node()
    async with a.open("chat") as ctx:
        ctx.messages.append(world.rng.randbytes(2 << 20))
        with mock.patch("lz4.block.compress", wraps=lz4.block.compress) as compress:
            await ctx.save()
    assert sum(len(call.args[0]) > 1 << 20 for call in compress.call_args_list) == 1


@in_world
async def test_an_option_that_a_call_would_ignore_is_refused(world):
    a = await world.node()
    await a.append("chat", 1)
    for call in (
        a.fork("chat", "copy", create=False),
        a.fork("chat", "copy", expect=1),
        a.revert("chat", to=0, create="only"),
        a.update("chat", lambda ctx: ctx.messages.clear(), on_conflict="fail"),
    ):
        with pytest.raises(InvalidError, match="does not take the option"):
            await call
    assert (await a.get("copy"), (await a.get("chat")).messages) == (None, [1])
