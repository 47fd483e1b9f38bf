"""What is aiohttp's own, with and without cancellation of handlers whose client has gone."""

import asyncio
import types
from contextlib import nullcontext

import aiohttp
import pytest
from aiohttp import web
from prometheus_client import CollectorRegistry

import gridctx
from gridctx.backends.memory import MemoryArchive, MemoryGrid
from gridctx.chain.keys import make_key
from gridctx.tiers.archive import ArchivedHead
from gridctx.web import next_turn, sse
from gridctx.web.aiohttp import CONTEXT, exempt, metrics_handler, middleware, turn_options
from tests.world import ArchiveWire, GridWire

ID = {"X-Context-ID": "chat"}


@pytest.fixture(params=[False, True], ids=["handlers run on", "handlers are cancelled"])
async def site(request):
    """`await site.serve(handler)` answers every request with it, and returns a client."""
    site = types.SimpleNamespace(registry=CollectorRegistry())
    site.grid, site.archive = GridWire(MemoryGrid()), ArchiveWire(MemoryArchive())
    closers = []

    async def serve(handler=None, *, routes=(), outside=(), inside=(), **arguments):
        app = web.Application(middlewares=[*outside, middleware(site.store, **arguments), *inside])
        app.add_routes([web.route("*", "/", handler)] if handler else routes)
        runner = web.AppRunner(app, handler_cancellation=request.param)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        client = aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}")
        closers.extend([client.close, runner.cleanup])
        return client

    async def messages(id="chat"):
        return context.messages if (context := await site.store.get(id)) else None

    site.serve, site.messages = serve, messages
    site.store = gridctx.connect(site.grid, site.archive, registry=site.registry, max_context_bytes=10_000)
    yield site
    for close in [*closers, site.store.close]:
        await close()


def note(what):
    gridctx.current().messages.append(what)


async def chat(request):
    assert request[CONTEXT] is gridctx.current()
    note(await request.text())
    return web.json_response(gridctx.current().messages)


async def test_two_ids_are_a_400_that_reaches_no_tier(site):
    response = await (await site.serve(chat)).post("/", headers=[("X-Context-ID", id) for id in ("one", "two")])
    assert (response.status, site.grid.calls) == (400, [])


async def plain(request):
    note("saved")
    return web.Response(text="body")


async def stream(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"chunk")
    note("saved")
    return response


async def finished_stream(request):
    response = await stream(request)
    await response.write_eof()
    await asyncio.sleep(0.2)  # the client has its answer before the handler returns
    return response


async def generated(request):
    async def body():
        yield b"chunk"
        note("saved")

    return web.Response(body=body())


@pytest.mark.parametrize("headers", [ID, {}], ids=["given", "minted"])
@pytest.mark.parametrize("handler", [stream, finished_stream])
async def test_a_stream_that_the_handler_writes_has_the_id_and_ends_after_its_save(site, handler, headers):
    response = await (await site.serve(handler)).get("/", headers=headers, allow_redirects=False)
    await response.read()
    assert response.status in (200, 303)
    assert await site.messages(response.headers["X-Context-ID"]) == ["saved"]


async def test_a_websocket_has_the_id_and_is_saved_without_holding_the_lock(site):
    async def socket(request):
        note("opened")
        await (connection := web.WebSocketResponse()).prepare(request)
        async for message in connection:
            note(message.data)
        return connection

    async with (await site.serve(socket)).ws_connect("/") as connection:
        id = connection._response.headers["X-Context-ID"]
        assert await site.messages(id) == ["opened"]
        await site.store.append(id, "locked", lock=True, lock_wait=0)
        await connection.send_str("said")
    async for commit in site.store.watch(id, since=2):
        assert commit.messages == ["said"]
        break


async def test_a_failed_save_is_never_the_200_of_a_stream(site):
    async def too_much(request):
        note("x" * 20_000)
        return await stream(request)

    response = await (await site.serve(too_much)).post("/", headers=ID, allow_redirects=False)
    assert (response.status, (await response.json())["title"]) == (413, "TooLargeError")
    assert response.headers["X-Context-ID"] == "chat"


@pytest.mark.parametrize("ends_it", [False, True])
async def test_a_save_that_fails_after_a_stream_has_begun_breaks_the_stream(site, ends_it):
    async def too_much(request):
        response = await stream(request)
        note("x" * 20_000)
        if ends_it:
            await response.write_eof()
        return response

    response = await (await site.serve(too_much)).post("/", headers=ID)
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()


