"""Replies whose writer dies or stalls, or whose tiers fail."""

import asyncio
from contextlib import asynccontextmanager, suppress
from unittest import mock

import pytest

from gridctx import LockedError, NotFoundError, OutcomeUnknownError, UnavailableError
from gridctx.chain.keys import make_key
from gridctx.replies.last_commit import ReplyTurn, store_text
from gridctx.replies.logs import Logs
from gridctx.replies.reply_finder import ReplyFinder
from gridctx.turns.lock import Lock
from tests.replies.helpers import QUESTION, Model, answer, endings, followed, log_keys, messages, saying
from tests.replies.test_stopping import under_way
from tests.world import Gate, in_world

WORDS = [f"word{number} " for number in range(400)]


@in_world
async def test_followers_are_told_of_a_death_within_the_lease_and_the_text_is_stored_once(world):
    a, *others = [await world.node() for _ in range(4)]
    await under_way(a, *WORDS)
    follows = [asyncio.create_task(followed(node)) for node in others * 2]
    await a.crash()
    died = world.loop.time()
    assert await asyncio.gather(*follows) == [(WORDS, "interrupted")] * 6
    assert world.loop.time() - died <= 10
    assert (await world.cold("chat")).messages == [QUESTION, answer("".join(WORDS))]
    assert await endings(others[0]) == ["interrupted"]


@pytest.mark.parametrize("question", [QUESTION, None])
@in_world
async def test_the_janitor_stores_a_dead_writers_text_that_nobody_follows(world, question):
    a, b, model = await world.node(), await world.node(), Model(question)
    await a.reply("chat", model, ttl=3600)
    await model.say("So far")
    await a.crash()
    await asyncio.sleep(55)
    cold = await world.cold("chat")
    assert cold.messages[-1] == answer("So far")
    assert cold.expires_at
    assert await endings(b) == ["interrupted"]


@pytest.mark.parametrize("by", ["reply", "turn"])
@in_world
async def test_the_next_message_comes_after_a_dead_writers_text(world, by):
    a, b = await world.node(), await world.node(janitor=False)
    await under_way(a, "So far")
    await a.crash()
    if by == "reply":
        await b.reply("chat", saying(question="next"), if_busy="wait")
        await followed(b)
    else:
        await b.append("chat", "next", lock=True, lock_wait=20)
    assert await messages(b) == [QUESTION, answer("So far"), "next"]


@in_world
async def test_a_question_that_generate_has_not_saved_survives_with_its_answer(world):
    a, b = await world.node(), await world.node()
    await a.reply("chat", saying("So far", "never", pause=1))
    await asyncio.sleep(1.5)
    await a.crash()
    assert await b.stop("chat")
    assert await messages(b) == [QUESTION, answer("So far")]


@in_world
async def test_a_retry_joins_a_reply_whose_writer_has_died(world):
    a, b = await world.node(), await world.node()
    await under_way(a, "So far", key="k")
    await a.crash()
    for _ in range(2):
        reply = await b.reply("chat", saying("again"), key="k")
        assert await followed(b, reply=reply.id) == (["So far"], "interrupted")
        await b.seal_and_evict("chat")


@pytest.mark.parametrize("loses_log", [False, True])
@pytest.mark.parametrize("then", [["more"], ["more", StopIteration], [StopIteration]])
@in_world
async def test_a_writer_that_was_cut_off_adds_nothing_afterwards(world, then, loses_log):
    a, b = await world.node(), await world.node()
    model = await under_way(a, "So far")
    a.grid.state = a.archive.state = "silent"
    assert await followed(b) == (["So far"], "interrupted")
    for key in log_keys(world) if loses_log else ():
        del world.grid.heads[key]
    model.ctx.slots["late"] = True
    await model.say(*then)
    a.grid.state = a.archive.state = "up"
    await asyncio.sleep(15)
    for node in (a, b):
        assert await followed(node) == (["So far"], "interrupted")
    ctx = await b.get("chat")
    assert (ctx.messages, ctx.slots, ctx.version) == ([QUESTION, answer("So far")], {}, 2)
    assert a.metric("replies_under_way") == 0
    await b.append("chat", "next", lock=True, lock_wait=0)


