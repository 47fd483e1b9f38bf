"""For aiohttp: a turn per request in a server, and propagation in a client."""

import asyncio
import functools
import inspect
import logging
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar, Unpack, cast

from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse, WSMessageTypeError, web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CollectorRegistry

from gridctx import Context, GridctxError, InvalidError, Options, Store
from gridctx.protocol.headers import ID, KEY
from gridctx.protocol.responses import Reply
from gridctx.runtime.cancellation import shielded
from gridctx.web._aiohttp_writer import WatchedWriter, detach
from gridctx.web._exchange import Exchange, running
from gridctx.web._metrics import metrics
from gridctx.web._outgoing import AllowedHosts, after_call, before_call, refresh_after
from gridctx.web._request import ID_PARAMETER, Request
from gridctx.web._route_options import check_options, check_shared, choose_view

__all__ = ["CONTEXT", "exempt", "metrics_handler", "middleware", "propagate", "turn_options"]

CONTEXT = web.RequestKey("gridctx", Context)
"""`request[CONTEXT]` is the request's context."""

H = TypeVar("H", bound=Callable[..., Any])

_ROUTE_OPTIONS = "_gridctx_options"

log = logging.getLogger("gridctx")


def middleware(
    store: Store,
    *,
    owner: Callable[[web.Request], str | Awaitable[str | None] | None] | None = None,
    trust_callers: bool = False,
    **options: Unpack[Options],
) -> Middleware:
    """Return a middleware that opens a turn for each request.

    The turn is on the context that `X-Context-ID` names, or else on a new context, and the response has that header.
    The turn is committed before the last byte of the response. An exception, or a status of 500 or more, discards the
    unsaved edits.

    - `store`: a store from `gridctx.connect`.
    - `owner`: a function of the request that returns the user's name. Anyone else's context is a 404 to that user. If
      it returns None, the request gets 401.
    - `trust_callers`: for an inner service, whose callers have checked the user. Every context can then be opened. With
      neither this nor `owner`, every context that has an owner is a 404.
    - `options`: those of `store.open`. By default, requests take the lock unless their method is GET, HEAD, OPTIONS or
      TRACE.

    Raises `InvalidError` for a wrong option, or for both `owner` and `trust_callers`.
    """

    if not isinstance(store, Store):
        raise InvalidError("the middleware needs a store from `gridctx.connect`")
    check_options(store, options)
    store = choose_view(store, has_owner=owner is not None, trust_callers=trust_callers)

    @web.middleware
    async def turn_per_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        running.set(None)
        plain = _as_request(request)
        if plain.is_preflight or (for_route := _route_options(request)) is None:
            return await handler(request)
        exchange = Exchange(store, plain, options, for_route)
        writer = WatchedWriter(request, exchange)

        async def serve() -> web.StreamResponse:
            try:
                if reply := await exchange.open(owner, request):
                    return _respond(reply)
                request[CONTEXT] = cast(Context, exchange.context)
                return await _handle(request, handler, exchange, writer)
            except BaseException as error:
                if reply := await exchange.fail(error):
                    return _respond(reply)
                if not (exchange.has_begun and isinstance(error, GridctxError | web.HTTPException)):
                    raise
                writer.abort()  # aiohttp would write the error's response into the body
                return web.Response(status=error.status)  # for the access log

        return await (_survive_disconnect(serve(), exchange) if KEY in request.headers else serve())

    return turn_per_request


