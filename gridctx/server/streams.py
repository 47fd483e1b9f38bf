"""Answers that stay open, as server-sent events. Each ends with its token, its replica or its client."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from aiohttp import web

from gridctx.runtime.cancellation import cancel_and_wait, has_failed
from gridctx.server.base_service import secret_of
from gridctx.server.request_state import Call
from gridctx.server.responses import HttpError, describe_error
from gridctx.server.tokens import FRESH_FOR, unauthenticated
from gridctx.web.sse import HEADERS

HEARTBEAT = 15.0
_STALLED_AFTER = 10.0


async def send_events(call: Call, events: AsyncGenerator[bytes]) -> web.StreamResponse:
    """Send them until they end. If they raise, or may not go on, the last event is `error`."""
    response = web.StreamResponse(headers=HEADERS)
    with suppress(ConnectionError):
        await response.prepare(call.request)
        async with aclosing(events), aclosing(_watched(call, events)) as watched:
            async for data in watched:
                await send(call.request, response, data)
    return response


async def check_still_authorized(call: Call) -> None:
    """Refuse to go on with a long request whose token has been revoked, or whose replica is stopping."""
    if (await call.service.tokens.find(secret_of(call.request))).revoked_at:
        raise unauthenticated()
    if call.service.stopping.is_set():
        raise stopping()


def stopping() -> HttpError:
    return HttpError(503, "Stopping", "this replica is stopping; go on with another")


async def _watched(call: Call, events: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    coming = asyncio.ensure_future(anext(events, None))
    stopped = asyncio.ensure_future(call.service.stopping.wait())
    last_sent = time.monotonic()
    try:
        while call.request.transport:
            await asyncio.wait([coming, stopped], timeout=FRESH_FOR / 2, return_when=asyncio.FIRST_COMPLETED)
            if coming.done() and coming.result() is None:
                return
            await check_still_authorized(call)
            if coming.done() and (data := coming.result()):
                yield data
                coming, last_sent = asyncio.ensure_future(anext(events, None)), time.monotonic()
            elif time.monotonic() - last_sent >= HEARTBEAT:
                yield b": heartbeat\n\n"
                last_sent = time.monotonic()
    except Exception as error:
        if isinstance(error, HttpError) and error.outcome:
            call.entry.outcome, call.entry.time = error.outcome, datetime.now(UTC)
        yield b"event: error\ndata: %s\n\n" % describe_error(error).body
    finally:
        coming.add_done_callback(has_failed)  # so that asyncio does not log a late failure
        await cancel_and_wait([coming, stopped])


async def send(request: web.Request, response: web.StreamResponse, data: bytes) -> None:
    try:
        async with asyncio.timeout(_STALLED_AFTER):
            await response.write(data)
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionError("the client has stopped reading") from None
