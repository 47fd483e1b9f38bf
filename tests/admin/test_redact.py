"""`redact`: a text leaves every version and every tier, and the turns around it lose nothing."""

import asyncio
import json
import random
from dataclasses import dataclass

import msgpack
import pytest

import gridctx
from gridctx import ConflictError, InvalidError, NotFoundError, OutcomeUnknownError
from tests.world import in_world

SECRET = "sk-live-8f3kQz91"
MASK = "*" * len(SECRET)
NOISE = random.Random(0).randbytes(100_000)  # too large for a head


@gridctx.register
@dataclass(frozen=True)
class Login:
    password: str


def places(text):
    return {
        "text": f"a {text} and {text}.",
        text: {"nested": [(text,), {text}]},
        "object": {Login(text): Login(text)},
        "packed": msgpack.packb({"key": text}),
    }


@pytest.mark.parametrize("seal_bytes", [50, 12_000])
@in_world
async def test_it_leaves_every_version_and_all_else_stays(world, seal_bytes):
    a, b = await world.node(seal_bytes=seal_bytes), await world.node()
    await a.append("chat", "before")
    async with a.open("chat", key="k") as ctx:
        ctx.messages.append(SECRET)
        ctx.state = places(SECRET)
        ctx.result = f"reply with {SECRET}"
    await a.update("chat", lambda ctx: ctx.state[SECRET]["nested"].append(1))
    await a.update("chat", lambda ctx: ctx.state.clear())
    await a.flush()
    before = await b.history("chat")
    await b.get("chat")
    assert SECRET.encode() in world.everything_stored()

    assert await a.redact("chat", SECRET) == 3
    assert SECRET.encode() not in world.everything_stored()
    assert (await b.get("chat")).messages == ["before", MASK]
    assert (await b.get("chat", at=2)).state == places(MASK)
    after = await b.history("chat")
    assert [(one.version, one.time) for one in after] == [(one.version, one.time) for one in before]
    assert [old.tip == new.tip for old, new in zip(before, after, strict=True)] == [True, False, False, False]
    async with b.open("chat", key="k") as ctx:
        assert (ctx.repeated, ctx.result) == (True, f"reply with {MASK}")
    assert (await a.redact("chat", SECRET), (await a.inspect("chat")).redactions) == (0, 1)
    assert (await world.cold("chat")).tip == after[-1].tip


@in_world
async def test_a_text_that_was_streamed_or_edited_together_goes_with_its_start(world):
    a = await world.node()
    reply = f"{'Some words before it. ' * 3}{SECRET} is your key"
    for end in range(60, len(reply) + 3, 3):
        await a.update("chat", lambda ctx, end=end: ctx.state.update(reply=reply[:end]))
    for text in (reply.replace("Qz91", "0000"), reply):
        await a.update("chat", lambda ctx, text=text: ctx.slots.update(edited=text.encode()))
    await a.redact("chat", SECRET)
    ctx = await world.cold("chat")
    assert (ctx.state["reply"], ctx.slots["edited"].decode()) == (reply.replace(SECRET, MASK),) * 2
    for version in range(1, ctx.version + 1):
        assert "sk-l" not in (await a.get("chat", at=version)).state["reply"]
    assert b"Qz91" not in world.everything_stored()


@in_world
async def test_a_value_that_equals_the_start_of_the_text_is_left_alone(world):
    a = await world.node()
    async with a.open("chat") as ctx:
        ctx.messages.append({"role": "user", "content": "user"})
        ctx.slots["copy"] = "user@example"
        for more in ("@example", ".com"):
            await ctx.save()
            ctx.messages[0]["content"] += more
    await a.redact("chat", "user@example.com")
    for version, length in enumerate((4, 12, 16), 1):
        ctx = await a.get("chat", at=version)
        assert (ctx.messages, ctx.slots) == ([{"role": "user", "content": "*" * length}], {"copy": "user@example"})


@in_world
async def test_a_number_inside_json_stays_a_number(world):
    a = await world.node()
    await a.append("chat", '{"card": 4111111111111111}')
    await a.redact("chat", "4111111111111111")
    assert json.loads((await a.get("chat")).messages[0]) == {"card": 9999999999999999}


@in_world
async def test_a_text_is_found_where_json_has_escaped_it(world):
    a, secret = await world.node(), 'pä"ss\\word'
    await a.append("chat", secret, secret.encode(), json.dumps([secret]), json.dumps([secret], ensure_ascii=False))
    await a.redact("chat", secret)
    plain, binary, *escaped = (await a.get("chat")).messages
    assert {*plain, *binary.decode(), *"".join(json.loads(text)[0] for text in escaped)} == {"*"}


@in_world
async def test_keys_that_would_become_one_get_different_masks(world):
    a = await world.node()
    for n in (1, 2):
        await a.update("chat", lambda ctx, n=n: ctx.state.update({f"token-{n}": n}))
    await a.redact("chat", "token-1")
    await a.redact("chat", "token-2")
    assert (await world.cold("chat")).state == {"*******": 1, "#######": 2}


