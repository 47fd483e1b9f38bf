"""Threads are copied from LangGraph's own savers, and go on in gridctx."""

import asyncio
import json
import math
import os
import signal
import sqlite3
import sys
import tracemalloc
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import ormsgpack
import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from gridctx import ConflictError, InvalidError, NotFoundError
from gridctx.adapters.langgraph import GridctxSaver
from gridctx.adapters.langgraph.migrate import copy_threads
from gridctx.cli import main
from tests.adapters.graphs import Items, chat, say, texts, thread, with_delta
from tests.cli.support import gridctx as run_gridctx


class Order(BaseModel):
    number: int


@dataclass
class Parcel:
    weight: int


class Reversing:
    def encrypt(self, data):
        return "reversed", bytes(data)[::-1]

    def decrypt(self, name, data):
        return data[::-1]


class OwnSerialiser(JsonPlusSerializer):
    pass


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous=OFF")
        yield SqliteSaver(connection)


@pytest.fixture(params=["memory", "sqlite", "aiosqlite"])
async def source(request, sqlite):
    async with AsyncSqliteSaver.from_conn_string(":memory:") as aiosqlite:
        yield {"memory": InMemorySaver(), "sqlite": sqlite, "aiosqlite": aiosqlite}[request.param]


async def run(graph, given, config=None, **options):
    """The plain calls of an async saver work only from another thread."""
    return await asyncio.to_thread(graph.invoke, given, config or thread(), **options)


async def outcomes(*arguments, **options):
    return {copied.thread_id: copied.outcome for copied in await copy_threads(*arguments, **options)}


async def history(saver):
    found = await asyncio.to_thread(lambda: list(saver.list(thread())))
    found.sort(key=lambda each: each.checkpoint["id"])
    return [(f.config, f.parent_config, f.metadata, f.checkpoint["channel_values"], f.pending_writes) for f in found]


def put(saver, values, id="chat", parent=None, checkpoint_id=None, **metadata):
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": dict.fromkeys(values, 1)}
    checkpoint["id"] = checkpoint_id or checkpoint["id"]
    saver.put(thread(id, checkpoint_ns="", checkpoint_id=parent), checkpoint, metadata, checkpoint["channel_versions"])


def approvals(saver, state=Items, calls=None):
    """Six tasks finish beside a subgraph that asks twice."""

    def step(name):
        return lambda _: (calls is not None and calls.append(name)) or {"items": [name]}

    inner = StateGraph(Items).add_node("ask", lambda _: {"items": [interrupt("first?") + interrupt("second?")]})
    graph = StateGraph(state).add_node("sub", inner.add_edge(START, "ask").compile()).add_edge(START, "sub")
    for name in "abcdef":
        graph.add_node(name, step(name)).add_edge(START, name)
    return graph.compile(checkpointer=saver)


@pytest.mark.parametrize("state", [Items, with_delta(3), with_delta(1000)], ids=["plain", "snapshots", "delta"])
async def test_a_thread_that_waits_in_a_subgraph_goes_on_as_it_would_have(replicas, source, state):
    old, calls = approvals(source, state), []
    for given in ({"items": ["1"]}, Command(resume="a"), Command(resume="b"), {"items": ["2"]}, Command(resume="c")):
        await run(old, given)
    assert await outcomes(source, replicas[0]) == {"chat": "copied"}
    new = approvals(GridctxSaver(replicas[1]), state, calls)
    assert await history(new.checkpointer) == await history(source)
    assert [each.value for each in (await new.aget_state(thread())).interrupts] == ["second?"]
    assert await run(new, Command(resume="d")) == await run(old, Command(resume="d"))
    assert calls == []
    assert (await run(new, {"items": ["3"]}))["items"] == (await run(old, {"items": ["3"]}))["items"]


async def test_a_resumed_task_keeps_its_place_in_a_delta_channel(replicas, sqlite):
    def parallel(saver):
        graph = StateGraph(with_delta(100)).add_node("a", lambda _: {"items": [interrupt("?")]}).add_edge(START, "a")
        return graph.add_node("z", lambda _: {"items": ["z"]}).add_edge(START, "z").compile(checkpointer=saver)

    await run(parallel(sqlite), {"items": []})
    await copy_threads(sqlite, replicas[0])
    new = parallel(GridctxSaver(replicas[1]))
    assert await run(new, Command(resume="a")) == (await new.aget_state(thread())).values == {"items": ["a", "z"]}


@pytest.mark.parametrize("durability", ["sync", "exit"])
async def test_a_forked_thread_keeps_its_branches_and_its_latest(replicas, source, durability):
    old, new = chat(source), chat(GridctxSaver(replicas[1]))
    await run(old, say("one"), durability=durability)
    first = (await asyncio.to_thread(old.get_state, thread())).config
    await run(old, say("two"), durability=durability)
    await run(old, say("other"), first, durability=durability)
    await copy_threads(source, replicas[0].as_sync())
    assert await history(new.checkpointer) == await history(source)
    assert texts(await run(new, say("next")))[::2] == ["one", "other", "next"]


