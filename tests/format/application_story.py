"""What the adapters, the dialog helpers, the middleware and the service keep in a golden store.

Each conversation stops halfway, in a namespace of its own, for `test_golden_applications.py` to take up.
"""

from contextlib import asynccontextmanager

import aiohttp_session
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from google.adk.memory.memory_entry import MemoryEntry
from google.genai.types import Content, Part
from prometheus_client import CollectorRegistry

import gridctx
from gridctx.adapters.adk import GridctxMemoryService, GridctxSessionService
from gridctx.adapters.aiohttp_session import GridctxStorage
from gridctx.adapters.langgraph import GridctxSaver, GridctxStore
from gridctx.adapters.openai_agents import GridctxSession
from gridctx.adapters.pydantic_ai import GridctxConversationStore
from gridctx.dialog import BACK, Ask, End, Flow, Go, Intent, Once, Summariser
from gridctx.server import create_token, revoke_token
from gridctx.web.aiohttp import middleware
from tests.adapters import adk_agent, graphs, llamaindex_agent, pydantic_ai_agent
from tests.server.support import serving

DAYS = 36_500
LONG = "long enough for later checkpoints to refer to " * 10
ITEMS = [{"role": "user", "content": "I am Ada"}, {"type": "function_call", "call_id": "c1", "name": "look_up"}]
CLICK = {"X-Context-ID": "chat", "Idempotency-Key": "click"}


def delta_graph(store):
    saver = GridctxSaver(store.namespace("langgraph"))
    return graphs.chat(saver, lambda state: {"items": [len(state["items"])]}, graphs.with_delta(4))


def flow(payments):
    def pay(step):
        payments.append(step.slots["order"])
        return "paid"

    def recognise(step):
        return Intent(step.text) if step.text in step.intents else Intent(None, {"order": step.text})

    states = {
        "order": Ask("Which order?", Go("confirm"), needs="order"),
        "confirm": Ask("Sure?", Go("pay", on="yes")),
        "pay": Once(pay, Go("paid", on="paid"), reconcile=pay),
        "paid": End("It is paid.", Go("order", on="another", forget="order")),
    }
    return Flow("refund", states, recognise=recognise, anywhere=[Go(BACK, on="back")])


async def converse(store, payments, *texts):
    for text in texts:
        async with store.namespace("dialog").open("flow") as ctx:
            reply = await flow(payments).step(ctx, text)
    return reply.text


@asynccontextmanager
async def site(store):
    """It counts visits in a session, and clicks in a context."""

    async def visit(request):
        session = await aiohttp_session.get_session(request)
        session["visits"] = session.get("visits", 0) + 1
        return web.json_response(session["visits"])

    async def click(_):
        gridctx.current().messages.append("click")
        return web.json_response(len(gridctx.current().messages))

    app, turns = web.Application(), web.Application(middlewares=[middleware(store.namespace("web"))])
    aiohttp_session.setup(app, GridctxStorage(store.namespace("sessions")))
    app.router.add_get("/", visit)
    turns.router.add_post("/click", click)
    app.add_subapp("/turns", turns)
    async with TestClient(TestServer(app)) as client:
        yield client


async def tell_applications(address):
    async with gridctx.connect(archive=address) as store, store.open("secrets") as secrets:
        await _langgraph(store)
        await _adk(store, address)
        await GridctxSession("chat", store.namespace("openai")).add_items(ITEMS)
        await llamaindex_agent.converse(store.namespace("llamaindex"), "My name is Ada", *["Use count"] * 4)
        await pydantic_ai_agent.say(GridctxConversationStore(store.namespace("pydantic")), "I am Ada")
        await _dialog(store)
        async with site(store) as client:
            secrets.slots["cookie"] = (await client.get("/")).cookies["AIOHTTP_SESSION"].value
            await client.post("/turns/click", headers=CLICK)
        secrets.slots["tokens"] = await _service(store)


async def _langgraph(store):
    agent = graphs.agent(GridctxSaver(store.namespace("langgraph")))
    for text in LONG, "look_up A1 A2", "refund A1":
        await agent.ainvoke(graphs.say(text), graphs.thread())
    for _ in range(3):
        await delta_graph(store).ainvoke({"items": ["in"]}, graphs.thread("delta"))
    await GridctxSaver(store.namespace("langgraph")).aprune(["delta"])
    await GridctxStore(store.namespace("items")).aput(("memories", "ada"), "drink", {"text": "tea"})


async def _adk(store, address):
    await adk_agent.say(GridctxSessionService(store.namespace("adk")), "I am Ada")
    async with gridctx.recall.connect(store, address) as recall:
        entry = MemoryEntry(content=Content(role="user", parts=[Part(text="Ada has a tortoise")]), author="ada")
        await GridctxMemoryService(recall.namespace("adk")).add_memory(app_name="shop", user_id="ada", memories=[entry])


async def _dialog(store):
    async def summarise(previous, messages):
        return "Questions about refunds."

    await converse(store, [], None, "A1", "yes", "another", "A2")
    dialog, summariser = store.namespace("dialog"), Summariser(summarise, after_tokens=36, keep_tokens=20)
    await dialog.append("summarised", *({"role": "user", "content": f"Refund order {n}"} for n in range(6)))
    summariser.start(dialog, "summarised")
    await summariser.wait()


async def _service(store):
    secrets = {
        "root": await create_token(store, "root", "admin"),
        "bot": await create_token(store, "bot", "writer", namespace=["acme"], owner="ada"),
        "old": await create_token(store, "old", "admin"),
    }
    await revoke_token(store, "old")
    await store.namespace("acme").as_owner("ada").append("chat", "first")  # its token cannot choose a new id
    async with serving(store, CollectorRegistry(), audit_days=DAYS) as http:
        await http.using(secrets["bot"]).say("over HTTP")
    return secrets