@pytest.mark.parametrize("state", ["down", "silent"])
@in_world
async def test_without_its_grid_a_reply_finishes_and_each_follower_has_its_text_once(world, state):
    a, b = await world.node(), await world.node()
    model = await under_way(a, "one ")
    near, far = (asyncio.create_task(followed(node)) for node in (a, b))
    await asyncio.sleep(0.1)
    a.grid.state = b.grid.state = state
    for word in ("two ", "three"):
        await model.say(word)
        await asyncio.sleep(20)
    await model.finish()
    assert await near == (["one ", "two ", "three"], "finished")
    assert await far == (["one ", "two three"], "finished")
    assert (await world.cold("chat")).messages == [QUESTION, answer("one two three")]


@in_world
async def test_without_its_grid_a_reply_begins_and_stops(world):
    a, b = await world.node(), await world.node()
    a.grid.state = b.grid.state = "down"
    await under_way(a, "So far")
    await asyncio.sleep(5)
    assert await b.stop("chat")
    assert await followed(b) == (["So far"], "stopped")


@in_world
async def test_a_grid_that_is_emptied_gets_the_log_and_the_lock_back(world):
    a, b = await world.node(), await world.node()
    model = await under_way(a, *WORDS[:200])
    early = asyncio.create_task(followed(b))
    await asyncio.sleep(0.1)
    world.grid.heads.clear()
    await asyncio.sleep(0.7)
    late = asyncio.create_task(followed(b))
    await asyncio.sleep(30)
    await model.say(*WORDS[200:], StopIteration)
    assert await early == await late == (WORDS, "finished")


@in_world
async def test_the_last_commit_outlasts_an_outage_of_the_archive(world):
    a, b = await world.node(), await world.node()
    model = await under_way(a, "So far")
    model.ctx.slots["n"] = 1
    a.archive.state = b.archive.state = "down"
    await model.finish()
    await asyncio.sleep(40)
    a.archive.state = b.archive.state = "up"
    await asyncio.sleep(5)
    cold = await world.cold("chat")
    assert (cold.messages, cold.slots) == ([QUESTION, answer("So far")], {"n": 1})
    assert await followed(b) == (["So far"], "finished")


@in_world
async def test_a_reply_whose_saves_have_taken_longer_than_one_deadline_ends(world):
    a = await world.node(timeout=2)
    model = await under_way(a, "So far")
    for step in range(3):
        gate = a.archive.hold_request("append_to_heads")
        world.loop.call_later(1, gate.open)
        model.ctx.slots["step"] = step
        await model.ctx.save()
    await model.finish()
    await asyncio.sleep(5)
    assert await endings(a) == ["finished"]
    assert a.metric("replies_under_way") == 0


@in_world
async def test_followers_get_the_rest_if_a_writer_whose_log_was_closed_makes_the_last_commit(world):
    a, b = await world.node(), await world.node()
    model = await under_way(a, "one ")
    replica = await b._connection.replica()
    logs = Logs(replica.tiers, make_key("", "chat"))
    (log,) = await logs.directory()
    await logs.close(log.name)  # as by a replica that takes the writer for dead, and then dies itself
    with mock.patch.object(Logs, "write", side_effect=UnavailableError("the grid is down")):
        await model.say("two", StopIteration)
    assert await followed(b) == (["one ", "two"], "finished")


@in_world
async def test_a_reply_has_begun_even_if_it_cannot_yet_be_stored(world):
    a = await world.node()

    async def generate(ctx):
        a.archive.state = "down"
        return
        yield

    async with asyncio.timeout(5):
        await a.reply("chat", generate)
    a.archive.state = "up"
    assert await followed(a) == ([], "finished")