async def test_a_repeat_follows_the_source_until_the_thread_is_live(replicas, sqlite):
    store, old, new = replicas[0], chat(sqlite), chat(GridctxSaver(replicas[1]))
    await run(old, say("one"))
    assert await outcomes(sqlite, store) == {"chat": "copied"}
    assert await outcomes(sqlite, store) == {"chat": "unchanged"}
    assert (await store.get("chat")).version == 1
    assert texts((await new.aget_state(thread())).values) == ["one", "re: one"]
    await store.describe("chat", title="A title is no turn")
    await run(old, say("two"))
    assert await outcomes(sqlite, store) == {"chat": "updated"}
    assert await history(new.checkpointer) == await history(sqlite)
    await run(new, say("new"))
    await new.checkpointer.aprune(["chat"])
    assert await outcomes(sqlite, store) == {"chat": "live"}
    await run(old, say("late"))
    [copied] = await copy_threads(sqlite, store)
    assert isinstance(copied.error, ConflictError)
    assert texts((await new.aget_state(thread())).values)[::2] == ["one", "two", "new"]


async def test_a_thread_that_was_deleted_does_not_come_back_unless_it_is_revived(replicas, sqlite):
    await run(chat(sqlite), say("one"), thread(user="ada"))
    await copy_threads(sqlite, replicas[0], owner=lambda config: config["configurable"]["user"])
    await replicas[1].erase(owner="ada")
    assert await outcomes(sqlite, replicas[0]) == {"chat": "deleted"}
    assert await replicas[1].get("chat") is None
    assert await outcomes(sqlite, replicas[0], revive=True) == {"chat": "copied"}


async def test_a_copy_is_guarded_and_a_repeat_leaves_nothing_of_it(replicas, sqlite):
    await run(chat(sqlite), say("hunter2"))
    await copy_threads(sqlite, replicas[0])
    with pytest.raises(InvalidError, match="kept by langgraph/1"):
        await replicas[1].append("chat", "hello")
    sqlite.delete_thread("chat")
    await run(chat(sqlite), say("anew"))
    assert await outcomes(sqlite, replicas[0]) == {"chat": "updated"}
    assert "hunter2" not in repr(await replicas[1].history("chat"))


async def test_a_repeat_applies_another_ttl(replicas, sqlite):
    await run(chat(sqlite), say("one"))
    ttls = None, 600, "10m", None, 60.5, math.inf, math.inf
    found = [(await outcomes(sqlite, replicas[0], ttl=ttl))["chat"] for ttl in ttls]
    assert found == ["copied", "updated", "unchanged", "unchanged", "updated", "updated", "unchanged"]


async def test_an_answer_that_makes_no_checkpoint_is_a_change_on_either_side(replicas, sqlite):
    def asking(saver):
        return chat(saver, lambda _: {"items": [interrupt(number) for number in range(4)]}, Items)

    old, new = asking(sqlite), asking(GridctxSaver(replicas[1]))
    await run(old, {"items": []})
    await run(old, Command(resume="a"))
    await copy_threads(sqlite, replicas[0])
    await run(old, Command(resume="b"))
    assert await outcomes(sqlite, replicas[0]) == {"chat": "updated"}
    await run(new, Command(resume="c"))
    assert await outcomes(sqlite, replicas[0]) == {"chat": "live"}
    assert await run(new, Command(resume="d")) == {"items": [*"abcd"]}


async def test_a_turn_that_lands_during_the_copy_wins(replicas):
    new = chat(GridctxSaver(replicas[1]))

    class Overtaken(InMemorySaver):
        async def aget_tuple(self, config):
            if not await replicas[1].get("chat"):
                await new.ainvoke(say("new"), thread())
            return self.get_tuple(config)

    await run(chat(source := Overtaken()), say("old"))
    for _ in range(2):
        [copied] = await copy_threads(source, replicas[0])
        assert isinstance(copied.error, ConflictError)
    assert texts((await new.aget_state(thread())).values) == ["new", "re: new"]


