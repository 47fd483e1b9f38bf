"""Notices of removals, for copies that are kept outside the store."""

import asyncio

import pytest

from gridctx import InvalidError, NotFoundError, Removal, UnavailableError, subscription
from gridctx.lifecycle import notices
from tests.world import in_world


async def delivered(subscriber):
    got = []

    async def handle(removals):
        got.append(removals and [removal.id for removal in removals])

    await subscriber.deliver(handle)
    return got


async def test_each_subscriber_gets_each_removal_from_any_replica(a, b):
    first, second = a.subscribe("first"), a.subscribe("second")
    assert (await first.exists(), await delivered(first), await first.exists()) == (False, [None], True)
    assert await delivered(second) == [None]
    for id in ("deleted", "redacted", "erased"):
        await b.as_owner(id).append(id, "a secret")
    await b.namespace("inner").append("elsewhere", "a secret")

    await b.delete("deleted")
    await b.delete("never there")
    await b.namespace("inner").delete("elsewhere")
    await b.redact("redacted", "secret")
    await b.erase(owner="erased")
    assert await delivered(first) == [["deleted", "redacted", "erased"]]
    assert await delivered(first) == await delivered(b.subscribe("first")) == []
    assert await delivered(second) == [["deleted", "redacted", "erased"]]
    with pytest.raises(InvalidError):
        a.as_owner("ada").subscribe("first")


@in_world
async def test_a_notice_stays_until_it_has_been_handled_and_later_ones_are_not_lost(world):
    node = await world.node()
    await delivered(subscriber := node.subscribe("copy"))
    for id in "ab":
        await node.append(id, "text")
    await node.delete("a")

    async def fail(removals):
        raise OSError

    async def meanwhile(removals):
        assert removals == [Removal(namespace=(), id="a")]
        await node.delete("b")

    with pytest.raises(OSError):  # noqa: PT011
        await subscriber.deliver(fail)
    await subscriber.deliver(meanwhile)
    assert await delivered(subscriber) == [["b"]]
    assert await node.namespace(notices.NAMESPACE).get("inbox:copy") is None


@in_world
async def test_whoever_finishes_a_dead_replicas_delete_or_an_expiry_gives_notice(world):
    dying, other = await world.node(janitor=False), await world.node()
    await delivered(subscriber := other.subscribe("copy"))
    await dying.append("deleted", "text")
    await other.append("expired", "text", ttl=30)
    gate = dying.archive.hold_reply("append_to_heads")  # of the mark
    deleting = asyncio.create_task(dying.delete("deleted"))
    await gate.reached.wait()
    deleting.cancel()
    await dying.crash()
    with pytest.raises(NotFoundError):
        await other.tail("deleted", 1)
    await asyncio.sleep(400)
    assert sorted(*await delivered(subscriber)) == ["deleted", "expired"]


@in_world
async def test_a_subscriber_that_was_silent_for_too_long_is_told_of_the_gap_until_it_has_dealt_with_it(world):
    node = await world.quiet_node()
    await delivered(subscriber := node.subscribe("copy"))
    await node.append("chat", "text")
    node.skew += notices.LEASE + 1
    await node.get("chat")
    await asyncio.sleep(31)  # until the jump of its clock is believed
    await node.delete("chat")

    async def fail(removals):
        raise UnavailableError("down")

    with pytest.raises(UnavailableError):
        await subscriber.deliver(fail)
    assert await delivered(node.subscribe("copy")) == [None]
    assert await delivered(subscriber) == []


@in_world
async def test_a_full_inbox_stands_for_a_gap(world, monkeypatch):
    for module in (notices, subscription):
        monkeypatch.setattr(module, "MOST_NOTICES", 2)
    node = await world.node()
    await delivered(subscriber := node.subscribe("copy"))
    for id in "abcd":
        await node.append(id, "text")
    for id in "abc":
        await node.delete(id)
    assert len((await node.namespace(notices.NAMESPACE).get("inbox:copy")).messages) == 2
    assert set(await delivered(subscriber)) == {None}
    await node.delete("d")
    assert await delivered(subscriber) == [["d"]]


@in_world
async def test_listeners_hear_of_this_stores_removals_until_they_stop(world):
    node, heard = await world.node(), []

    async def listen(path):
        heard.append(path)

    with pytest.raises(InvalidError, match="everyone's contexts"):
        node.as_owner("ada").on_removal(listen)
    stop = node.on_removal(listen)
    inner = node.namespace("acme").namespace("eu")
    await inner.as_owner("ada").append("chat", "a secret")
    await inner.redact("chat", "secret")
    await node.erase(owner="ada", namespaces="all")
    stop()
    await node.delete("chat")
    assert heard == [inner.path] * 2 == [("acme", "eu")] * 2
