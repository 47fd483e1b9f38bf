"""The hooks of each HTTP client, against a real callee."""

import asyncio
import json
import types
from contextlib import ExitStack

import aiohttp
import httpx
import httpx2
import pytest
from aiohttp import web

import gridctx
import gridctx.web.aiohttp
import gridctx.web.httpx
from gridctx.web.aiohttp import exempt, middleware
from tests.web.conftest import Site


@pytest.fixture
async def callee():
    """It listens on two ports, of which the tests list only the first."""
    callee = types.SimpleNamespace(store=gridctx.connect(archive="memory://"), seen=[])

    async def tool(request):
        ctx = gridctx.current()
        callee.seen.append(list(ctx.messages))
        ctx.messages.append("result")
        ctx.slots.update(request.query)
        return web.Response(text="ok")

    async def stream(request):
        async def body():
            yield b"first"
            await asyncio.sleep(0.1)
            await tool(request)

        return web.Response(body=body())

    @exempt
    async def echo(request):
        return web.json_response(
            {k.lower(): v for k, v in request.headers.items() if k.lower().startswith(("x-", "tr"))}
        )

    @exempt
    async def away(request):
        raise web.HTTPTemporaryRedirect(f"{callee.other}/echo")

    app = web.Application(middlewares=[middleware(callee.store)])
    app.add_routes([web.post(f"/{handler.__name__}", handler) for handler in (tool, stream, echo, away)])
    await (runner := web.AppRunner(app)).setup()
    for _ in range(2):
        await web.TCPSite(runner, "127.0.0.1", 0).start()
    callee.url, callee.other = (f"http://127.0.0.1:{address[1]}" for address in runner.addresses)
    yield callee
    await runner.cleanup()
    await callee.store.close()


@pytest.fixture(params=["aiohttp", "aiohttp, streaming", "httpx", "httpx, streaming", "httpx2"])
def post(request, callee):
    async def post(url, headers=None, hosts=None):
        hosts = hosts or [callee.url]
        if request.param.startswith("aiohttp"):
            async with aiohttp.ClientSession(middlewares=[gridctx.web.aiohttp.propagate(hosts)]) as client:
                if request.param == "aiohttp":
                    return await (await client.post(url, headers=headers)).read()
                async with client.post(url, headers=headers) as response:
                    return b"".join([line async for line in response.content])
        library = httpx2 if request.param == "httpx2" else httpx
        hooks = gridctx.web.httpx.propagate(hosts)
        async with library.AsyncClient(
            event_hooks=hooks, follow_redirects=True, trust_env=False, verify=False
        ) as client:
            if request.param != "httpx, streaming":
                return (await client.post(url, headers=headers)).content
            async with client.stream("POST", url, headers=headers) as response:
                return b"".join([chunk async for chunk in response.aiter_bytes()])

    return post


@pytest.mark.parametrize("route", ["tool", "stream"])
async def test_a_call_saves_first_and_refreshes_afterwards(callee, post, route):
    async with callee.store.open("chat", lock=True) as ctx:
        ctx.messages.append("call")
        await post(f"{callee.url}/{route}")
        assert (callee.seen, ctx.messages) == ([["call"]], ["call", "result"])
        await asyncio.gather(*(post(f"{callee.url}/{route}?{name}=1") for name in "abc"))
        assert (len(ctx.messages), ctx.slots) == (5, dict.fromkeys("abc", "1"))


async def test_only_listed_hosts_learn_of_the_context(callee, post):
    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    assert json.loads(await post(f"{callee.url}/echo")) == {}  # no turn is open
    async with callee.store.open("chat", caller={"traceparent": trace}) as ctx:
        ctx.messages.append("unsaved")
        assert json.loads(await post(f"{callee.other}/echo", {"X-Context-ID": "chat"})) == {}
        assert json.loads(await post(f"{callee.url}/echo", {"X-Context-ID": "other"})) == {"x-context-id": "other"}
        assert ctx.version == 0
        sent = json.loads(await post(f"{callee.url}/echo"))
        assert (sent["x-context-id"], sent["traceparent"], "x-context-segment" in sent) == ("chat", trace, True)
        assert json.loads(await post(f"{callee.url}/away")) == {}


async def test_a_call_whose_turn_cannot_be_saved_or_named_is_not_made(callee, post):
    async with callee.store.open("chat") as ctx:
        ctx.messages.append(object())
        with pytest.raises(gridctx.InvalidError, match="cannot store"):
            await post(f"{callee.url}/tool")
        ctx.messages.clear()
    for id in ("чат", " padded"):
        async with callee.store.open(id):
            with pytest.raises(gridctx.InvalidError, match="ASCII"):
                await post(f"{callee.url}/tool")
    assert callee.seen == []


@pytest.mark.parametrize(
    ("entry", "listed", "unlisted"),
    [
        ("Orders", ["http://orders", "https://ORDERS:8443"], ["http://orders.example", "http://my-orders"]),
        ("orders:80", ["http://orders"], ["https://orders", "http://orders:8080", "http://orders:80@other"]),
        ("https://orders/", ["https://orders:443/x"], ["http://orders", "http://orders:443", "https://orders:8443"]),
        ("*.svc.local", ["http://a.b.svc.local"], ["http://svc.local", "http://asvc.local", "http://a.svc.local.x"]),
        ("[::1]:81", ["http://[::1]:81"], ["http://[::1]"]),
    ],
)
def test_hosts_are_matched_exactly(entry, listed, unlisted):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json="X-Context-ID" in request.headers))
    client = httpx.Client(transport=transport, event_hooks=gridctx.web.httpx.propagate_sync([entry]))
    with gridctx.connect_sync(archive="memory://") as store, store.open():
        assert [url for url in listed + unlisted if client.get(url).json()] == listed


@pytest.mark.parametrize("hosts", ["orders", None, ["*"], ["http://orders/path"], [""], [7]])
def test_a_bad_list_of_hosts_is_refused(hosts):
    with pytest.raises(gridctx.InvalidError, match="host"):
        gridctx.web.aiohttp.propagate(hosts)


async def test_a_chain_through_three_frameworks_on_the_real_cluster(cluster, tmp_path):
    addresses = f"{cluster.grid}?store=tests", cluster.archive
    variables = dict(zip(("GRIDCTX_GRID", "GRIDCTX_ARCHIVE"), addresses, strict=True))
    with ExitStack() as stack:
        names = ("aiohttp", "fastapi", "flask")
        gateway, orders, refunds = (stack.enter_context(Site(tmp_path / name, name, 2, variables)) for name in names)
        async with gridctx.connect(*addresses, timeout=30) as store, aiohttp.ClientSession() as client:
            for last, status, chain in [
                ("refunds", 200, ["aiohttp", "fastapi.1", "flask.1.1 done", "fastapi.1 done", "aiohttp done"]),
                ("crash", 500, ["aiohttp", "fastapi.1"]),
            ]:
                id = f"{tmp_path.name}-{last}"
                calls = ["gateway", [orders.url, ["orders", [refunds.url, [last]]]]]
                response = await client.post(f"{gateway.url}/call", json=calls, headers={"X-Context-ID": id})
                assert response.status == status
                assert [c.service + c.segment[8:] + " done" * c.finished for c in await store.history(id)] == chain