async def test_a_bad_thread_is_reported_and_leaves_nothing(replicas, sqlite):
    for id in ("damaged", "good", "x" * 300):
        await run(chat(sqlite), say("one"), thread(id))
    sqlite.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE rowid = 2")
    put(sqlite, {"messages": ormsgpack.Ext(8, ormsgpack.packb(["t", 3]))}, "transcript")
    await run(chat(sqlite, lambda _: {"items": ["b"]}, with_delta(100)), {"items": ["a"]}, thread("cut"))
    sqlite.conn.execute("DELETE FROM checkpoints WHERE thread_id = 'cut' AND parent_checkpoint_id IS NULL")
    errors = {copied.thread_id: str(copied.error) for copied in await copy_threads(sqlite, replicas[0])}
    assert errors["good"] == "None"
    assert "cannot read" in errors["damaged"]
    assert "transcript" in errors["transcript"]
    assert "DeltaChannel" in errors["cut"]
    assert "256" in errors["x" * 300]
    assert [summary.id async for summary in replicas[1].list()] == ["good"]
    assert isinstance((await copy_threads(sqlite, replicas[0], ["absent"]))[0].error, NotFoundError)


async def test_a_parent_goes_first_although_its_clock_was_ahead(replicas, sqlite):
    put(sqlite, {"log": ["seed"]}, checkpoint_id="2")
    checkpoint = empty_checkpoint() | {"id": "1", "channel_versions": {"log": 2}}
    metadata = {"counters_since_delta_snapshot": {"log": [1, 1]}}
    sqlite.put(thread(checkpoint_ns="", checkpoint_id="2"), checkpoint, metadata, {})
    assert await outcomes(sqlite, replicas[0]) == {"chat": "copied"}
    assert (await GridctxSaver(replicas[1]).aget(thread()))["id"] == sqlite.get(thread())["id"]


@pytest.mark.parametrize("value", [Order(number=7), Parcel(3)], ids=["model", "dataclass"])
@pytest.mark.parametrize("why", ["missing", "not allowed"])
@pytest.mark.parametrize("kind", [JsonPlusSerializer, OwnSerialiser])
async def test_an_object_never_becomes_a_dict(replicas, monkeypatch, value, why, kind):
    source = InMemorySaver(serde=kind(allowed_msgpack_modules=True if why == "missing" else None))
    put(source, {"order": [value]})
    with monkeypatch.context() as patch:
        if why == "missing":
            patch.delattr(sys.modules[__name__], type(value).__name__)
        assert isinstance(source.get(thread())["channel_values"]["order"][0], dict)
        [copied] = await copy_threads(source, replicas[0], serde=JsonPlusSerializer())
    if kind is OwnSerialiser:
        assert f"cannot rebuild {__name__}.{type(value).__name__}" in str(copied.error)
    else:
        assert (await GridctxSaver(replicas[1]).aget(thread()))["channel_values"] == {"order": [value]}


@pytest.mark.parametrize(("name", "outcome"), [("shop.Order", "failed"), ("decimal.Decimal", "copied")])
async def test_nor_does_one_in_the_older_format(replicas, sqlite, name, outcome):
    put(sqlite, {})
    value = {"lc": 2, "type": "constructor", "id": name.split("."), "args": ["1"]}
    old = json.dumps(sqlite.get(thread()) | {"channel_values": {"order": value}}).encode()
    sqlite.conn.execute("UPDATE checkpoints SET type = 'json', checkpoint = ?", [old])
    assert await outcomes(sqlite, replicas[0]) == {"chat": outcome}


async def test_an_encrypted_thread_stays_encrypted(replicas):
    serde = EncryptedSerializer(Reversing())
    await run(chat(source := InMemorySaver(serde=serde)), say("a secret"))
    await copy_threads(source, replicas[0])
    assert source.serde is serde
    assert "secret" not in repr((await replicas[1].get("chat")).to_dict())
    assert await history(GridctxSaver(replicas[1], serde=serde)) == await history(source)


async def test_owners_and_ttl(replicas, sqlite):
    for id, user in [("ada's", "ada"), ("ada's", None), ("nobody's", None), ("shared", "ada"), ("shared", "eve")]:
        await run(chat(sqlite), say("hi"), thread(id, **({"user": user} if user else {})))
    found = await outcomes(sqlite, replicas[0], owner=lambda config: config["configurable"]["user"], ttl=600)
    assert found == {"ada's": "copied", "nobody's": "failed", "shared": "failed"}
    [summary] = [summary async for summary in replicas[1].list()]
    assert (summary.owner, round((summary.expires_at - summary.updated_at).total_seconds())) == ("ada", 600)
    assert await outcomes(sqlite, replicas[0], ["ada's"], owner=lambda _: "eve") == {"ada's": "failed"}
    assert await replicas[1].erase(owner="ada") == 1


async def test_a_long_thread_is_never_whole_in_memory_nor_stored_more_than_once(replicas):
    source, items, parent = InMemorySaver(), [], None
    for number in range(150):
        items.append(os.urandom(4000))
        checkpoint = empty_checkpoint() | {"channel_values": {"items": items}, "channel_versions": {"items": number}}
        parent = source.put(parent or thread(checkpoint_ns=""), checkpoint, {}, {"items": number})
    tracemalloc.start()
    try:
        assert await outcomes(source, replicas[0]) == {"chat": "copied"}
        assert tracemalloc.get_traced_memory()[1] < 15e6  # its checkpoints add up to 45 MB
    finally:
        tracemalloc.stop()
    assert [summary.size < 1.5 * 150 * 4000 async for summary in replicas[1].list()] == [True]


