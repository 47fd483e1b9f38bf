"""What happens to a chat's first reply if something comes between, at each moment of its start."""

import asyncio
from unittest import mock

import pytest

import gridctx
from gridctx import ConflictError, NotFoundError, UnavailableError
from tests.replies.helpers import QUESTION, Model, answer, followed, messages, saying
from tests.world import Gate, in_world

STEPS = range(1, 60)
owned_or_not = pytest.mark.parametrize("owner", ["ada", None])


def view(store, owner):
    return store.as_owner(owner) if owner else store


async def starting(store, id, steps, model, **options):
    """Return a call of `reply` that has had so many rounds of the event loop."""
    call = asyncio.create_task(store.reply(id, model, key="click", **options))
    for _ in range(steps):
        await asyncio.sleep(0)
    return call


async def chunks_of(store, id):
    return [chunk.data async for chunk in store.follow(id)]


@owned_or_not
@in_world
async def test_a_retry_of_a_cancelled_start_stores_the_question_and_the_answer_once(world, owner):
    store, was_under_way = view(await world.node(), owner), []
    for steps in STEPS:
        id = f"chat-{steps}"
        first = await starting(store, id, steps, saying("Once"))
        second = asyncio.create_task(store.reply(id, saying("Once"), key="click"))
        await asyncio.sleep(0)
        was_under_way.append(first.cancel())
        await second
        assert await chunks_of(store, id) == ["Once"]
        assert (await store.get(id)).messages == [QUESTION, answer("Once")]
    assert (was_under_way[0], was_under_way[-1]) == (True, False)


@owned_or_not
@pytest.mark.parametrize("options", [{}, {"create": "only"}, {"expect": 0}])
@in_world
async def test_a_start_that_a_close_cuts_short_is_retried_on_another_replica(world, owner, options):
    other, refused = view(await world.node(), owner), 0
    for steps in STEPS:
        id, closing = f"chat-{steps}", await world.node()
        first = await starting(view(closing, owner), id, steps, saying("Once"), **options)
        await closing.close()
        try:
            await first
        except UnavailableError:
            refused += 1
            assert not (await other.reply(id, saying("Once"), key="click", **options)).repeated
            assert await chunks_of(other, id) == ["Once"]
            assert (await other.get(id)).messages == [QUESTION, answer("Once")]
    assert 0 < refused < len(STEPS)


@owned_or_not
@in_world
async def test_a_write_without_the_lock_goes_through_beside_it(world, owner):
    store = view(await world.node(), owner)
    for steps in STEPS:
        id = f"chat-{steps}"
        first = await starting(store, id, steps, saying("Once"))
        await store.append(id, "A report.")
        await first
        assert await chunks_of(store, id) == ["Once"]
        stored = (await store.get(id)).messages
        stored.remove("A report.")
        assert stored == [QUESTION, answer("Once")]


@in_world
async def test_following_it_does_not_bring_back_a_chat_that_was_deleted(world):
    async def slow_to_end(ctx):
        try:
            await asyncio.sleep(60)
            yield "Too late"
        finally:
            await asyncio.sleep(1)

    store = await world.node()
    reply = await store.reply("chat", slow_to_end)
    await store.delete("chat")
    with pytest.raises(NotFoundError):
        await followed(store, reply=reply.id)
    assert await store.get("chat") is None


@in_world
async def test_a_reply_that_is_cancelled_while_it_waits_never_begins(world):
    store, first, second = await world.node(), Model(), Model()
    await store.reply("chat", first)
    await store.reply("another chat", Model(), key="second")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(store.reply("chat", second, key="second", if_busy="wait"), 1)
    await first.say("First", StopIteration)
    await asyncio.sleep(5)
    assert (await followed(store), second.runs) == ((["First"], "finished"), 0)
    assert await messages(store) == [QUESTION, answer("First")]


@owned_or_not
@pytest.mark.parametrize("options", [{"create": "only"}, {"expect": 0}])
@in_world
async def test_it_is_refused_on_a_chat_that_another_key_has_created(world, owner, options):
    store = view(await world.node(), owner)
    await store.append("chat", "Hello", key="other")
    with pytest.raises(ConflictError):
        await store.reply("chat", saying("Once"), key="click", **options)


async def test_a_close_while_the_grid_is_being_opened_is_an_error_and_no_cancellation(tmp_path):
    async with gridctx.connect(archive=f"sqlite:///{tmp_path}/store.db") as store:
        await store.get("chat")
        grid, opening = (await store._connection.replica()).tiers.grid, Gate()
        grid._opening = None  # as if this reply were the first to need it
        with mock.patch.object(grid.server, "open", opening.hold):
            call = asyncio.create_task(store.reply("chat", saying("Once")))
            await opening.reached.wait()
    with pytest.raises(UnavailableError):
        await call