def propagate(hosts: Iterable[str]) -> ClientMiddlewareType:
    """Return a middleware for a `ClientSession`, which passes the current turn on to other services.

    Before a call to one of `hosts`, the turn is saved and its headers are added. After the call, the context is
    refreshed with what the other service has written. No other host gets the headers, even after a redirect.

    Each of `hosts` is like `orders`, `*.svc.local`, `orders:8080` or `https://orders`. Any other form raises
    `InvalidError`.
    """
    listed = AllowedHosts(hosts)

    async def add_context(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        url = request.url
        context = await before_call(listed.has(url.scheme, url.raw_host, url.port), request.headers, is_sync=False)
        response = await handler(request)
        if context:
            try:
                await after_call(context)
            except BaseException:
                response.close()
                raise
            if response.content_length is None:
                refresh_after(context, response, "read", "wait_for_close")
        return response

    return add_context


def exempt(handler: H) -> H:
    """Decorate a handler, a view or a view's method, so that the middleware opens no turn for it."""
    return _mark(handler, None)


def turn_options(**options: Unpack[Options]) -> Callable[[H], H]:
    """Decorate a handler, a view or a view's method with options that override the middleware's, such as `lock=False`.

    Raises `InvalidError` for an unknown option, and for `key`, `expect` and `caller`, which belong to one turn.
    """
    check_shared(options)
    return lambda handler: _mark(handler, options)


def metrics_handler(registry: CollectorRegistry | None = None) -> Handler:
    """Return a handler for `/metrics`. With `PROMETHEUS_MULTIPROC_DIR` set, it serves all workers' metrics."""

    async def serve(request: web.Request) -> web.StreamResponse:
        return _respond(metrics(registry))

    return exempt(serve)


async def _handle(
    request: web.Request, handler: Handler, exchange: Exchange, writer: WatchedWriter
) -> web.StreamResponse:
    try:
        response = await handler(request)
    except web.HTTPException as raised:
        if not exchange.has_begun:  # so it is the answer, as if it had been returned
            await writer.conclude(raised)
        raise
    await writer.conclude(response)
    return response


async def _survive_disconnect(work: Coroutine[Any, Any, web.StreamResponse], exchange: Exchange) -> web.StreamResponse:
    """With `handler_cancellation`, aiohttp cancels a handler whose client has gone."""
    task = detach(work)
    try:
        return await shielded(task)
    except asyncio.CancelledError:
        timer = asyncio.get_running_loop().call_later(exchange.grace_left(), task.cancel)
        task.add_done_callback(lambda _: timer.cancel())
        task.add_done_callback(_log_unseen)
        raise


def _log_unseen(task: "asyncio.Task[Any]") -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, ConnectionError | web.HTTPException):
        log.error("A request failed after its client had gone", exc_info=error)


def _as_request(request: web.Request) -> Request:
    is_socket = request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket"

    def header(name: str) -> Sequence[str]:
        values = request.headers.getall(name, ())
        return request.query.getall(ID_PARAMETER, ()) if is_socket and name == ID and not values else values

    async def peek_at_body() -> bytes:
        if request.content.at_eof():  # an outer middleware has read it
            return await request.read()
        body = await request.content.read()  # `request.read` would take it from a handler that wants the stream
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            request.content.unread_data(body)
        return body

    def is_disconnect(error: BaseException) -> bool:
        has_left = request.transport is None or request.transport.is_closing()
        return has_left and isinstance(error, ConnectionError | asyncio.CancelledError | WSMessageTypeError)

    return Request(request.method, request.path, request.query_string, header, peek_at_body, is_disconnect, is_socket)


def _respond(reply: Reply) -> web.Response:
    return web.Response(body=reply.body, status=reply.status, headers=reply.headers)


def _route_options(request: web.Request) -> Options | None:
    """Return None for a request that gets no turn."""
    if isinstance(request.match_info.route.resource, web.StaticResource):
        return None
    if request.match_info.http_exception:
        return {"lock": False}
    handler = request.match_info.handler
    method = getattr(handler, request.method.lower(), None) if isinstance(handler, type) else None
    return cast(Options | None, getattr(method, _ROUTE_OPTIONS, getattr(handler, _ROUTE_OPTIONS, {})))


def _mark(handler: H, options: Options | None) -> H:
    """Mark the handler itself, so that the order of decorators does not matter."""
    marked: Any = handler
    if inspect.ismethod(handler):  # it takes no attributes

        @functools.wraps(handler)
        async def marked(request: web.Request) -> Any:
            return await handler(request)

    before = getattr(handler, _ROUTE_OPTIONS, None) or {}
    setattr(marked, _ROUTE_OPTIONS, None if options is None else before | options)
    return cast(H, marked)