async def test_a_saver_that_fetches_whole_listings_is_read_in_pages(replicas, sqlite):
    class PostgresSaver(SqliteSaver):
        def list(self, config, *, limit, **options):
            assert limit <= 200
            return iter([*super().list(config, limit=limit, **options)])

    for number in range(250):
        put(sqlite, {"n": number}, checkpoint_id=f"{number:03}")
    for number in range(110):  # more than a page with one id, as forks of one thread have
        put(sqlite, {}, f"fork {number}", checkpoint_id="200")
    found = await outcomes(PostgresSaver(sqlite.conn), replicas[0])
    assert list(found.values()) == ["copied"] * 111
    assert await history(GridctxSaver(replicas[1])) == await history(sqlite)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["old.db"], {}, "must be a LangGraph checkpoint saver"),
        ([InMemorySaver()], {"thread_ids": "chat"}, "several ids"),
        ([InMemorySaver()], {"ttl": -1}, "ttl"),
        ([InMemorySaver(serde=OwnSerialiser())], {}, "its own serialiser"),
    ],
)
async def test_bad_arguments_are_refused(replicas, arguments, options, words):
    with pytest.raises(InvalidError, match=words):
        await copy_threads(*arguments, replicas[0], **options)


async def test_the_command_copies_and_another_process_resumes(place, shared, sqlite, tmp_path):
    for id in ("chat", "other"):
        await run(approvals(sqlite), {"items": []}, thread(id, user=7))
    options = ["--address", tmp_path / "old.db", "--namespace", place[2], "--owner-key", "user", "--ttl", "10m"]
    result = await asyncio.to_thread(
        run_gridctx,
        *["copy-langgraph", "langgraph.checkpoint.sqlite.aio:AsyncSqliteSaver", *options, "absent", "chat"],
        GRIDCTX_GRID=place[0],
        GRIDCTX_ARCHIVE=place[1],
    )
    assert result.stdout == "1/2 'absent' failed: the source has no such thread\n2/2 'chat' copied\n"
    assert (result.returncode, result.stderr) == (1, "1 copied, 1 failed\ngridctx: 1 of 2 threads failed\n")
    assert [(summary.id, bool(summary.expires_at)) async for summary in shared.list()] == [("chat", True)]
    new = approvals(GridctxSaver(shared.as_owner("7")))
    await run(new, Command(resume="y"))
    assert await run(new, Command(resume="es")) == {"items": [*"abcdef", "yes"]}


saver = InMemorySaver()
put(saver, {"n": 1})


def factory():
    return saver


async def async_factory():
    return saver


@asynccontextmanager
async def manager():
    yield saver


class AsyncOnly(BaseCheckpointSaver):
    aget_tuple, alist = staticmethod(saver.aget_tuple), staticmethod(saver.alist)


def leaky():
    raise ConnectionError("postgresql://ada:hunter2@db")


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    """It runs in this process, which has LangGraph loaded."""
    monkeypatch.delenv("GRIDCTX_GRID", raising=False)
    monkeypatch.setenv("GRIDCTX_ARCHIVE", f"sqlite:///{tmp_path}/new.db")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *arguments: (main(["copy-langgraph", *arguments]), *capsys.readouterr())


@pytest.mark.parametrize("name", ["saver", "factory", "async_factory", "manager", "AsyncOnly"])
def test_the_ways_to_name_a_source(command, name):
    assert command(f"{__name__}:{name}")[:2] == (0, "1/1 'chat' copied\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["postgresql://ada:hunter2@db"], "expected MODULE:NAME"),
        (["no_such_module:saver"], "ModuleNotFoundError (no_such_module)"),
        ([f"{__name__}:leaky"], "cannot open the source: ConnectionError"),
        (["os:sep"], "must be a LangGraph checkpoint saver"),
        ([f"{__name__}:saver", "--address", "hunter2"], "from_conn_string"),
        ([f"{__name__}:saver", "--serde", "os:sep"], "must name a LangGraph serialiser"),
        ([f"{__name__}:SqliteSaver"], "from_conn_string"),
        ([f"{__name__}:SqliteSaver", "--address", ":memory:"], "no threads"),
    ],
)
def test_the_command_fails_in_one_line_with_no_password(command, arguments, words):
    status, _, error = command(*arguments)
    assert (status, error.count("\n")) == (1, 1)
    assert words in error
    assert "hunter2" not in error
