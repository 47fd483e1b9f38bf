"""A removal says what it has left, and leaves nothing in SQLite's log."""

import asyncio
import secrets
import sqlite3
import subprocess
from contextlib import closing

import pytest

import gridctx
from gridctx import ConflictError, IncompleteError, InvalidError
from gridctx.admin import catalogue
from tests.world import World, in_world

SECRET = "sk-live-8f3kQz91"


@in_world
async def test_an_erase_by_owner_names_the_inner_namespaces_that_have_that_owner(world):
    store = await world.node()
    views = [store, store.namespace("shop"), store.namespace("shop").namespace("eu")]
    for view in views:
        await view.as_owner("ada").append("chat", "Hello")
    await store.namespace("notes").namespace("gridctx.documents").as_owner("ada").append("note", "Hello")
    await store.namespace("other").as_owner("bob").append("chat", "Hello")
    with pytest.raises(IncompleteError, match="'shop' / 'eu'") as raised:
        await store.erase(owner="ada")
    assert (raised.value.count, raised.value.left) == (1, [("notes",), ("shop",), ("shop", "eu")])
    assert [bool(await view.get("chat")) for view in views] == [False, True, True]
    assert await store.erase(owner="ada", namespaces=[""]) == 0
    assert await store.erase(owner="ada", namespaces=raised.value.left) == 3
    assert await store.erase(owner="ada") == 0


@in_world
async def test_an_erase_by_owner_counts_the_contexts_that_have_none(world, caplog):
    store = await world.node()
    await store.as_owner("ada").append("chat", "Hello")
    assert (await store.erase(owner="ada")).unattributed == 0
    assert not caplog.messages
    for view, id in (store, "a"), (store, "b"), (store, "gone"), (store.namespace("shop"), "c"):
        await view.append(id, "Hello")
    await store.delete("gone")
    await store.namespace("gridctx.audit").append("page", "entry")
    assert (await store.erase(owner="ada")).unattributed == 2
    assert "left 2 contexts that have no owner" in caplog.text
    assert (await store.erase(owner="ada", namespaces="all")).unattributed == 3


@pytest.mark.parametrize("owner", [None, "ada"])
@pytest.mark.parametrize("first", ["chat", "fork of a fork"])
@in_world
async def test_a_redaction_names_the_forks_that_have_the_text_even_after_a_backup(world, owner, first):
    source = await World().node()
    view = source.as_owner(owner) if owner else source
    await view.append("chat", "Hello")
    await view.fork("chat", "early fork")
    await view.append("chat", SECRET)
    await view.fork("chat", "deleted fork")
    await view.fork("deleted fork", "fork of a fork")
    await view.fork("chat", "edited fork")
    await view.update("edited fork", lambda ctx: ctx.messages.clear())
    await view.delete("deleted fork")
    await source.as_owner("eve").append("eve's", SECRET)
    await source.append("a stranger's", SECRET)
    store = await world.node()
    async for record in source.export(history=True):
        await store.restore(record)
    await source.close()

    with pytest.raises(IncompleteError, match="also in 2 ") as raised:
        await store.redact(first, SECRET)
    assert raised.value.count == 1
    assert {first, *(id for (id,) in raised.value.left)} == {"chat", "edited fork", "fork of a fork"}
    assert SECRET not in (await store.get(first)).messages
    assert await store.redact(first, SECRET, copies="leave") == 0
    assert await store.redact(first, SECRET, copies="redact") == 2
    assert await store.redact(first, SECRET) == 0
    holders = {record["id"] async for record in store.export(history=True) if SECRET in str(record)}
    assert holders == {"eve's", "a stranger's"}


async def fork_for(view, id, source):
    async with view.open(id) as ctx:
        ctx.mark_as_fork_of(source)
        ctx.messages.extend(source.messages)