async def test_the_archive_has_each_turn_when_its_response_comes(site):
    client = await site.serve(chat)
    for _ in range(3):
        assert (await client.post("/", headers=ID)).status == 200
        archived = ArchivedHead.of(site.archive.tier.heads[make_key("", "chat")]).head
        assert archived.version == (await site.store.get("chat")).version
    assert archived.version == 3
    assert (await site.store.inspect("chat")).status == "active"


async def test_requests_go_on_without_the_grid(site):
    client = await site.serve(chat)
    await client.post("/", headers=ID)
    site.grid.state = "down"
    assert (await client.post("/", headers=ID)).status == 200
    assert (await site.store.get("chat")).version == 2


async def test_an_outage_is_a_503_that_names_no_server(site, caplog):
    site.store = gridctx.connect(site.grid, site.archive, timeout=0.2)
    site.archive.state = "down"
    response = await (await site.serve(chat)).post("/", headers=ID)
    assert (response.status, response.headers["X-Context-ID"]) == (503, "chat")
    assert "memory://" in caplog.text
    assert "memory://" not in await response.text()


async def test_the_question_survives_a_disconnect_and_the_next_turn_works(site):
    async def endless(request):
        if not await request.text():
            return await chat(request)
        note("question")
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"chunk\n")
            await asyncio.sleep(0.01)

    client = await site.serve(endless, lock_wait=60)
    response = await client.post("/", data="go", headers=ID)
    assert [await response.content.readline() for _ in range(2)] == [b"chunk\n"] * 2
    response.close()
    assert await (await client.post("/", headers=ID)).json() == ["question", ""]


async def test_unsafe_methods_take_the_lock_unless_the_route_says_otherwise(site):
    class Mixed(web.View):
        async def put(self):
            return await plain(self.request)

        @turn_options(lock=False)
        async def post(self):
            return await plain(self.request)

    client = await site.serve(routes=[web.route("*", "/", plain), web.view("/view", Mixed)])
    async with site.store.open("chat", lock=True):
        requests = [("GET", "/"), ("POST", "/view"), ("POST", "/"), ("DELETE", "/"), ("PUT", "/view")]
        responses = await asyncio.gather(*(client.request(*request, headers=ID) for request in requests))
    assert [response.status for response in responses] == [200, 200, 409, 409, 409]
    assert responses[2].headers["Retry-After"] == "1"
    assert site.registry.get_sample_value("gridctx_lock_wait_seconds_count", {"outcome": "refused"}) == 3


@pytest.mark.parametrize("kind", ["plain", "written", "compressed", "generated"])
async def test_a_request_with_a_key_outlives_its_client(site, kind):
    calls, has_begun, has_gone = [], asyncio.Event(), asyncio.Event()

    async def words():
        calls.append("model")
        has_begun.set()
        await has_gone.wait()
        for word in (b"a ", b"costly ", b"reply"):
            await asyncio.sleep(0.02)
            yield word
        note("reply")

    async def handler(request):
        if kind == "plain":
            return web.Response(body=b"".join([word async for word in words()]))
        if kind == "generated":
            return web.Response(body=words())
        response = web.StreamResponse()
        if kind == "compressed":
            response.enable_compression()
        async for word in words():
            await response.prepare(request)
            await response.write(word)
        return response

    async def ask():
        async with client.post("/", headers=ID | {"Idempotency-Key": "k"}) as response:
            return await response.read()

    client = await site.serve(handler)
    first = asyncio.create_task(ask())
    await has_begun.wait()
    first.cancel()
    has_gone.set()
    assert (await ask(), calls, await site.messages()) == (b"a costly reply", ["model"], ["reply"])


async def test_a_body_that_is_given_as_text_is_replayed(site):
    async def handler(request):
        note("asked")
        return web.Response(body="héllo")

    client = await site.serve(handler)
    answers = [await (await client.post("/", headers=ID | {"Idempotency-Key": "k"})).text() for _ in range(2)]
    assert (answers, await site.messages()) == (["héllo"] * 2, ["asked"])


async def test_a_key_leaves_the_body_to_the_handler_and_a_socket_never_holds_the_lock(site):
    async def echo(request):
        if request.method == "POST":
            return web.Response(body=await request.clone().content.read())
        await (connection := web.WebSocketResponse()).prepare(request)
        async with next_turn():
            await connection.send_str("had the lock")
        return connection

    client = await site.serve(echo, lock=True)
    assert (
        await (await client.post("/", data="x" * 300_000, headers=ID | {"Idempotency-Key": "k"})).text()
        == "x" * 300_000
    )
    async with client.ws_connect("/") as connection:
        assert await connection.receive_str() == "had the lock"


