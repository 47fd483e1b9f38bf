"""What was built on each release goes on from where it stopped. See `application_story.py`."""

import pytest
from langgraph.types import Command
from prometheus_client import CollectorRegistry

import gridctx
from gridctx.adapters.adk import GridctxMemoryService, GridctxSessionService
from gridctx.adapters.langgraph import GridctxSaver, GridctxStore
from gridctx.adapters.openai_agents import GridctxSession
from gridctx.adapters.pydantic_ai import GridctxConversationStore
from gridctx.dialog import window
from tests.adapters import adk_agent, graphs, llamaindex_agent, pydantic_ai_agent
from tests.format.application_story import CLICK, DAYS, ITEMS, LONG, converse, delta_graph, site
from tests.server.support import CHAT, serving


@pytest.fixture
def address(unpack):
    return f"sqlite:///{unpack('applications.db.gz')}"


@pytest.fixture
async def store(address, registry):
    async with gridctx.connect(archive=address, registry=registry) as store:
        yield store


async def test_an_interrupted_graph_resumes_with_all_its_checkpoints(store):
    agent = graphs.agent(GridctxSaver(store.namespace("langgraph")))
    lengths = [len(state.values["messages"]) async for state in agent.aget_state_history(graphs.thread())]
    assert lengths == [9, 8, 7, 7, 6, 4, 3, 2, 2, 1, 0]
    state = await agent.ainvoke(Command(resume="yes"), graphs.thread())
    texts = graphs.texts(state)
    assert (texts[0], texts[4:6], texts[-2]) == (LONG, ["found A1", "found A2"], "refunded A1: yes")
    assert state["messages"][3].additional_kwargs == {"signature": graphs.SIGNATURE}


async def test_a_pruned_delta_channel_is_replayed(store):
    state = await delta_graph(store).ainvoke({"items": ["in"]}, graphs.thread("delta"))
    assert state["items"] == ["in", 1, "in", 3, "in", 5, "in", 7]


async def test_an_item_of_langgraphs_store_is_found_by_its_prefix(store):
    [item] = await GridctxStore(store.namespace("items")).asearch(("memories",))
    assert (item.namespace, item.key, item.value) == (("memories", "ada"), "drink", {"text": "tea"})


async def test_adk_has_its_events_scopes_and_memory(store, address):
    service = GridctxSessionService(store.namespace("adk"))
    assert await adk_agent.say(service, "Who am I?") == "Hi Ada after 5"
    session = await service.get_session(app_name="shop", user_id="ada", session_id="chat")
    assert session.state == {"user:name": "Ada", "app:open": True, "step": "named"}
    async with gridctx.recall.connect(store, address, registry=CollectorRegistry()) as recall:
        memory = GridctxMemoryService(recall.namespace("adk"))
        [entry] = (await memory.search_memory(app_name="shop", user_id="ada", query="tortoise")).memories
    assert (entry.author, entry.content.parts[0].text) == ("ada", "Ada has a tortoise")


async def test_an_openai_session_has_its_items(store):
    assert await GridctxSession("chat", store.namespace("openai")).get_items() == ITEMS


async def test_llamaindex_has_its_facts_and_its_workflows_state(store):
    replies = await llamaindex_agent.converse(store.namespace("llamaindex"), "Who am I?", "Use count")
    assert replies == ["Ada", "counted 5"]


async def test_pydantic_ai_has_its_tool_results(store):
    conversations = GridctxConversationStore(store.namespace("pydantic"))
    assert await pydantic_ai_agent.say(conversations, "Who am I?") == "Ada after 5"


async def test_a_flow_goes_back_and_pays_only_what_is_new(store):
    payments = []
    assert await converse(store, payments, "back") == "Which order?"
    assert (await converse(store, payments, "A3", "yes"), payments) == ("It is paid.", ["A3"])


async def test_a_summary_still_covers_its_messages(store):
    summary, *rest = window(await store.namespace("dialog").get("summarised"))
    assert "Questions about refunds." in summary["content"]
    assert [message["content"] for message in rest] == ["Refund order 4", "Refund order 5"]


async def test_a_cookie_finds_its_session_and_a_repeat_its_response(store):
    cookie = (await store.get("secrets")).slots["cookie"]
    async with site(store) as client:
        assert await (await client.get("/", headers={"Cookie": f"AIOHTTP_SESSION={cookie}"})).json() == 2
        repeat = await client.post("/turns/click", headers=CLICK)
        assert (await repeat.json(), repeat.headers["Idempotent-Replayed"]) == (1, "true")


async def test_tokens_keep_their_rights_and_the_audit_log_its_entries(store):
    secrets = (await store.get("secrets")).slots["tokens"]
    async with serving(store, CollectorRegistry(), audit_days=DAYS) as http:
        root, bot, old = (http.using(secrets[name]) for name in ("root", "bot", "old"))
        [entry] = await root.audit()
        assert (entry["token"], entry["action"], entry["owner"], entry["outcome"]) == ("bot", "append", "ada", "done")
        assert (await bot.get(CHAT))["messages"] == ["first", "over HTTP"]
        assert [(await client("GET", "/v1/audit")).status for client in (bot, old)] == [403, 401]