@pytest.mark.parametrize(("owner", "other"), [("ada", "bob"), ("ada", None), (None, "bob")])
@pytest.mark.parametrize(("first", "second"), [("chat", "fork"), ("fork", "chat")])
@in_world
async def test_a_redaction_on_the_whole_store_finds_the_fork_of_another_owner(world, owner, other, first, second):
    store = await world.node()
    await (store.as_owner(owner) if owner else store).append("chat", SECRET)
    await fork_for(store.as_owner(other) if other else store, "fork", await store.get("chat"))
    await store.as_owner("eve").append("eve's", SECRET)
    with pytest.raises(IncompleteError) as raised:
        await store.redact(first, SECRET)
    assert raised.value.left == [(second,)]
    assert await store.redact(first, SECRET, copies="redact") == 1
    assert {record["id"] async for record in store.export(history=True) if SECRET in str(record)} == {"eve's"}


@in_world
async def test_a_fork_that_a_redaction_could_not_find_is_refused(world):
    store = await world.node()
    await store.append("chat", SECRET)
    await store.append("other", "Hello")
    chat, other = await store.get("chat"), await store.get("other")
    with pytest.raises(InvalidError, match="same namespace"):
        await fork_for(store.namespace("inner"), "fork", chat)
    with pytest.raises(InvalidError, match="only an empty context"):
        await fork_for(store, "other", chat)
    async with store.open("unsaved") as unsaved:
        for source in unsaved, None:
            with pytest.raises(InvalidError, match="a saved context"):
                await fork_for(store, "fork", source)
    async with store.open("fork") as ctx:
        ctx.mark_as_fork_of(chat)
        ctx.messages.extend(chat.messages)
        with pytest.raises(InvalidError, match="one source"):
            ctx.mark_as_fork_of(other)
    await fork_for(store, "fork", chat)  # as the repeat of a turn does
    await store.redact("chat", SECRET, copies="redact")
    assert [record["id"] async for record in store.export(history=True) if SECRET in str(record)] == []


@in_world
async def test_of_two_turns_that_fork_different_sources_into_one_context_the_second_conflicts(world):
    store = await world.node()
    await store.append("chat", SECRET)
    await store.append("other", "Hello")

    async def fork_the_other(ctx):
        ctx.mark_as_fork_of(await store.get("other"))
        ctx.messages.append("Hello")
        await fork_for(store, "fork", await store.get("chat"))

    with pytest.raises(ConflictError, match="a fork of another"):
        async with store.open("fork") as ctx:
            await fork_the_other(ctx)
    assert await store.redact("chat", SECRET, copies="redact") == 2


@pytest.mark.parametrize("first", ["chat", "fork"])
@in_world
async def test_a_context_that_becomes_a_fork_stays_related_to_its_own_forks(world, first):
    store = await world.node()
    await store.append("chat", SECRET)
    await store.fork("chat", "fork")
    await store.update("chat", lambda ctx: ctx.messages.clear())
    await asyncio.sleep(3600)
    await store.append("template", "Hello")
    await fork_for(store, "chat", await store.get("template"))
    assert await store.redact(first, SECRET, copies="redact") == 2


@in_world
async def test_a_context_with_only_a_title_or_an_owner_can_become_a_fork(world):
    store = await world.node()
    await store.append("chat", SECRET)
    source, bob = await store.get("chat"), store.as_owner("bob")

    async def generate(ctx):
        ctx.mark_as_fork_of(source)
        yield SECRET

    await bob.describe("titled", title="Retry", create=True)
    await fork_for(bob, "titled", source)
    await bob.reply("replied", generate)
    assert [event async for event in bob.follow("replied")]
    with pytest.raises(IncompleteError) as raised:
        await store.redact("chat", SECRET)
    assert raised.value.left == [("replied",), ("titled",)]


@in_world
async def test_the_repeat_of_a_fork_is_dropped_even_if_its_source_is_another_by_now(world):
    store = await world.node()
    for text in "first", "second":
        await store.append("chat", text)
        async with store.open("fork", key="request") as ctx:
            ctx.mark_as_fork_of(await store.get("chat"))
            ctx.messages.append(text)
        await store.delete("chat")
        await asyncio.sleep(1)
    assert (await store.get("fork")).messages == ["first"]


@in_world
async def test_an_owners_redaction_neither_names_nor_changes_the_fork_of_another_owner(world):
    store = await world.node()
    await store.as_owner("ada").append("chat", SECRET)
    await fork_for(store.as_owner("bob"), "fork", await store.get("chat"))
    assert await store.as_owner("ada").redact("chat", SECRET) == 1
    assert await store.as_owner("ada").redact("chat", SECRET, copies="redact") == 0
    assert (await store.get("fork")).messages == [SECRET]


