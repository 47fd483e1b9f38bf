"""Which items travel together, and what a batch that fails or hangs does to the others."""

import asyncio

import pytest

from gridctx import OutcomeUnknownError, UnavailableError
from gridctx.runtime.batching import Batcher
from gridctx.runtime.tasks import Tasks
from tests.world import in_world


class Server:
    """An item is a context's letter and a number. A batch takes the longest delay of its letters, or fails."""

    def __init__(self, *, most=100, is_write=False):
        self.batches = []
        self.delays, self.errors, self.refused = {}, {}, set()
        self.tasks = Tasks(asyncio.get_running_loop())
        self.batcher = Batcher(self._answer, self.tasks, most, is_write=is_write)

    def ask(self, *items):
        return [self.batcher.one(item[0], item) for item in items]

    async def outcomes(self, *items):
        return await asyncio.gather(*self.ask(*items), return_exceptions=True)

    async def _answer(self, items):
        self.batches.append(items)
        await asyncio.sleep(max(self.delays.get(item[0], 0.01) for item in items))
        for item in items:
            if item[0] in self.errors:
                raise self.errors[item[0]]
        return [False if item in self.refused else item.upper() for item in items]


@in_world
async def test_a_lone_item_waits_for_no_other(world):
    assert await Server().outcomes("a1") == ["A1"]
    assert world.loop.time() == 0.01


@in_world
async def test_what_arrives_during_a_batch_makes_the_next(world):
    server = Server()
    answers = server.ask("a1", "b1")
    for item in ("c1", "a2", "d1"):
        await asyncio.sleep(0.002)
        answers += server.ask(item)
    assert await asyncio.gather(*answers) == ["A1", "B1", "C1", "A2", "D1"]
    assert server.batches == [["a1", "b1"], ["c1", "a2", "d1"]]


@in_world
async def test_many_items_are_answered_in_order_in_batches_up_to_the_limit(world):
    server = Server(most=2)
    assert await server.batcher.many("a", ["a1", "a2", "a3"]) == ["A1", "A2", "A3"]
    assert await server.batcher.many("a", []) == []
    assert server.batches == [["a1", "a2"], ["a3"]]


@in_world
async def test_a_cancelled_item_is_not_sent_and_disturbs_no_other(world):
    server = Server()
    waiting, under_way, other = server.ask("a1", "b1", "c1")
    waiting.cancel()
    await asyncio.sleep(0.005)
    under_way.cancel()
    assert await other == "C1"
    assert server.batches == [["b1", "c1"]]


@in_world
async def test_a_failure_reaches_only_the_context_that_causes_it(world):
    server = Server()
    server.errors["a"] = error = UnavailableError("its shard is down")
    assert await server.outcomes("a1", "b1", "a2", "c1") == [error, "B1", error, "C1"]
    assert server.batches[1:] == [["a1", "a2"], ["b1"], ["c1"]]


@in_world
async def test_a_hanging_context_holds_up_neither_its_own_batch_nor_the_next(world):
    server = Server()
    server.delays["a"] = 10
    stuck, beside = server.ask("a1", "b1")
    await asyncio.sleep(0.1)
    async with asyncio.timeout(0.2):
        assert await asyncio.gather(beside, *server.ask("c1")) == ["B1", "C1"]
    assert await stuck == "A1"
    await server.tasks.wait()


@in_world
async def test_a_context_that_has_failed_travels_apart_until_it_succeeds(world):
    server = Server()
    server.errors["a"] = UnavailableError("its shard is down")
    await server.outcomes("a1")
    server.errors.clear()
    await server.outcomes("a2", "b2", "c2")
    await server.outcomes("a3", "b3", "c3")
    assert server.batches[1:] == [["a2"], ["b2", "c2"], ["a3", "b3", "c3"]]


@in_world
async def test_a_server_that_is_slow_for_everyone_is_soon_sent_nothing_twice(world):
    server = Server()
    server.delays = {"a": 1, "b": 1}
    for _ in range(10):
        await server.outcomes("a1", "b1")
    await server.tasks.wait()
    server.batches.clear()
    await server.outcomes("a2", "b2")
    assert server.batches == [["a2", "b2"]]


@pytest.mark.parametrize("first_try", ["hangs", "has an unknown outcome"])
@in_world
async def test_a_write_that_may_have_landed_is_not_said_to_be_refused(world, first_try):
    server = Server(is_write=True)
    if first_try == "hangs":
        server.delays["a"] = 10
    else:
        server.errors["a"] = OutcomeUnknownError("no answer")
    server.refused.add("b1")  # as it would be the second time
    _, refused, stored = await server.outcomes("a1", "b1", "c1")
    assert (type(refused), stored) == (OutcomeUnknownError, "C1")
    await server.tasks.wait()


@in_world
async def test_a_write_that_may_have_landed_is_not_said_to_have_failed(world):
    server = Server(is_write=True)
    server.errors = {"a": OutcomeUnknownError("no answer"), "b": UnavailableError("its shard is down")}
    assert list(map(type, await server.outcomes("a1", "b1"))) == [OutcomeUnknownError] * 2


@in_world
async def test_a_write_whose_first_batch_was_never_applied_keeps_its_plain_answer(world):
    server = Server(is_write=True)
    server.errors["a"] = error = UnavailableError("its shard is down")
    server.refused.add("b1")
    assert await server.outcomes("a1", "b1") == [error, False]


@in_world
async def test_closing_leaves_nobody_waiting(world):
    server = Server(most=1)
    answers = server.ask("a1", "b1")
    await asyncio.sleep(0.005)
    await server.tasks.cancel()
    server.batcher.abandon()
    assert [type(answer.exception()) for answer in answers] == [OutcomeUnknownError] * 2
    assert server.batches == [["a1"]]
