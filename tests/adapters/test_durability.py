"""With no options, each adapter returns only once the archive has what it was given."""

import pytest
from google.adk.events import Event
from google.genai import types
from llama_index.core.base.llms.types import ChatMessage
from pydantic_ai import ModelRequest, UserPromptPart
from pydantic_ai.conversation import Conversation

from gridctx.adapters.adk import GridctxSessionService
from gridctx.adapters.aiohttp_session import GridctxStorage
from gridctx.adapters.langgraph import GridctxSaver, GridctxStore
from gridctx.adapters.llamaindex import GridctxChatStore
from gridctx.adapters.openai_agents import GridctxSession
from gridctx.adapters.pydantic_ai import GridctxConversationStore
from tests.adapters.graphs import chat, echo, say, thread
from tests.adapters.test_aiohttp_session import visit
from tests.raw import decompressed
from tests.world import in_world

TEXTS = ["<first>", "<second>"]
"""A context's first commit waits for the archive at either durability, so it is the second that tells."""


async def adk(store):
    service = GridctxSessionService(store)
    session = await service.create_session(app_name="shop", user_id="ada")
    for text in TEXTS:
        await service.append_event(session, Event(author="user", content=types.Content(parts=[types.Part(text=text)])))


async def aiohttp_session(store):
    storage, cookie = GridctxStorage(store), None
    for text in TEXTS:
        cookie = await visit(storage, cookie, {"said": text}) or cookie


async def langgraph_saver(store):
    async def reply(state):  # a plain function would run in a thread, for which the virtual clock does not wait
        return echo(state)

    for text in TEXTS:
        await chat(GridctxSaver(store), reply).ainvoke(say(text), thread())


async def langgraph_store(store):
    for text in TEXTS:
        await GridctxStore(store).aput(("ada",), "said", {"text": text})


async def llamaindex(store):
    for text in TEXTS:
        await GridctxChatStore(store).add_message("chat", ChatMessage(content=text))


async def openai_agents(store):
    for text in TEXTS:
        await GridctxSession("chat", store).add_items([{"role": "user", "content": text}])


async def pydantic_ai(store):
    conversations, conversation = GridctxConversationStore(store), Conversation(conversation_id="chat", messages=[])
    for text in TEXTS:
        conversation.messages.append(ModelRequest([UserPromptPart(text)]))
        await conversations.save(conversation)


@pytest.mark.parametrize(
    "converse", [adk, aiohttp_session, langgraph_saver, langgraph_store, llamaindex, openai_agents, pydantic_ai]
)
@pytest.mark.parametrize(("settings", "is_archived"), [({}, True), ({"durability": "grid"}, False)], ids=str)
@in_world
async def test_the_archive_has_the_turn_unless_the_store_says_grid(world, converse, settings, is_archived):
    await converse(await world.quiet_node(**settings))
    in_archive = decompressed([row.data for row in world.archive.heads.values()], world.archive.blocks)
    assert (b"<second>" in in_archive) == is_archived
    assert b"<second>" in world.everything_stored()
