"""The gateway, which the customer talks to. The middleware gives it a locked turn, and answers repeats for it."""

import json
from collections.abc import AsyncIterator
from functools import partial

from aiohttp import web

import gridctx
from examples.refund.flow import make_flow
from examples.refund.service import make_service
from examples.refund.tools import Toolbox
from gridctx.dialog import Flow
from gridctx.web import sse
from gridctx.web.aiohttp import turn_options

FLOW = web.AppKey("flow", Flow)


async def chat(request: web.Request) -> web.Response:
    """Take `{"text": ...}`. Without an `X-Context-ID` it begins a conversation, which the response names."""
    ctx, text = gridctx.current(), await read_text(request)
    ctx.messages.append({"role": "user", "content": text})  # saved before the headers leave
    return web.Response(body=sse.events(answer(request.app[FLOW], ctx, text)), headers=sse.HEADERS)


async def answer(flow: Flow, ctx: gridctx.Context, text: str) -> AsyncIterator[str]:
    """Yield each sentence as the flow says it, while the step runs on."""
    said = []
    async for sentence in flow.stream(ctx, text):
        said.append(sentence)
        yield sentence
    ctx.messages.append({"role": "assistant", "content": " ".join(said)})


@turn_options(create=False)
async def show(request: web.Request) -> web.Response:
    return web.json_response(gridctx.current().to_dict(), dumps=partial(json.dumps, default=str, indent=2))


async def read_text(request: web.Request) -> str:
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError):
        body = None
    match body:
        case {"text": str(text)} if text.strip():
            return text.strip()
    raise web.HTTPBadRequest(text='Send JSON such as {"text": "Why has my refund not arrived?"}\n')


def make_app(orders_url: str, refunds_url: str) -> web.Application:
    async def with_flow(app: web.Application) -> AsyncIterator[None]:
        async with Toolbox(orders_url) as orders, Toolbox(refunds_url) as refunds:
            app[FLOW] = make_flow(orders, refunds)
            yield

    app = make_service(gridctx.connect(service="gateway"), web.post("/chat", chat), web.get("/chat", show))
    app.cleanup_ctx.append(with_flow)
    return app