@in_world
async def test_large_commits_snapshots_and_a_trimmed_past_are_reached(world):
    a, b = await world.node(keep_history=2, seal_bytes=100), await world.node()
    await a.append("chat", SECRET)
    for n in range(4):
        await a.update("chat", lambda ctx, n=n: ctx.state.update(page=NOISE[n:][::-1] if n % 2 else NOISE[n:]))
    await a.trim()
    await b.get("chat")
    assert await a.redact("chat", SECRET) == 1
    assert (await b.get("chat")).messages == [MASK], "no commit has changed, but the copy in memory is dropped"
    await a.append("chat", NOISE + SECRET.encode())
    assert await a.redact("chat", SECRET) == 1
    assert SECRET.encode() not in world.everything_stored()


@in_world
async def test_the_block_of_a_large_commit_that_is_on_its_way_is_removed_and_stored_again(world):
    a, b = await world.node(), await world.node()
    await a.append("chat", "first")
    gate = b.archive.hold_reply("write_blocks")
    writing = asyncio.create_task(b.append("chat", NOISE + SECRET.encode()))
    await gate.reached.wait()
    assert await a.redact("chat", SECRET) == 0
    assert SECRET.encode() not in world.everything_stored()
    gate.open()
    await writing
    await b.flush()
    assert (await world.cold("chat")).messages == ["first", NOISE + SECRET.encode()]


@in_world
async def test_writers_wait_for_it_and_nothing_is_moved(world):
    a, b = await world.quiet_node(), await world.node()
    await a.append("chat", SECRET, "last")
    await a.flush()
    async with b.open("chat", lock=True) as ctx:
        ctx.messages.append("from an open turn")
        gate = a.archive.hold_request("write_heads")
        redacting = asyncio.create_task(a.redact("chat", SECRET))
        await gate.reached.wait()
        appending = asyncio.create_task(b.append("chat", "meanwhile"))
        await asyncio.sleep(1)
        assert not appending.done()
        assert (await b.get("chat")).version == 1, "reads go on"
        gate.open()
        await asyncio.gather(redacting, appending)
    await b.flush()
    assert (await world.cold("chat")).messages == [MASK, "last", "meanwhile", "from an open turn"]
    assert (await a.inspect("chat")).rescues == []


@in_world
async def test_a_turn_that_answers_the_redacted_message_gets_its_reply_back(world):
    a = await world.node()
    await a.append("chat", SECRET)

    async def answer():
        async with a.open("chat") as ctx:
            ctx.messages.append("reply")
            await a.redact("chat", SECRET)

    with pytest.raises(ConflictError) as conflict:
        await answer()
    assert conflict.value.messages == ["reply"]


@in_world
async def test_a_commit_whose_reply_was_lost_is_found_after_it(world):
    a, b = await world.node(), await world.node()
    await a.append("chat", "first")
    gate = b.grid.hold_reply("replace_expiring", lose=True)
    writing = asyncio.create_task(b.append("chat", SECRET))
    await gate.reached.wait()
    assert await a.redact("chat", SECRET) == 1
    gate.open()
    await writing
    await b.flush()
    assert (await world.cold("chat")).messages == ["first", MASK]


@in_world
async def test_neither_a_grid_that_rolls_back_nor_a_writer_that_kept_it_brings_it_back(world):
    a, b = await world.node(), await world.quiet_node()
    await b.append("chat", "first")
    await b.append("chat", SECRET, durability="grid")
    old = world.in_grid("chat")
    await a.redact("chat", SECRET)
    world.set_grid("chat", old)
    world.grid.membership = lambda: "restarted"
    assert (await a.get("chat")).messages == ["first", MASK]
    await asyncio.sleep(5)
    await b.flush()
    assert (await b.get("chat")).messages == ["first", MASK]
    assert SECRET.encode() not in world.everything_stored()


@in_world
async def test_one_that_breaks_off_holds_writers_for_one_timeout_and_can_be_repeated(world):
    a, b = await world.quiet_node(seal_bytes=10), await world.node()
    await a.append("chat", NOISE + SECRET.encode())
    await a.flush()
    gate = a.archive.hold_reply("write_heads")
    redacting = asyncio.create_task(a.redact("chat", SECRET))
    await gate.reached.wait()
    a.archive.state = "down"
    with pytest.raises(OutcomeUnknownError, match="repeat it"):
        await redacting
    await b.append("chat", "after")
    await b.redact("chat", SECRET)
    assert SECRET.encode() not in world.everything_stored()
    assert (await world.cold("chat")).messages == [NOISE + MASK.encode(), "after"]


@in_world
async def test_a_watcher_goes_on_without_repeats(world):
    a = await world.node()
    await a.append("chat", SECRET)
    commits = a.watch("chat", since=0)
    await anext(commits)
    await a.redact("chat", SECRET)
    await a.append("chat", "next")
    assert (await anext(commits)).messages == ["next"]


@in_world
async def test_what_is_refused(world):
    a = await world.node()
    await a.as_owner("ada").append("chat", SECRET)
    for text in ("role", b"bytes-bytes"):
        with pytest.raises(InvalidError, match="6 characters or more"):
            await a.redact("chat", text)
    for view, id in ((a, "absent"), (a.as_owner("eve"), "chat")):
        with pytest.raises(NotFoundError):
            await view.redact(id, SECRET)
    assert (await a.get("chat")).messages == [SECRET]
