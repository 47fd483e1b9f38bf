"""The ASGI and WSGI middleware, under servers and applications that use the rarer parts of those protocols."""

import asyncio
import io
import sys
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse

import gridctx
from gridctx.web import asgi, next_turn, sse, wsgi


@pytest.fixture
async def store():
    async with gridctx.connect(archive="memory://") as store:
        yield store


@pytest.fixture
def sync_store():
    with gridctx.connect_sync(archive="memory://") as store:
        yield store


async def call_asgi(app, headers=(), *, takes=100):
    """As a server of ASGI 2.4, whose client goes after it has taken so many messages."""
    sent = []

    async def send(message):
        if len(sent) == takes:
            raise OSError
        sent.append(message)

    scope = {"type": "http", "asgi": {"spec_version": "2.4"}, "method": "POST", "path": "/"}
    await app(scope | {"headers": [(b"x-context-id", b"chat"), *headers]}, asyncio.Queue().get, send)
    return b"".join(message.get("body", b"") for message in sent)


def call_wsgi(app, **variables):
    environ = {"REQUEST_METHOD": "POST", "HTTP_X_CONTEXT_ID": "chat", "QUERY_STRING": "", "wsgi.input": io.BytesIO()}
    setup_testing_defaults(environ)
    statuses = []
    body = validator(app)(environ | variables, lambda status, headers: statuses.append(status))
    try:
        return b"".join(body), statuses
    finally:
        body.close()


async def reply():
    ctx = gridctx.current()
    ctx.messages.append(answer := {"content": ""})
    for word in "abc":
        answer["content"] += word
        yield word


async def stream(scope, receive, send):
    await StreamingResponse(sse.events(reply()))(scope, receive, send)


async def test_a_failing_send_keeps_a_partial_reply_if_asked(store):
    with pytest.raises(ClientDisconnect):
        await call_asgi(asgi.ContextMiddleware(stream, store, on_error="save"), takes=2)
    assert await store.tail("chat", 5) == [{"content": "ab"}]


async def test_a_failing_send_is_hidden_from_a_request_with_a_key(store):
    app, key = asgi.ContextMiddleware(stream, store), [(b"idempotency-key", b"k")]
    with pytest.raises(ClientDisconnect):  # at the last event, once the turn is stored
        await call_asgi(app, key, takes=2)
    assert (await call_asgi(app, key)).endswith(b'data: "c"\n\nevent: done\ndata: {"id": "chat"}\n\n')
    assert await store.tail("chat", 5) == [{"content": "abc"}]


async def test_a_background_task_has_a_turn_of_its_own(store):
    async def job():
        with pytest.raises(gridctx.InvalidError, match="no turn is open"):
            gridctx.current()
        async with next_turn(lock_wait=0) as ctx:
            ctx.messages.append("afterwards")

    await call_asgi(asgi.ContextMiddleware(Response(background=BackgroundTask(job)), store, owner=lambda _: "ada"))
    assert await store.as_owner("ada").tail("chat", 5) == ["afterwards"]


def test_wsgi_applications_of_every_style_are_served(sync_store):
    headers = [("Content-Type", "text/plain")]

    def lazy(environ, start_response):
        start_response("200 OK", headers)
        yield b"body"
        gridctx.current().messages.append("lazy")

    def writes(environ, start_response):
        start_response("200 OK", headers)(b"bo")
        gridctx.current().messages.append("writes")
        return [b"dy"]

    def repents(environ, start_response):
        gridctx.current().messages.append("repents")
        start_response("200 OK", headers)
        try:
            raise RuntimeError
        except RuntimeError:
            start_response("500 Sorry", headers, sys.exc_info())
        return [b"body"]

    answers = [call_wsgi(wsgi.ContextMiddleware(app, sync_store)) for app in (lazy, writes, repents)]
    assert answers == [(b"body", ["200 OK"]), (b"body", ["200 OK"]), (b"body", ["500 Sorry"])]
    assert sync_store.tail("chat", 5) == ["lazy", "writes"]
    with pytest.raises(gridctx.InvalidError, match="only in a request"):  # the thread has forgotten its last user
        next_turn()


async def test_mistakes_in_setting_up_are_refused_at_once(store, sync_store):
    for middleware, right, wrong in [(asgi, store, sync_store), (wsgi, sync_store, store)]:
        for arguments in [
            {"store": wrong},
            {"ttl": "1h"},
            {"routes": ["/health"]},
            {"routes": {"health": None}},
            {"routes": {"/chats/{id}": None}},
            {"routes": {"/health": False}},
            {"routes": {"/stop": {"lock": "no"}}},
        ]:
            with pytest.raises(gridctx.InvalidError):
                middleware.ContextMiddleware(None, **{"store": right} | arguments)
