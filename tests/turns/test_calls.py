"""Turns that hand a context on to each other, and repeats that wait for their first attempt."""

import asyncio

import pytest

import gridctx
from gridctx import ConflictError, InvalidError, LockedError, NotFoundError, TooLargeError, UnavailableError
from tests.faults.steps import roll_back
from tests.world import in_world

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


async def serve(store, headers, message, **options):
    async with store.open(caller=headers, **{"lock": True, "lock_wait": 0} | options) as ctx:
        seen = list(ctx.messages)
        await asyncio.sleep(1)
        ctx.messages.append(message)
        ctx.slots[message] = True
    return seen


@in_world
async def test_parallel_callees_join_the_lock_and_merge(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat", lock=True) as ctx:
        ctx.messages.append("calls")
        calls = [serve(a, await ctx.headers(), "here"), serve(b, await ctx.headers(), "there")]
        assert await asyncio.gather(*calls) == [["calls"], ["calls"]]
        await asyncio.sleep(60)  # the callees have neither released the lock nor stopped its renewal
        with pytest.raises(LockedError):
            await b.append("chat", "stranger", lock=True)
        await ctx.refresh()
        assert (sorted(ctx.messages), ctx.slots) == (["calls", "here", "there"], {"here": True, "there": True})
    await b.append("chat", "next", lock=True, lock_wait=0)


@in_world
async def test_the_lock_passes_through_a_service_that_needs_none(world):
    a = await world.node()
    async with a.open("chat", lock=True) as gateway, a.open(caller=await gateway.headers()) as middle:
        await a.append("chat", "result", lock=True, lock_wait=0, caller=await middle.headers())
    first, result, last = await a.history("chat")
    assert [commit.segment for commit in (result, last)] == [f"{first.segment}.1.1", first.segment]


@in_world
async def test_a_callee_that_outlives_its_caller_is_fenced_off(world):
    a, b = await world.node(), await world.node()
    async with a.open("chat", lock=True) as ctx:
        headers = await ctx.headers()
        late = asyncio.create_task(serve(b, headers, "late"))
        await asyncio.sleep(0.1)
    await a.append("chat", "next turn", lock=True)
    with pytest.raises(ConflictError, match="lock"):
        await late
    async with b.open(caller=headers, lock=True):  # the token is stale, so this takes a lock of its own
        with pytest.raises(LockedError):
            await serve(a, headers, "stale")
    assert (await a.get("chat")).messages == ["next turn"]


@in_world
async def test_a_dead_callers_lock_is_not_joined_and_history_shows_where_it_stopped(world):
    gateway, orders, other = [await world.node(service=name) for name in ("gateway", "orders", "other")]
    turns = [gateway.open("chat", lock=True)]
    ctx = await turns[0].__aenter__()
    turns.append(orders.open(caller=await ctx.headers(), lock=True))
    inner = await turns[1].__aenter__()
    inner.messages.append("asking for the refund")
    headers = await inner.headers()
    await gateway.crash()
    await orders.crash()
    await asyncio.sleep(11)
    assert [(c.service, c.segment[8:], c.finished) for c in await other.history("chat")] == [
        ("gateway", "", False),
        ("orders", ".1", False),
    ]
    async with other.open(caller=headers, lock=True):
        with pytest.raises(LockedError):
            await serve(other, headers, "second")


@in_world
async def test_a_call_creates_the_context_for_its_owner(world):
    a = await world.node()
    async with a.as_owner("ada").open() as ctx:
        headers = await ctx.headers()
        await serve(a, headers, "result", create=False)
        with pytest.raises(NotFoundError):
            await serve(a.as_owner("eve"), headers, "stolen")
    assert (await a.as_owner("ada").get(ctx.id)).messages == ["result"]


@pytest.mark.parametrize("fate", ["deleted", "created anew", "expired"])
@in_world
async def test_a_queued_call_never_brings_a_context_back(world, fate):
    a = await world.quiet_node()
    async with a.open("chat", ttl=5) as ctx:
        headers = await ctx.headers()
    await (asyncio.sleep(6) if fate == "expired" else a.delete("chat"))
    if fate == "created anew":
        await a.append("chat", "new life")
    with pytest.raises(NotFoundError):
        await serve(a, headers, "old work")


@pytest.mark.parametrize("is_archived", [False, True])
@in_world
async def test_a_result_is_not_written_onto_a_chain_that_has_lost_its_call(world, is_archived):
    a, b = await world.quiet_node(durability="grid"), await world.quiet_node()
    await a.append("chat", "hello")
    before = world.in_grid("chat")
    async with a.open("chat") as ctx:
        ctx.messages.append("call")
        headers = await ctx.headers()
    if is_archived:
        await a.flush()
    roll_back(world, before)
    if not is_archived:
        with pytest.raises(ConflictError, match="lacks what the caller saved"):
            await serve(b, headers, "result")
        await a.flush()  # rescues the call, under another tip
    assert await serve(b, headers, "result") == ["hello", "call"]


@in_world
async def test_a_turn_on_another_context_is_only_labelled(world):
    a = await world.node()
    async with a.open("chat", lock=True, caller={"Traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}) as ctx:
        headers = {name.lower(): value for name, value in (await ctx.headers()).items()}
        await a.append("audit", "entry", caller=headers)
    (first, _), (entry,) = await a.history("chat"), await a.history("audit")
    assert (entry.segment, entry.trace_id, first.trace_id) == (f"{first.segment}.1", TRACE, TRACE)


@in_world
async def test_bad_headers_and_endless_chains_are_refused(world):
    a = await world.node()
    async with a.open("chat") as ctx:
        headers = await ctx.headers()
    segment = headers["X-Context-Segment"]
    bad = ["", segment[1:], segment.replace(".1", ""), segment + ";lock=xyz", segment + ";" + "x" * 1024, b"bytes"]
    for caller in [[], {b"X-Context-ID": "chat"}, {"X-Context-Segment": segment}] + [
        headers | {"X-Context-Segment": text} for text in bad
    ]:
        with pytest.raises(InvalidError):
            a.open(caller=caller)
    for trace in ("nonsense", f"00-{'0' * 32}-00f067aa0ba902b7-01", f"00-{TRACE}-00f067aa0ba902b7-01-more"):
        await a.append("chat", "x", caller={"traceparent": trace})
    assert {commit.trace_id for commit in await a.history("chat")} == {None}

    headers["X-Context-Segment"] += ";later=addition"
    for _ in range(63):
        async with a.open(caller=headers) as ctx:
            headers = await ctx.headers()
    async with a.open(caller=headers) as ctx:
        with pytest.raises(TooLargeError, match="64 calls deep"):
            await ctx.headers()


@in_world
async def test_one_save_can_have_options_of_its_own(world):
    a = await world.quiet_node(durability="grid")
    await a.append("chat", "first")
    async with a.open("chat", on_conflict="overwrite") as ctx:
        ctx.slots["step"] = "paying"
        await ctx.save(durability="archive")
        assert (await world.cold("chat")).slots == {"step": "paying"}
        await a.update("chat", lambda other: other.slots.update(step="theirs"))
        ctx.slots["step"] = "ours"
        with pytest.raises(ConflictError):
            await ctx.save(on_conflict="merge")
        with pytest.raises(InvalidError, match="durability"):
            await ctx.save(durability="disk")
    assert ((await a.get("chat")).slots, (await world.cold("chat")).version) == ({"step": "ours"}, 2)


@in_world
async def test_a_repeat_that_makes_other_calls_stores_them_and_its_question_once(world):
    a = await world.node()

    async def turn(name, fails):
        async with a.open("chat", key="click", lock=True) as ctx:
            ctx.messages.append("question")
            for call in (f"{name}1", f"{name}2"):
                ctx.messages.append(f"call {call}")
                await serve(a, await ctx.headers(), f"result {call}")
                await ctx.refresh()
            if fails:
                raise TimeoutError

    with pytest.raises(TimeoutError):
        await turn("a", fails=True)
    await turn("b", fails=False)
    calls = [f"{kind} {call}" for call in ("a1", "a2", "b1", "b2") for kind in ("call", "result")]
    assert (await a.get("chat")).messages == ["question", *calls]


@in_world
async def test_a_key_that_is_forwarded_names_another_turn_in_each_service(world):
    gateway, orders, refunds = [await world.node(service=name) for name in ("gateway", "orders", "refunds")]
    async with gateway.open("chat", key="click", lock=True) as ctx:
        for store, result in [(orders, "order"), (orders, "repeat"), (refunds, "refund"), (gateway, "itself")]:
            await serve(store, await ctx.headers(), result, key="click")
        ctx.messages.append("answer")
    assert ctx.messages == ["order", "refund", "itself", "answer"]


@in_world
async def test_a_callee_cannot_hide_that_its_callers_lock_was_broken(world):
    a, other_side = await world.quiet_node(), await world.quiet_node(grid=world.split())
    turn = a.open("chat", lock=True)
    headers = await (ctx := await turn.__aenter__()).headers()
    await other_side.append("chat", "overlaps", lock=True)
    await a.evict("chat")  # it stays, being locked, but now has the other side's commit
    with pytest.raises(LockedError):
        await serve(a, headers, "result")
    ctx.messages.append("unaware")
    with pytest.raises(ConflictError):
        await turn.__aexit__(None, None, None)


async def attempt(store, seconds, calls):
    async with store.open("chat", key="click", lock=True) as ctx:
        if not ctx.repeated:
            calls.append(store)
            await asyncio.sleep(seconds)
            ctx.result = {"reply": (len(calls), b"bytes")}
        return ctx.result


@in_world
async def test_a_repeat_waits_for_its_first_attempt_and_gets_its_result(world):
    a, b, hasty, calls = await world.node(), await world.node(), await world.node(repeat_wait=5), []
    first = asyncio.create_task(attempt(a, 40, calls))
    await asyncio.sleep(1)
    with pytest.raises(LockedError):
        await attempt(hasty, 0, calls)
    with pytest.raises(LockedError):
        await b.append("chat", "x", key="another", lock=True)
    assert world.loop.time() < 10
    appended = asyncio.create_task(b.append("chat", "dropped", key="click", lock=True))
    assert await attempt(b, 0, calls) == await first == {"reply": (1, b"bytes")}
    assert (await appended).message_count == 0
    await a.seal_and_evict("chat")
    assert (await attempt(await world.node(), 0, calls), calls) == (await first, [a])


@in_world
async def test_a_waiting_repeat_takes_over_from_a_dead_attempt_and_notices_an_outage(world):
    a, b, calls = await world.node(), await world.node(), []
    turn = a.open("chat", key="click", lock=True)
    await turn.__aenter__()
    waiting = asyncio.create_task(attempt(b, 0, calls))
    await asyncio.sleep(20)
    b.grid.state = b.archive.state = "down"
    with pytest.raises(UnavailableError):
        await waiting
    assert world.loop.time() < 32
    b.grid.state = b.archive.state = "up"
    await a.crash()
    assert await attempt(b, 0, calls) == {"reply": (1, b"bytes")}


def test_a_result_must_be_storable_and_a_sync_turn_can_be_handed_on():
    with gridctx.connect_sync(archive="memory://") as store, store.open(key="k", lock=True) as ctx:
        with pytest.raises(InvalidError, match="result"):
            ctx.result = object()
        with pytest.raises(TooLargeError, match="a result can take"):
            ctx.result = "x" * 3_000_000
        store.append(ctx.id, "result", caller=ctx.headers(), lock=True, lock_wait=0)
        ctx.refresh()
        assert ctx.messages == ["result"]