@in_world
async def test_no_reply_begins_on_a_store_that_is_closing(world):
    a, b, model = await world.node(), await world.node(), Model()
    await a.append("other", "first")
    saving = a.archive.hold_request("append_to_heads")
    save = asyncio.create_task(a.append("other", "second"))
    await saving.reached.wait()
    reading = a.grid.hold_request("get")
    reply = asyncio.create_task(a.reply("chat", model))
    await reading.reached.wait()
    closing = asyncio.create_task(a.close())
    await asyncio.sleep(0.01)
    reading.open()
    with pytest.raises(UnavailableError, match="closing"):
        await reply
    saving.open()
    await asyncio.gather(save, closing)
    assert model.runs == 0
    await b.append("chat", "next", lock=True, lock_wait=0)


@in_world
async def test_a_reply_that_is_taken_for_dead_while_it_takes_the_lock_does_not_begin(world):
    a, b, model, stall = await world.node(), await world.node(skew=20), Model(), Gate()
    try_take = Lock.try_take

    async def take_and_stall(lock, stored):
        await try_take(lock, stored)
        await stall.hold()
        raise OutcomeUnknownError("the answer was lost")

    with mock.patch.object(Lock, "try_take", take_and_stall):
        reply = asyncio.create_task(a.reply("chat", model))
        await stall.reached.wait()
    assert await followed(b) == ([], "interrupted")
    await b.seal_and_evict("chat")
    stall.open()
    with pytest.raises(UnavailableError, match="before it could begin"):
        await reply
    assert model.runs == 0


@in_world
async def test_nobody_sees_a_chunk_that_comes_while_a_reply_is_ended_in_its_writers_place(world):
    a, hasty, closed = await world.node(), await world.node(skew=20), Gate()
    model = await under_way(a, "So far")
    follow, close = asyncio.create_task(followed(a)), Logs.close

    async def close_and_stall(logs, name):
        pages = await close(logs, name)
        await closed.hold()
        return pages

    with mock.patch.object(Logs, "close", close_and_stall):
        ending = asyncio.create_task(followed(hasty))
        await closed.reached.wait()
    await model.say(", and more")
    closed.open()
    assert await follow == (["So far"], "interrupted")
    await ending
    assert await messages(a) == [QUESTION, answer("So far")]


@in_world
async def test_the_stored_text_is_not_sought_in_a_head_that_may_be_stale(world):
    a, b = await world.node(), await world.node()
    model = await under_way(a, "So far")
    stale = world.in_grid("chat")
    await model.finish()
    finder = await ReplyFinder.find(await b._connection.replica(), make_key("", "chat"), None, None)
    b.archive.state = "down"
    await asyncio.sleep(5)
    world.set_grid("chat", stale)
    with pytest.raises(UnavailableError):
        await finder.stored_text()
    b.archive.state = "up"


@in_world
async def test_a_second_message_does_not_take_a_reply_that_has_just_begun_for_dead(world):
    a, b, stall, directory = await world.node(), await world.node(), Gate(), Logs.directory

    async def stall_and_list(logs):
        await stall.hold()
        return await directory(logs)

    with mock.patch.object(Logs, "directory", stall_and_list):
        second = asyncio.create_task(b.reply("chat", saying("two"), lock_wait=0))
        await stall.reached.wait()
    model = await under_way(a, "one")
    stall.open()
    with pytest.raises(LockedError):
        await second
    await model.finish()
    assert await followed(b) == (["one"], "finished")


@in_world
async def test_a_reply_ends_once_though_the_grid_has_lost_the_commits_before_it(world):
    a, b, key = await world.quiet_node(), await world.node(), make_key("", "chat")
    await a.append("chat", "durable")
    for _ in range(5):
        await a.append("chat", "lost", durability="grid")
    await under_way(a, "So far", durability="grid")
    await a.crash()
    world.set_grid("chat", None)
    replica = await b._connection.replica()
    (log,) = await Logs(replica.tiers, key).directory()
    for _ in range(2):
        await store_text(replica, key, log, "interrupted", "So far")
        await b.seal_and_evict("chat")
    assert await messages(b) == ["durable", answer("So far")]


async def held_after_locking(store, model, key):
    """Begin a reply, and hold it between taking the lock and creating the context. Return the gate and the call."""
    gate, settle_in = Gate(), ReplyTurn.settle_in

    async def held(turn):
        await gate.hold()
        await settle_in(turn)

    with mock.patch.object(ReplyTurn, "settle_in", held):
        call = asyncio.create_task(store.reply("chat", model, key=key))
        await gate.reached.wait()
    return gate, call


