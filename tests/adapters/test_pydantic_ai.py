import asyncio
import itertools
import math
import random
from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ModelRequest, ModelResponse, TextPart, UserError, UserPromptPart
from pydantic_ai import conversation_store as library
from pydantic_ai import messages as parts
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.usage import RequestUsage, RunUsage

import gridctx
from gridctx.adapters.pydantic_ai import GridctxConversationStore
from tests.adapters.pydantic_ai_agent import say
from tests.world import in_world

THEN = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def no_banner(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")


def turn(text):
    return [ModelRequest([UserPromptPart(text, timestamp=THEN)]), ModelResponse([TextPart("ok")], timestamp=THEN)]


def chat(text, id="chat"):
    return Conversation(conversation_id=id, messages=turn(text))


def prompts(conversation):
    return [message.parts[0].content for message in conversation.messages[::2]]


async def two_stores(world, **keeping):
    nodes = await world.quiet_node(), await world.quiet_node()
    return nodes[0], *(GridctxConversationStore(node, **keeping) for node in nodes)


async def test_an_agent_goes_on_in_a_fork_of_a_deleted_conversation(shared):
    conversations = GridctxConversationStore(shared)
    await say(conversations, "I am Ada")
    assert await shared.evict("chat")
    assert await say(conversations, "Who am I?") == "Ada after 5"
    await conversations.fork("chat", at=4, new_conversation_id="fork")
    await conversations.delete("chat")
    assert await say(conversations, "Who am I?", "fork") == "Ada after 5"
    assert (await conversations.load("fork")).messages[2].parts[0].content["photo"] == bytes(range(256))
    assert [record.conversation_id for record in await conversations.list_conversations(scope="ada")] == ["fork"]
    assert await shared.erase(owner="ada") == 1


class Player:
    """Makes random calls. Two with one seed make the same ones, for as long as they get the same answers."""

    def __init__(self, seed, *stores):
        self.rng, self.stores = random.Random(seed), itertools.cycle(stores)
        self.minted = (f"id-{n}" for n in itertools.count())
        self.held, self.entries = {}, ["unknown"]

    async def play(self):
        store, pick = next(self.stores), self.rng.choice
        id, scope, limit = pick("abcd"), pick([None] * 4 + ["ada", "eve"]), pick([None, None, 0, 1, 2, 3])
        place = pick([{"at": pick(range(4))}, {"from_entry": pick(self.entries[-8:])}, {}])
        name = pick(["save", "load", "fork"] * 3 + ["rewrite", "branch", "delete"] * 2 + ["update", "list", "entry"])
        held = self.held.setdefault(id, Conversation(conversation_id=id))
        try:
            match name:
                case "save" | "rewrite":
                    kept = held.messages if name == "save" else held.messages[: pick([0, 2])]
                    held.messages = [*kept, *turn(str(self.rng.random()))]
                    held.usage.requests += 1
                    result = await store.save(held, scope=scope)
                    self.entries += [entry.id for entry in result]
                case "load":
                    result = self.held[id] = await store.load(id, limit=limit, scope=scope)
                    if result is None:
                        del self.held[id]
                case "branch":
                    result = self.held[id] = await store.branch(id, **place, expected_revision=held.revision)
                case "fork":
                    source = pick([{}, {"source_scope": None}])
                    result = await store.fork(id, **place, **source, new_conversation_id=pick("abcd"), scope=scope)
                case "update":
                    options = {"title": pick("xy"), "metadata": {pick("xy"): 1}, "expected_title": pick([None, "x"])}
                    result = await store.update(id, **dict(self.rng.sample(list(options.items()), 2)), scope=scope)
                case "delete":
                    result = await store.delete(id, scope=scope)
                case "list":
                    for other in (next(self.stores), next(self.stores)):
                        await other.list_conversations(limit=1)  # which flushes
                    result = [timeless(record) for record in await store.list_conversations(scope=scope, limit=limit)]
                case "entry":
                    entries = await store.load_entries(id)
                    result = entries and await store.read_history(pick(entries).id, limit=limit)
        except UserError as error:
            return name, type(error)
        return name, deepcopy(timeless(result)), timeless(await store.read_record(id)), await store.load_entries(id)


def timeless(value):
    return vars(value) | {"updated_at": None} if isinstance(value, library.ConversationRecord) else value


@pytest.mark.parametrize("seed", range(4))
async def test_it_answers_as_the_in_memory_store_does(replicas, monkeypatch, seed):
    expected, actual = Player(seed, InMemoryConversationStore()), Player(seed, *map(GridctxConversationStore, replicas))
    succeeded = Counter()
    for step in range(400):
        outcomes = []
        for player in (expected, actual):
            monkeypatch.setattr(library, "uuid7", player.minted.__next__)
            outcomes.append(await player.play())
        assert outcomes[1] == outcomes[0], step
        succeeded[outcomes[0][0]] += len(outcomes[0]) > 2
    assert all(succeeded.values()), succeeded


@in_world
async def test_messages_and_records_come_back_exactly_from_the_archive(world):
    node, a, b = await two_stores(world)
    odd = {"a\x00b": [bytes(range(256)), (1, None), 2**256, -math.inf, Decimal("1.50"), THEN, {"!bytes": "AA=="}]}
    image = parts.BinaryImage(bytes(range(256)), media_type="image/png", identifier="mine")
    call = parts.ToolCallPart("f", odd, "1", provider_details={"unknown": odd})
    messages = [
        ModelRequest([UserPromptPart(["a\x00b", image, parts.ImageUrl("memory:a", media_type="image/png")])]),
        ModelResponse(
            [parts.ThinkingPart("hm", signature="s"), call, parts.FilePart(image)],
            usage=RequestUsage(input_tokens=3, details={"unknown": 1}),
        ),
        ModelRequest([parts.ToolReturnPart("f", [odd, image], "1", metadata=odd)], metadata={"unknown": odd}),
    ]
    waiting = DeferredToolRequests(calls=[call], metadata={"1": odd}, _kinds={"1": "question"})
    sent = Conversation(messages=messages, usage=RunUsage(requests=2), deferred_tool_requests=waiting)
    await a.save(sent)
    await a.update(id := sent.conversation_id, metadata=odd)
    assert await node.seal_and_evict(id)
    loaded = await b.load(id)
    assert (loaded.messages, loaded.usage, loaded.deferred_tool_requests) == (messages, sent.usage, waiting)
    assert loaded.messages[1].parts[2].content.identifier == "mine"
    assert (await b.read_record(id)).metadata == odd
    assert (await node.tail(id, 1))[0]["message"]["parts"][0]["tool_name"] == "f"


@in_world
async def test_a_fork_outlives_its_source_and_keeps_nothing_else_of_it(world):
    node, a, b = await two_stores(world)
    first, _, second, _ = await a.save(
        Conversation(conversation_id="chat", messages=turn("shared") + turn("private")), scope="ada"
    )
    await a.fork("chat", new_conversation_id="hers")
    await a.fork("chat", at=2, new_conversation_id="his", scope="bob", source_scope="ada")
    assert await b.read_entry(second.id) == second
    assert b"private" in world.everything_stored()
    assert await node.erase(owner="ada") == 2
    assert b"private" not in world.everything_stored()
    assert (prompts(await b.load("his")), await b.read_entry(first.id)) == (["shared"], first)
    with pytest.raises(LookupError):
        await b.read_entry(second.id)
    await b.delete("his")
    assert b"shared" not in world.everything_stored()


@pytest.mark.parametrize("call", ["load", "fork"])
@in_world
async def test_a_delete_in_the_middle_of_a_read(world, call):
    node, a, b = await two_stores(world)
    await a.save(chat("one"))
    gate = node.grid.hold_request("get", skip=1 if call == "load" else 2)
    task = asyncio.create_task(a.load("chat") if call == "load" else a.fork("chat"))
    await gate.reached.wait()
    await b.delete("chat")
    gate.open()
    [outcome] = await asyncio.gather(task, return_exceptions=True)
    assert outcome is None if call == "load" else isinstance(outcome, ConversationConflict)
    assert await b.list_conversations() == []


@pytest.mark.parametrize("rival", ["save", "update", "delete"])
@in_world
async def test_a_save_that_is_overtaken(world, rival):
    node, a, b = await two_stores(world)
    await a.save(chat("one"))
    ours, theirs = await a.load("chat"), await b.load("chat")
    ours.messages += turn("ours")
    theirs.messages += turn("theirs")
    gate = node.grid.hold_request("replace_expiring")
    save = asyncio.create_task(a.save(ours))
    await gate.reached.wait()
    match rival:
        case "save":
            await b.save(theirs)
        case "update":
            await b.update("chat", title="T")
        case "delete":
            await b.delete("chat")
    gate.open()
    if rival == "update":
        await save
        assert (prompts(await b.load("chat")), (await b.read_record("chat")).title) == (["one", "ours"], "T")
    else:
        with pytest.raises(ConversationConflict):
            await save
        assert b"ours" not in world.everything_stored()


@in_world
async def test_a_slow_delete_spares_whoever_has_taken_the_id(world):
    node, a, b = await two_stores(world)
    await a.save(chat("hers"), scope="ada")
    gate = node.grid.hold_reply("get", skip=1)
    delete = asyncio.create_task(a.delete("chat", scope="ada"))
    await gate.reached.wait()
    await b.delete("chat")
    await b.save(chat("his"), scope="bob")
    gate.open()
    await delete
    assert prompts(await b.load("chat")) == ["his"]


@in_world
async def test_a_save_of_unknown_outcome_is_not_stored_twice(world):
    node, a, b = await two_stores(world)
    await a.save(conversation := chat("one"))
    conversation.messages += turn("two")

    async def land_and_fail(send):
        await send()
        node.grid.state = node.archive.state = "down"
        raise gridctx.OutcomeUnknownError("the reply was lost")

    node.archive.intercept("append_to_heads", land_and_fail)
    with pytest.raises(gridctx.OutcomeUnknownError):
        await a.save(conversation)
    with pytest.raises(gridctx.UnavailableError):
        await a.load("chat")
    node.grid.state = node.archive.state = "up"
    with pytest.raises(ConversationConflict):
        await a.save(conversation)
    assert prompts(await b.load("chat")) == ["one", "two"]


@in_world
async def test_a_turn_searches_nothing_and_sends_only_its_messages(world):
    node, a, _ = await two_stores(world)
    await a.save(chat(world.rng.randbytes(200_000).hex()))
    await node.flush()  # which waits for the sealing
    node.grid.traffic(), node.archive.traffic()
    conversation = await a.load("chat")
    conversation.messages += turn("two")
    await a.save(conversation)
    assert [call[0] for call in node.archive.calls] == ["append_to_heads"]
    assert node.archive.traffic() < 2000
    assert node.grid.traffic() < 5000


async def test_a_short_list_reads_only_the_newest(replicas, monkeypatch):
    a, b = map(GridctxConversationStore, replicas)
    for id in "abcdefgh":
        await a.save(chat("hello", id))
    read, get = [], replicas[1].get
    monkeypatch.setattr(replicas[1], "get", lambda id: read.append(id) or get(id))
    assert [record.conversation_id for record in await b.list_conversations(limit=2)] == ["h", "g"]
    assert read == ["h", "g"]


@in_world
async def test_owners_and_lifetimes(world):
    node, a, b = await two_stores(world, ttl=10)
    ada, eve = (GridctxConversationStore(node.as_owner(name)) for name in ("ada", "eve"))
    [entry, _] = await ada.save(chat("hers"), scope="work")
    await a.save(chat("his", "brief"), scope="bob")
    listed = {summary.id: (summary.owner, bool(summary.expires_at)) async for summary in node.list()}
    assert listed == {"chat": ("ada", False), "brief": ("bob", True)}
    assert [len(await ada.list_conversations(scope=scope)) for scope in (None, "work", "home")] == [1, 1, 0]
    assert (await eve.load("chat"), await eve.list_conversations(), await eve.delete("chat")) == (None, [], None)
    with pytest.raises(ConversationConflict):
        await eve.save(chat("mine now"))
    with pytest.raises(LookupError):
        await eve.read_entry(entry.id)
    await asyncio.sleep(6)
    await a.fork("brief", new_conversation_id="fork")
    await asyncio.sleep(6)
    assert (await b.load("brief"), prompts(await b.load("fork")), prompts(await b.load("chat"))) == (
        None,
        ["his"],
        ["hers"],
    )


async def test_other_contexts_damage_and_bad_values_are_refused(replicas):
    store = replicas[0]
    conversations = GridctxConversationStore(store)
    await store.append("other", "hello")
    assert await conversations.list_conversations() == []
    for call in (conversations.load("other"), conversations.save(chat("x", "other")), conversations.delete("other")):
        with pytest.raises(gridctx.InvalidError, match="format 'pydantic-ai/1'"):
            await call
    for part in (parts.ToolReturnPart("f", lambda: "private"), parts.ToolReturnPart(["private"], "")):
        with pytest.raises(gridctx.InvalidError, match="cannot store a message") as refusal:
            await conversations.save(Conversation(conversation_id="chat", messages=[*turn("x"), ModelRequest([part])]))
        assert "private" not in str(refusal.value)
    await conversations.save(chat("one"))
    with pytest.raises(gridctx.InvalidError, match="'title'"):
        await conversations.update("chat", title=7)
    await store.fork("chat", "copy")
    assert (await conversations.load("copy")).conversation_id == "copy"
    await store.update("chat", lambda ctx: ctx.messages.pop(0), kind=gridctx.Kind("pydantic-ai/1"))
    with pytest.raises(gridctx.CorruptError, match="'chat' lacks a message"):
        await conversations.load("chat")


@pytest.mark.parametrize(("scope", "forks_scope"), [(None, None), ("ada", "bob")])
async def test_a_redaction_finds_a_fork_in_any_scope(scope, forks_scope):
    async with gridctx.connect("memory://") as store:
        conversations = GridctxConversationStore(store)
        run = await Agent("test").run("key sk-live-abcdef", conversation=Conversation(conversation_id="chat"))
        await conversations.save(run, scope=scope)
        await conversations.fork("chat", new_conversation_id="retry", scope=forks_scope, source_scope=scope)
        with pytest.raises(gridctx.IncompleteError) as raised:
            await store.redact("chat", "sk-live-abcdef")
        assert raised.value.left == [("retry",)]
