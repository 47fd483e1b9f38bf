"""The aiohttp application."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry

from gridctx import GridctxError, InvalidError, Store
from gridctx.server import audit
from gridctx.server.calls import Service
from gridctx.server.console import add_console
from gridctx.server.gate import respond, serve
from gridctx.server.limits import Limits
from gridctx.server.local import why_not_local
from gridctx.server.replies import describe_error
from gridctx.server.routes import ROUTES
from gridctx.web._http import refusal

SERVICE = web.AppKey("gridctx_service", Service)


def make_app(
    store: Store,
    *,
    registry: CollectorRegistry | None = None,
    limits: Limits | None = None,
    require_tokens: bool = False,
    audit_days: float = audit.DAYS,
) -> web.Application:
    """Return the service for a store, which the caller closes. `registry` is the one that the store was given.

    While the store has never had a token, requests from this machine need none, unless `require_tokens` is set.
    """
    if store.owner is not None:
        raise InvalidError("the service needs the whole store, not a view for one owner")
    if not 0 < audit_days <= 36500:
        raise InvalidError("the audit log must be kept for over 0 days, and 36500 at most")
    limits = limits or Limits()
    app = web.Application(client_max_size=limits.body, middlewares=[_guard], handler_args={"auto_decompress": False})
    app[SERVICE] = service = Service(store, registry, limits, require_tokens, audit_days)
    resources = {path: app.router.add_resource(path.replace("{id}", "{id:[^/]+}")) for path in _paths()}
    for route in ROUTES:
        resources[route.path].add_route(route.method, partial(serve, service, route))
    add_console(app)
    app.on_response_prepare.append(_add_headers)
    app.on_shutdown.append(_end_feeds)
    app.on_cleanup.append(_close_log)
    return app


def _paths() -> list[str]:
    return list(dict.fromkeys(route.path for route in ROUTES))


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keep an open service to this machine, console and all, and put the router's errors as problems."""
    service = request.app[SERVICE]
    try:
        if (reason := why_not_local(request)) and await service.tokens.is_open():
            service.audit.refuse(audit.Entry(action="connect", address=request.remote, outcome="unauthenticated"))
            detail = f"the service has no tokens, so it takes only local requests; {reason}"
            return respond(refusal(403, "Forbidden", detail))
        return await handler(request)
    except GridctxError as error:
        return respond(describe_error(error))
    except web.HTTPClientError as error:
        reply = refusal(error.status, error.reason.replace(" ", ""), "there is no such route; see /openapi.json")
        reply.headers.update({"Allow": error.headers["Allow"]} if "Allow" in error.headers else {})
        return respond(reply)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.setdefault("X-Content-Type-Options", "nosniff")


async def _end_feeds(app: web.Application) -> None:
    app[SERVICE].stopping.set()


async def _close_log(app: web.Application) -> None:
    await app[SERVICE].audit.close()