@asynccontextmanager
async def about_to_create(store, model):
    gate, call = await held_after_locking(store.as_owner("ada"), model, "click")
    yield gate
    await asyncio.gather(call, return_exceptions=True)


@in_world
async def test_two_requests_with_one_key_that_both_get_the_lock_run_once(world):
    a, model = await world.node(), Model()
    stall, first = await held_after_locking(a, model, "k")
    world.set_grid("chat", None)
    await a.reply("chat", model, key="k")
    stall.open()
    assert (await first).repeated
    await model.say("once", StopIteration)
    assert (await followed(a), model.runs) == ((["once"], "finished"), 1)


async def asked(store, model, key):
    reply = await store.reply("chat", model, key=key)
    return await followed(store, reply=reply.id)


@in_world
async def test_an_owners_double_click_on_a_new_chat_can_follow_the_reply(world):
    a, b = await world.node(), await world.node()
    async with about_to_create(a, saying("Once")) as gate:
        second = asyncio.create_task(asked(b.as_owner("ada"), saying("Twice"), "click"))
        stranger = asyncio.create_task(b.as_owner("eve").reply("chat", saying("Mine"), key="click"))
        await asyncio.sleep(1)
        gate.open()
    assert await second == (["Once"], "finished")
    with pytest.raises(NotFoundError):
        await stranger
    assert await messages(b.as_owner("ada")) == [QUESTION, answer("Once")]


@pytest.mark.parametrize(("key", "wait"), [("click", 2), ("click", 11), ("other", 8), ("other", 11)])
@in_world
async def test_a_chat_stays_its_owners_if_its_first_reply_dies_before_creating_it(world, key, wait):
    """By b's clock the lock runs out before the grid drops the head, which a store without a grid never does."""
    a, b = await world.node(), await world.node(skew=2)
    async with about_to_create(a, saying("Once")) as gate:
        await a.crash()
        await asyncio.sleep(wait)
        assert await asked(b.as_owner("ada"), saying("Again"), key) == (["Again"], "finished")
        gate.open()
    assert await messages(b.as_owner("ada")) == [QUESTION, answer("Again")]


async def follow_without_owner(store):
    with pytest.raises(NotFoundError):
        await followed(store)


async def stop_without_owner(store):
    assert not await store.stop("chat")


async def lock_without_owner(store):
    async with store.open("chat", lock=True):
        pass


@pytest.mark.parametrize("meddle", [follow_without_owner, stop_without_owner, lock_without_owner])
@in_world
async def test_a_caller_without_an_owner_does_not_create_the_chat_of_a_reply_that_died(world, meddle):
    a, b = await world.node(), await world.node(skew=2)
    async with about_to_create(a, saying("Once")) as gate:
        await a.crash()
        await asyncio.sleep(8)
        await meddle(b)
        assert await asked(b.as_owner("ada"), saying("Again"), "click") == (["Again"], "finished")
        gate.open()
    assert await messages(b.as_owner("ada")) == [QUESTION, answer("Again")]


@in_world
async def test_an_owners_second_message_can_stop_a_reply_that_has_yet_to_create_the_chat(world):
    a, b = await world.node(), (await world.node()).as_owner("ada")
    async with about_to_create(a, Model()) as gate:
        second = asyncio.create_task(b.reply("chat", saying("Second"), if_busy="stop"))
        await asyncio.sleep(1)
        gate.open()
    assert await followed(b, reply=(await second).id) == (["Second"], "finished")


@in_world
async def test_a_reply_ends_though_a_driver_swallows_a_cancellation(world):
    a, write = await world.node(), Logs.write
    model = await under_way(a, "So ")

    async def swallowing(*arguments):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1)
        return await write(*arguments)

    with mock.patch.object(Logs, "write", swallowing):
        await model.say("far")
        await model.finish()
    async with asyncio.timeout(5):
        assert await followed(a) == (["So ", "far"], "finished")
