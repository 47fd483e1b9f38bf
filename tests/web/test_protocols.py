"""The ASGI and WSGI middleware, under servers and applications that use the rarer parts of those protocols."""

import asyncio
import io
import json
import sys
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import httpx
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import WebSocketException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import WebSocketRoute

import gridctx
from gridctx.web import asgi, next_turn, problem, sse, wsgi


@pytest.fixture
async def store():
    async with gridctx.connect(archive="memory://") as store:
        yield store


@pytest.fixture
def sync_store():
    with gridctx.connect_sync(archive="memory://") as store:
        yield store


async def call_asgi(app, headers=(), *, takes=100, receive=None, **more):
    """As a server of ASGI 2.4, whose client goes after it has taken so many messages."""
    sent = []

    async def send(message):
        if len(sent) == takes:
            raise OSError
        sent.append(message)

    scope = {"type": "http", "asgi": {"spec_version": "2.4"}, "method": "POST", "path": "/"} | more
    await app(scope | {"headers": [(b"x-context-id", b"chat"), *headers]}, receive or asyncio.Queue().get, send)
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


async def test_a_failing_send_keeps_a_partial_reply(store):
    with pytest.raises(ClientDisconnect):
        await call_asgi(asgi.ContextMiddleware(stream, store), takes=2)
    assert await store.tail("chat", 5) == [{"content": "ab"}]


async def test_a_failing_send_is_hidden_from_a_request_with_a_key(store):
    app, key = asgi.ContextMiddleware(stream, store), [(b"idempotency-key", b"k")]
    with pytest.raises(ClientDisconnect):  # at the last event, once the turn is stored
        await call_asgi(app, key, takes=2)
    assert (await call_asgi(app, key)).endswith(b'data: "c"\n\nevent: done\ndata: {"id": "chat"}\n\n')
    assert await store.tail("chat", 5) == [{"content": "abc"}]


async def test_a_background_task_can_have_a_locked_turn_of_its_own(store):
    async def job():
        async with next_turn(lock_wait=0) as ctx:
            ctx.messages.append("afterwards")

    await call_asgi(asgi.ContextMiddleware(Response(background=BackgroundTask(job)), store, owner=lambda _: "ada"))
    assert await store.as_owner("ada").tail("chat", 5) == ["afterwards"]


@pytest.mark.parametrize("routes", [{}, {"/": None}])
async def test_a_call_to_an_asgi_application_in_this_process_leaves_the_request_its_turn(store, routes):
    transport = httpx.ASGITransport(asgi.ContextMiddleware(Response(), store, routes=routes))

    async def app(scope, receive, send):
        async with httpx.AsyncClient(transport=transport) as client:
            await client.post("http://inner/", headers={"X-Context-ID": "other"})
        await stream(scope, receive, send)

    assert (await call_asgi(asgi.ContextMiddleware(app, store))).endswith(b'event: done\ndata: {"id": "chat"}\n\n')


@pytest.mark.parametrize("routes", [{}, {"/": None}])
def test_a_call_to_a_wsgi_application_in_this_process_leaves_the_request_its_turn(sync_store, routes):
    def inner(environ, start_response):
        start_response("200 OK", [])
        return []

    def app(environ, start_response):
        with httpx.Client(
            transport=httpx.WSGITransport(wsgi.ContextMiddleware(inner, sync_store, routes=routes))
        ) as to:
            to.post("http://inner/", headers={"X-Context-ID": "other"})
        start_response("200 OK", [*sse.HEADERS.items()])
        return sse.events([])

    assert call_wsgi(wsgi.ContextMiddleware(app, sync_store))[0] == b'event: done\ndata: {"id": "chat"}\n\n'


@pytest.mark.parametrize(("method", "has_turn"), [("GET", False), ("HEAD", False), ("POST", True)])
async def test_a_route_for_get_covers_head(store, method, has_turn):
    app = asgi.ContextMiddleware(Response(), store, routes={"GET /health": None})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        assert ("X-Context-ID" in (await client.request(method, "http://app/health")).headers) == has_turn


async def test_a_refused_handshake_commits_as_any_403_does(store):
    async def refuse(socket):
        gridctx.current().messages.append("wrong PIN")
        raise WebSocketException(1008)  # Starlette closes the socket, and the server answers 403

    await call_asgi(asgi.ContextMiddleware(Starlette(routes=[WebSocketRoute("/", refuse)]), store), type="websocket")
    assert await store.tail("chat", 5) == ["wrong PIN"]


async def test_a_responses_headers_may_be_any_iterable(store):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": iter([(b"etag", b"1")])})
        await send({"type": "http.response.body"})

    async with httpx.AsyncClient(transport=httpx.ASGITransport(asgi.ContextMiddleware(app, store))) as client:
        assert (await client.get("http://app/")).headers["ETag"] == "1"


async def test_a_request_with_a_key_and_an_empty_body_outlives_its_client(store):
    has_gone = False

    async def receive():  # as uvicorn's, which drops what is unread once the client has gone
        return {"type": "http.disconnect" if has_gone else "http.request"}

    async def app(scope, receive, send):
        nonlocal has_gone
        has_gone = True
        await stream(scope, receive, send)

    headers = [(b"idempotency-key", b"k"), (b"content-length", b"0")]
    await call_asgi(asgi.ContextMiddleware(app, store), headers, receive=receive, asgi={"spec_version": "2.3"})
    assert await store.tail("chat", 5) == [{"content": "abc"}]


async def test_an_asgi_upload_that_breaks_off_does_not_use_up_its_key(store):
    async def app(scope, receive, send):
        gridctx.current().state["asked"] = True
        await Response(await Request(scope, receive).body())(scope, receive, send)

    async def post(*messages):
        arriving = asyncio.Queue()
        for message in messages:
            arriving.put_nowait({"type": "http.request"} | message)
        headers = [(b"idempotency-key", b"k"), (b"content-length", b"5")]
        return await call_asgi(asgi.ContextMiddleware(app, store, on_error="save"), headers, receive=arriving.get)

    assert b"shorter" in await post({"body": b"He", "more_body": True}, {"type": "http.disconnect"})
    assert await post({"body": b"Hello"}) == b"Hello"


def test_a_wsgi_upload_that_breaks_off_does_not_use_up_its_key(sync_store):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [environ["wsgi.input"].read(5)]

    def post(body):
        variables = {"HTTP_IDEMPOTENCY_KEY": "k", "CONTENT_LENGTH": "5", "wsgi.input": io.BytesIO(body)}
        return call_wsgi(wsgi.ContextMiddleware(app, sync_store), **variables)

    assert post(b"He")[1] == ["400 Bad Request"]
    assert post(b"Hello") == (b"Hello", ["200 OK"])


def test_a_refusal_of_a_head_request_has_no_body(sync_store):
    app = wsgi.ContextMiddleware(None, sync_store, owner=lambda _: None)
    assert call_wsgi(app, REQUEST_METHOD="HEAD") == (b"", ["401 Unauthorized"])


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
            {"ttl": "an hour"},
            {"routes": ["/health"]},
            {"routes": {"health": None}},
            {"routes": {"/chats/{id}": None}},
            {"routes": {"/health": False}},
            {"routes": {"/stop": {"lock": "no"}}},
        ]:
            with pytest.raises(gridctx.InvalidError):
                middleware.ContextMiddleware(None, **{"store": right} | arguments)


def test_a_problems_title_is_a_public_error():
    class OddError(gridctx.TooLargeError):
        pass

    assert json.loads(problem(OddError("no")).body)["title"] == "TooLargeError"