async def test_health_checks_metrics_files_and_preflights_create_nothing(site, tmp_path):
    class Service:
        async def health(self, request):
            return web.Response(text=str(CONTEXT in request))

    (tmp_path / "app.js").touch()
    routes = [web.route("*", "/exempt", exempt(Service().health)), web.route("*", "/unmarked", Service().health)]
    routes += [web.get("/metrics", metrics_handler(site.registry)), web.static("/static", tmp_path)]
    client = await site.serve(routes=routes)
    assert await (await client.post("/exempt", headers={"X-Context-ID": ""})).text() == "False"
    assert await (await client.options("/unmarked", headers={"Access-Control-Request-Method": "PUT"})).text() == "False"
    assert await (await client.get("/unmarked")).text() == "True"
    assert (await client.get("/static/app.js", headers=ID)).status == 200
    assert "gridctx_commits_total 0.0" in await (await client.get("/metrics", headers=ID)).text()
    assert site.grid.calls == []


@pytest.mark.parametrize("place", ["outside", "inside"])
@pytest.mark.parametrize("handler", [plain, stream, finished_stream, generated])
async def test_other_middlewares_may_clone_the_request_and_add_headers(site, handler, place):
    @web.middleware
    async def proxy(request, handler):
        response = await handler(request.clone(scheme="https"))
        response.headers["X-Added"] = "afterwards"
        return response

    response = await (await site.serve(handler, **{place: [proxy]})).post("/")
    await response.read()
    assert await site.messages(response.headers["X-Context-ID"]) == ["saved"]
    assert ("X-Added" in response.headers) == (handler in (plain, generated))


@pytest.mark.parametrize("trouble", ["raises", "cannot be saved", "is dropped", "loses its client"])
async def test_a_generated_body_in_trouble_still_ends_its_turn(site, trouble):
    async def body():
        yield b"chunk"
        note("x" * 20_000 if trouble == "cannot be saved" else "said")
        while trouble == "loses its client":
            await asyncio.sleep(0.01)
            yield b"chunk"
        if trouble == "raises":
            raise RuntimeError

    async def handler(request):
        note("question")
        return web.Response(body=body())

    @web.middleware
    async def replace(request, handler):
        response = await handler(request)
        return web.Response() if trouble == "is dropped" else response

    response = await (await site.serve(handler, outside=[replace])).post("/", headers=ID)
    if trouble == "loses its client":
        response.close()
    elif trouble != "is dropped":
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    async with site.store.open("chat", lock=True, lock_wait=60) as ctx:
        assert ctx.messages == (["question", "said"] if trouble == "loses its client" else ["question"])


@pytest.mark.parametrize("kind", ["written", "events", "socket", "message"])
async def test_edits_are_kept_when_the_client_leaves(site, kind):
    async def words():
        try:
            while True:
                yield "word"
                await asyncio.sleep(0.01)
        finally:
            note("refunded")

    async def handler(request):
        if kind == "events":
            return web.Response(body=sse.events(words()))
        await (response := web.StreamResponse() if kind == "written" else web.WebSocketResponse()).prepare(request)
        async with next_turn() if kind == "message" else nullcontext():
            note("refunded")
            while kind == "written":
                await response.write(b"word")
                await asyncio.sleep(0.01)
            await response.send_str("word")
            await response.receive_str()
        return response

    client = await site.serve(handler)
    if kind in ("socket", "message"):
        async with client.ws_connect("/", headers=ID) as connection:
            await connection.receive_str()
    else:
        async with client.post("/", headers=ID) as response:
            await response.content.readany()
    async with asyncio.timeout(20):
        assert (await anext(site.store.watch("chat", since=0))).messages == ["refunded"]


async def test_decorators_stack_in_any_order(site):
    routes = web.RouteTableDef()

    @turn_options(create=False)
    @routes.post("/")
    @turn_options(lock=False)
    async def handler(request):
        return await plain(request)

    client = await site.serve(routes=routes)
    async with site.store.open("chat", lock=True) as ctx:
        assert (await client.post("/", headers=ID)).status == 404
        ctx.messages.append("created")
        await ctx.save()
        assert (await client.post("/", headers=ID)).status == 200


async def test_mistakes_in_the_server_are_refused_early_or_logged(site, caplog):
    for options in ({"lok": True}, {"key": "same for all"}, {"ttl": "an hour"}):
        with pytest.raises(gridctx.InvalidError, match=next(iter(options))):
            middleware(site.store, **options)

    async def stores_an_object(request):
        note(object())
        return web.Response()

    assert (await (await site.serve(plain, owner=lambda request: 7)).post("/")).status == 500
    assert (await (await site.serve(stores_an_object)).post("/")).status == 400
    assert "must return text" in caplog.text
    assert "cannot store messages[0]" in caplog.text
