"""Writing, following and stopping live replies over HTTP, each on another replica."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from gridctx.local import find_program
from gridctx.server import Limits, revoke_token
from gridctx.server.app import SERVICE
from tests.server.support import CHAT, finished_reply, next_event, raw_request

REPLY = f"{CHAT}/reply"
LINES = {"Content-Type": "application/x-ndjson"}
QUESTION = {"role": "user", "content": "Where is it?"}


def said(text):
    return {"role": "assistant", "content": text}


def as_line(line):
    return line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n"


async def write(http, *lines, query="", headers=None):
    return await http("POST", REPLY + query, headers=LINES | (headers or {}), data=b"".join(map(as_line, lines)))


class Writer:
    """A request whose body is still open."""

    def __init__(self, http, headers):
        self._lines = asyncio.Queue()
        self.answer = asyncio.create_task(http("POST", REPLY, headers=LINES | headers, data=self._body()))

    async def _body(self):
        while line := await self._lines.get():
            yield line

    def send(self, line):
        self._lines.put_nowait(as_line(line))

    async def finish(self):
        self.send(b"")
        return await self.answer


@asynccontextmanager
async def under_way(http, other, **headers):
    """Give a writer on one replica, and a follower on the other that has had the first chunk."""
    await http.store.append("chat", "Hello")
    writer = Writer(http, headers)
    writer.send({"messages": [QUESTION], "chunk": "It is "})
    try:
        await anext(http.store.watch("chat", since=1))
        async with other.request("GET", REPLY) as follower:
            writer.reply = (await next_event(follower))["data"]["reply"]
            writer.first = await next_event(follower)
            assert writer.first["data"] == "It is "
            yield writer, follower
    finally:
        writer.answer.cancel()


async def rest(follower):
    events = []
    while event := await next_event(follower):
        events.append((event.get("event", "chunk"), event["data"]))
    return events


async def stored(http):
    return (await http.get(f"{CHAT}/messages"))["items"]


async def test_a_reply_is_followed_as_it_is_written_and_resumed_anywhere(start):
    http, other = await start(), await start()
    async with under_way(http, other) as (writer, follower):
        for piece in (b"\n", b'{"chunk": {"tool": "tr', b'ack"}}\r\n{"chunk": "in\\n\\ndata: Oslo"}'):
            writer.send(piece)
        ended = {"reply": writer.reply, "ending": "finished"}
        assert (await writer.finish()).data == {"id": "chat", **ended}
        later = [("chunk", {"tool": "track"}), ("chunk", "in\n\ndata: Oslo"), ("end", {"ending": "finished"})]
        assert await rest(follower) == later
    assert await stored(other) == ["Hello", QUESTION, said("It is in\n\ndata: Oslo")]

    await finished_reply(http.store, "a newer one")
    offset = writer.first["id"]
    for query, headers in ((f"?after={offset}", {}), (f"?after={writer.reply}", {"Last-Event-ID": offset})):
        async with http.request("GET", REPLY + query, headers=headers) as resumed:
            assert await rest(resumed) == later
    assert (await http("GET", REPLY, headers={"Last-Event-ID": "ended"})).status == 204

    async with other.request("GET", f"{CHAT}/changes?since=2") as feed:
        commits = [(await next_event(feed))["data"]]
    commits += [(await http.get(f"{CHAT}/{route}?since=2"))["items"][0] for route in ("history", "edits")]
    assert [{name: commit[name] for name in ended} for commit in commits] == [ended] * 3
    [entry] = await http.audit()
    assert (entry["action"], entry["outcome"], entry["detail"]) == ("write_reply", "done", ended)


async def test_a_stop_answers_the_writer_while_its_body_is_open(start):
    http, other = await start(), await start()
    async with under_way(http, other) as (writer, follower):
        assert (await other("POST", f"{REPLY}/stop?reply={'0' * len(writer.reply)}")).data == {"stopped": False}
        assert (await other("POST", f"{REPLY}/stop")).data == {"stopped": True}
        assert (await stored(other))[-1] == said("It is ")
        assert (await writer.answer).data == {"id": "chat", "reply": writer.reply, "ending": "stopped"}
        assert await rest(follower) == [("end", {"ending": "stopped"})]
    assert (await other("POST", f"{REPLY}/stop")).data == {"stopped": False}
    assert (await other("POST", "/v1/contexts/none/reply/stop")).status == 404


async def test_an_append_does_not_wait_for_a_reply(start):
    http, other = await start(), await start()
    async with under_way(http, other) as (writer, _):
        assert (await other.say("A report.", query="?wait=0")).status == 200
        await writer.finish()
    assert (await stored(other))[-2:] == ["A report.", said("It is ")]


async def test_a_writer_that_goes_on_after_the_answer_is_hung_up_on(start, monkeypatch):
    monkeypatch.setattr("gridctx.server.json_lines._TO_READ_THE_ANSWER", 0.05)
    http = await start()
    await http.store.append("chat", "Hello")
    await http.store.lock("chat", 60)
    reader, writer = await asyncio.open_connection(*http.runner.addresses[0])
    headers = "Content-Type: application/x-ndjson", "Transfer-Encoding: chunked"
    writer.write(raw_request("POST", REPLY, *headers) + b"3\r\n{}\n\r\n")
    answer = await reader.read()
    writer.close()
    assert (answer.startswith(b"HTTP/1.1 409"), b"Connection: close" in answer) == (True, True)


@pytest.mark.parametrize("cause", ["connection", "nothing came", "stopping", "token"])
async def test_an_interrupted_writer_leaves_its_text(start, monkeypatch, fresh_tokens, cause):
    http, other = await (await start()).as_new("bot", "writer"), await start()
    async with under_way(http, other) as (writer, follower):
        if cause == "connection":
            writer.answer.cancel()
        elif cause == "nothing came":
            monkeypatch.setattr("gridctx.server.json_lines.LONGEST_SILENCE", 0.01)
            writer.send(b"\n")
        elif cause == "stopping":
            http.runner.app[SERVICE].stopping.set()
        else:
            await revoke_token(other.store, "bot")
        assert await rest(follower) == [("end", {"ending": "interrupted"})]
        if cause != "connection":
            assert cause in (await writer.answer).data["detail"]
    assert (await stored(other))[1:] == [QUESTION, said("It is ")]


async def test_a_stream_ends_though_a_driver_swallows_a_cancellation(http, monkeypatch):
    async def swallowing(*_, **__):
        yield b"data: 1\n\n"
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    await write(http, {"chunk": "Hi"})
    monkeypatch.setattr("gridctx.server.handlers.reply_following._events", swallowing)
    async with http.request("GET", REPLY) as follower:
        await next_event(follower)
        http.runner.app[SERVICE].stopping.set()
        assert b"Stopping" in await follower.read()


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        (b"secret\n", "line 2 is not JSON"),
        ({"text": "secret"}, "line 2 has an unknown field"),
        ({"message": None}, "only the first line"),
        ({"chunk": "secret" * 100}, "a line can have 500 bytes"),
    ],
)
async def test_a_bad_line_fails_the_reply_and_keeps_what_came_before(start, caplog, line, detail):
    http = await start(limits=Limits(body=500))
    answer = await write(http, {"messages": [QUESTION], "chunk": "It is "}, line, {"chunk": "more"})
    assert (answer.status, answer.data["ending"], detail in answer.data["detail"]) == (200, "failed", True)
    assert await stored(http) == [QUESTION, said("It is ")]
    assert "secret" not in caplog.text + answer.data["detail"]


async def test_a_bad_first_line_changes_nothing(start):
    http = await start(limits=Limits(body=500))
    for line in (b"{", {"messages": [{"!decimal": "x"}]}, {"message": {"content": "no place"}}):
        assert (await write(http, line)).status == 400
    assert (await write(http, b"x" * 501)).status == 413
    assert (await http("POST", REPLY, {"chunk": "plain JSON"})).status == 415
    assert (await http("GET", CHAT)).status == 404


async def test_the_writer_chooses_the_messages(http):
    await write(http, {"message": {"role": "model", "parts": [{"text": "..."}]}}, {"chunk": "Hi"})
    await write(http, {"message": None}, {"chunk": "not kept"})
    await write(http, {"chunk": "Let me look."}, {"messages": [said("Let me look."), "a result"]}, {"chunk": "Oslo"})
    gemini = {"role": "model", "parts": [{"text": "Hi"}]}
    assert await stored(http) == [gemini, said("Let me look."), "a result", said("Oslo")]


@pytest.mark.parametrize(("if_busy", "ending"), [("wait", "finished"), ("stop", "stopped")])
async def test_a_second_reply_is_refused_or_waits_or_stops_the_first(start, if_busy, ending):
    http, other = await start(), await start()
    async with under_way(http, other) as (writer, _):
        refused = await write(other, {"messages": ["refused"]})
        assert (refused.status, refused.data["title"]) == (409, "LockedError")
        second = asyncio.create_task(write(other, {"chunk": "Second"}, query=f"?if_busy={if_busy}"))
        assert (await (writer.finish() if if_busy == "wait" else writer.answer)).data["ending"] == ending
        assert (await second).data["ending"] == "finished"
    assert (await stored(http))[1:] == [QUESTION, said("It is "), said("Second")]


async def test_a_repeat_gets_the_first_replys_end(start):
    http, other = await start(), await start()
    key, first = {"Idempotency-Key": "k"}, {"messages": [QUESTION], "chunk": "It is "}
    async with under_way(http, other, **key) as (writer, _):
        repeat = asyncio.create_task(write(other, first, {"chunk": "again"}, headers=key))
        assert (await writer.finish()).data == (await repeat).data
    assert (await repeat).headers["Idempotent-Replayed"] == "true"
    assert (await write(other, {"messages": ["another"]}, headers=key)).status == 422

    records = http.store.namespace("gridctx.requests")
    await records.delete((await anext(records.list())).id)  # as if the replica had died before it kept the answer
    assert (await write(other, first, {"chunk": "again"}, headers=key)).data == (await repeat).data
    assert (await stored(http))[1:] == [QUESTION, said("It is ")]


async def test_a_delete_reaches_the_writer_and_the_follower(start):
    http, other = await start(), await start()
    async with under_way(http, other) as (writer, follower):
        await other("DELETE", CHAT)
        [(name, problem)] = await rest(follower)
        assert (name, problem["status"], (await writer.answer).status) == ("error", 404, 404)
    assert (await http("GET", CHAT)).status == 404


async def test_a_follower_has_heartbeats_and_ends_with_its_token(start, monkeypatch, fresh_tokens):
    monkeypatch.setattr("gridctx.server.streams.HEARTBEAT", 0)
    http = await start()
    async with under_way(http, await http.as_new("app", "reader")) as (writer, follower):
        await follower.content.readuntil(b": heartbeat\n\n")
        await revoke_token(http.store, "app")
        writer.send({"chunk": "secret"})
        [(name, problem)] = await rest(follower)
        assert (name, problem["status"]) == ("error", 401)
        assert (await writer.finish()).data["ending"] == "finished"


async def test_writers_and_followers_count_as_feeds(start):
    http = await start(limits=Limits(feeds=4))
    async with under_way(http, http):
        assert ((await http("GET", REPLY)).status, (await write(http, {})).status) == (429, 429)


async def test_following_when_no_reply_is_under_way(http):
    async def statuses():
        return [(await http("GET", REPLY + query)).status for query in ("", "?live=true", "?after=x", "?reply=x")]

    assert await statuses() == [404, 404, 400, 400]
    await http.say("Hello")
    assert await statuses() == [404, 204, 400, 400]
    await finished_reply(http.store, "Hi")
    assert await statuses() == [200, 204, 400, 400]


async def test_only_a_token_without_an_owner_creates_a_context(http):
    assert (await write(await http.as_new("ada", "writer", owner="ada"), {"chunk": "Hi"})).status == 404
    assert (await write(http, {"chunk": "Hi"}, query="?owner=ada")).status == 200
    assert (await http.get(CHAT))["owner"] == "ada"


MODEL = """
async function* model(question, signal) {
  yield "It is ";
  if (question === "finished") return;
  await new Promise((resolve) => {
    signal.addEventListener("abort", resolve);
    process.stdin.once("data", resolve);
  });
  throw new Error("the model has failed");
}
console.log(await reply("chat", process.argv[1], model).catch(() => "interrupted"));
process.stdin.destroy();
"""


@pytest.mark.parametrize("ending", ["finished", "stopped", "interrupted"])
async def test_the_manuals_writer_in_node(http, ending):
    manual = (Path(__file__).parents[2] / "docs/reference/http.md").read_text()
    script = re.findall(r"```js\n(.*?)```", manual, re.DOTALL)[0] + MODEL
    await http.store.append("chat", "Hello")
    node = await asyncio.create_subprocess_exec(
        *(find_program("node", "nodejs"), "--input-type=module", "--eval", script, ending),
        env=os.environ | {"API": http.url, "TOKEN": http.secret},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    await anext(http.store.watch("chat", since=1))
    async for _ in (following := http.store.follow("chat")):
        if ending == "stopped":
            await http("POST", f"{REPLY}/stop")
        elif ending == "interrupted":
            node.stdin.write(b"fail")
    assert (following.ending, await node.stdout.read(), await node.wait()) == (ending, f"{ending}\n".encode(), 0)
    assert (await stored(http))[-1] == said("It is ")