@in_world
async def test_a_redaction_finds_a_fork_from_a_replica_whose_clock_is_behind(world):
    store, behind = await world.node(), await world.node(skew=-5)
    await store.append("chat", SECRET)
    await behind.fork("chat", "fork")
    with pytest.raises(IncompleteError) as raised:
        await store.redact("chat", SECRET)
    assert raised.value.left == [("fork",)]


@in_world
async def test_the_search_for_forks_is_not_prolonged_by_commits_to_older_contexts(world, monkeypatch):
    store = await world.node()
    dormant = [f"old {number}" for number in range(20)]
    for id in dormant:
        await store.append(id, "Hello")
    await asyncio.sleep(120)
    await store.append("chat", SECRET)
    list_rows = catalogue.rows

    async def rows_of_a_busy_store(*arguments):
        if dormant:
            await store.append(dormant.pop(), "I am back")
        async for row in list_rows(*arguments):
            yield row

    monkeypatch.setattr(catalogue, "rows", rows_of_a_busy_store)
    monkeypatch.setattr(catalogue, "_PAGE", 1)
    assert await store.redact("chat", SECRET) == 1
    assert len(dormant) == 18  # one pass through the rows, and one more through the newest


@in_world
async def test_a_redaction_names_what_else_its_owner_has_with_the_text_and_tells_the_listeners(world):
    async def listen(path):
        told.append(path)

    store, told = await world.node(), []
    store.on_removal(listen)
    for id in ("chat", "profile"):
        await store.as_owner("ada").append(id, SECRET)
    for name in ("gridctx.documents", "threads"):
        await store.namespace(name).as_owner("ada").append("copy", SECRET)
    with pytest.raises(IncompleteError) as raised:
        await store.as_owner("ada").redact("chat", SECRET)
    assert (raised.value.left, told) == ([("profile",), ("gridctx.documents", "copy"), ("threads", "copy")], [()])
    with pytest.raises(IncompleteError) as raised:
        await store.redact("chat", SECRET, copies="redact")
    assert (raised.value.count, raised.value.left) == (2, [("threads", "copy")])
    with pytest.raises(InvalidError, match="copies"):
        await store.redact("chat", SECRET, copies=True)


def is_on_disk(folder, text):
    """Another process reads the files, since closing one here would drop SQLite's locks on it."""
    return subprocess.run(["grep", "-rqaF", text, folder], check=False).returncode == 0


def forget(ctx):
    ctx.messages.clear()
    ctx.forget_history()


REMOVALS = {
    "delete": lambda store, secret: store.delete("chat"),
    "erase": lambda store, secret: store.erase(owner="ada"),
    "redact": lambda store, secret: store.redact("chat", secret),
    "forget": lambda store, secret: store.update("chat", forget),
}


@pytest.mark.parametrize("grid", [None, "grid.db"])
@pytest.mark.parametrize("removal", REMOVALS)
async def test_a_removal_leaves_nothing_in_sqlites_files(tmp_path, removal, grid):
    addresses, secret = (
        (grid and f"sqlite:///{tmp_path}/{grid}", f"sqlite:///{tmp_path}/archive.db"),
        secrets.token_urlsafe(),
    )
    async with gridctx.connect(*addresses) as store, gridctx.connect(*addresses) as other:
        await other.as_owner("ada").append("chat", secret := f"x{secret}")
        assert is_on_disk(tmp_path, secret)
        await REMOVALS[removal](store, secret)
        assert not is_on_disk(tmp_path, secret)


async def test_a_log_that_a_reader_holds_during_a_delete_is_emptied_by_the_next_write(tmp_path):
    async with gridctx.connect(f"sqlite:///{tmp_path}/store.db") as store:
        await store.append("chat", secret := f"x{secrets.token_urlsafe()}")
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM gridctx_heads").fetchall()
            assert await store.delete("chat")
            assert is_on_disk(tmp_path, secret)
        await store.append("other", "Hello")
        assert not is_on_disk(tmp_path, secret)
