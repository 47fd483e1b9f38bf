"""`ctx.messages` and the window go straight into the real clients, and their replies straight into `ctx.messages`."""

from contextlib import contextmanager
from typing import Any, NamedTuple

import pytest
from prometheus_client import CollectorRegistry

import gridctx
from gridctx.dialog import SyncSummariser, for_anthropic, window
from tests.dialog.messages import assistant, one_each, output_item, result, system, use_results, user
from tests.dialog.model_server import model_server


class Client(NamedTuple):
    ask: Any
    """Send messages, and return the reply's, as the client's own objects."""
    run_tools: Any
    """Return the results for such a reply."""


def chat_results(reply):
    return [result(call.id) for call in reply[0].tool_calls]


@contextmanager
def openai_chat(url):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        create = client.chat.completions.create
        yield Client(lambda messages: [create(model="mock", messages=messages).choices[0].message], chat_results)


@contextmanager
def openai_responses(url):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        yield Client(
            lambda messages: client.responses.create(model="mock", input=messages).output,
            lambda reply: [output_item(item.call_id) for item in reply[1:]],
        )


@contextmanager
def anthropic_messages(url):
    import anthropic

    def ask(messages):
        reply = client.messages.create(model="mock", max_tokens=100, **for_anthropic(messages))
        return [{"role": reply.role, "content": reply.content}]

    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        yield Client(ask, lambda reply: [use_results(*(block.id for block in reply[0]["content"]))])


@contextmanager
def through_litellm(model, url):
    import litellm

    tools = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object", "properties": {}}}}]

    def ask(messages):
        reply = litellm.completion(model, messages, api_base=url, api_key="none", tools=tools, max_retries=0)
        return [reply.choices[0].message]

    yield Client(ask, chat_results)


CLIENTS = {
    "openai chat": openai_chat,
    "openai responses": openai_responses,
    "anthropic": anthropic_messages,
    "litellm to openai": lambda url: through_litellm("openai/gpt-4o", f"{url}/v1"),
    "litellm to anthropic": lambda url: through_litellm("anthropic/claude-sonnet-4-5", url),
}


@pytest.fixture
def server(monkeypatch):
    # Or litellm would fetch these lists, and read a `.env` file.
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with model_server() as server:
        yield server


@pytest.fixture(params=CLIENTS)
def client(request, server):
    with CLIENTS[request.param](server.url) as client:
        yield client


@pytest.fixture
def store():
    with gridctx.connect_sync(archive="memory://", registry=CollectorRegistry()) as store:
        store.append("chat", system())
        yield store


def take_turn(store, client, text, select):
    with store.open("chat") as ctx:
        ctx.messages.append(user(text))
        reply = client.ask(select(ctx))
        ctx.messages += [*reply, *client.run_tools(reply)]
        ctx.messages += client.ask(select(ctx))


# litellm assigns dicts into the reply objects that it is given, and pydantic warns when litellm dumps them.
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_all_the_messages_go_in(store, client, server):
    for text in ("first", "第二", "third"):
        take_turn(store, client, text, lambda ctx: ctx.messages)
    assert all(text in str(server.requests[-1]) for text in ("Be brief.", "first", "第二", "third", "Done"))


def test_a_window_of_any_size_goes_in_and_the_context_is_unchanged(store, client, server):
    for text in ("first", "second"):
        take_turn(store, client, text, window)
    with store.open("chat") as ctx:
        ctx.messages.append(user("interrupted"))
        ctx.messages += [*client.ask(window(ctx)), user("last")]
    with store.open("chat") as ctx:
        version = ctx.version
        for size in range(2, len(ctx.messages) + 3):
            client.ask(window(ctx, size, count=one_each))
            assert "Be brief." in str(server.requests[-1])
    assert "first" in str(server.requests[-1])
    assert ctx.version == version


def test_a_window_with_a_summary_goes_in(store, client, server):
    summariser = SyncSummariser(lambda *_: "They met.", after_tokens=7, keep_tokens=0, count=one_each)
    for text in ("first", "second", "third"):
        take_turn(store, client, text, window)
        summariser.start(store, "chat")
        summariser.wait()
    assert "They met." in str(server.requests[-1])
    assert "first" not in str(server.requests[-1])


def test_a_conversation_that_opens_with_a_greeting_goes_in(store, client, server):
    store.append("chat", assistant("Welcome"))
    take_turn(store, client, "first", window)
    assert "Welcome" in str(server.requests[-1])


@pytest.mark.parametrize("client", ["openai chat", "openai responses", "anthropic"], indirect=True)
def test_the_server_refuses_a_plain_cut(store, client):
    reply = client.ask([user("q")])
    for messages in ([user("q"), *client.run_tools(reply)], [user("q"), *reply, user("stop")]):
        with pytest.raises(Exception, match=r"tool|function call") as refused:
            client.ask(messages)
        assert refused.value.status_code == 400


def test_the_server_refuses_a_system_role_for_anthropic(server):
    import anthropic

    with (
        anthropic.Anthropic(base_url=server.url, api_key="none") as client,
        pytest.raises(anthropic.BadRequestError, match="system is a parameter"),
    ):
        client.messages.create(model="mock", max_tokens=100, messages=[system(), user("q")])
