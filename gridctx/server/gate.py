"""The way of every request to its handler: token, rate, role, input, scope, repeats, audit log."""

from contextlib import suppress
from functools import reduce
from typing import cast

from aiohttp import web

from gridctx import GridctxError, InvalidError, NotFoundError
from gridctx.chain.keys import inner_namespace
from gridctx.metrics import metrics_for
from gridctx.server.audit import Entry
from gridctx.server.calls import NOBODY, Call, Service
from gridctx.server.parsing import read_body, read_parameters
from gridctx.server.repeats import once
from gridctx.server.replies import Refusal, describe_error, forbidden
from gridctx.server.routes import Route
from gridctx.server.tokens import unauthenticated
from gridctx.web import Reply

_REFUSED = ("unauthenticated", "forbidden", "foreign", "limited")
_ABOUT_OUTAGES = ("health", "metrics")
_AUDITED_FIELDS = ("to", "at", "before")  # of a body; never its content, nor the text to redact


async def serve(service: Service, route: Route, request: web.Request) -> web.StreamResponse:
    call = Call(service, request, Entry(action=route.name, address=request.remote))
    try:
        reply = await _answer(call, route)
    except Exception as error:
        reply = describe_error(error, call.key)
        if isinstance(error, Refusal) and error.outcome:
            call.entry.outcome = error.outcome
    if call.entry.outcome in _REFUSED and not call.is_entered:
        _describe(call)
        service.audit.refuse(call.entry)
    return respond(reply) if isinstance(reply, Reply) else reply


def respond(reply: Reply) -> web.Response:
    return web.Response(body=reply.body or None, status=reply.status, headers=reply.headers)


async def _answer(call: Call, route: Route) -> Reply | web.StreamResponse:
    if route.role is None:
        return await route.handler(call)
    with suppress(InvalidError):  # for the audit log; a stranger is only told to bring a token
        call.given = read_parameters(call.request, route.parameters)
    await _admit(call, route)
    if not call.token.has_role(route.role):
        raise forbidden(f"this needs the role {route.role}, and the token is a {call.token.role}'s")
    call.given = call.given or read_parameters(call.request, route.parameters)
    reduce(inner_namespace, call.namespace, "")  # which checks their length in all
    if route.body:
        call.body = await read_body(call.request, route.body, route.body_types)
    if not call.is_in_scope:
        metrics_for(call.service.registry).foreign_accesses.inc()
        call.entry.outcome = "foreign"
    if not route.is_change:
        return await _handle(call, route)
    return await once(call, lambda: _change(call, route))


async def _admit(call: Call, route: Route) -> None:
    service = call.service
    try:
        call.secret = _secret(call.request)
        find = service.tokens.find_or_recall if route.name in _ABOUT_OUTAGES else service.tokens.find
        call.token = await find(call.secret)
        if call.token.revoked_at:
            raise unauthenticated()
    except Refusal:
        service.strangers.admit(call.request.remote)
        raise
    service.rates.admit(call.token.name)


def _secret(request: web.Request) -> str | None:
    match [value.split() for value in request.headers.getall("Authorization", [])]:
        case []:
            return None
        case [[scheme, secret]] if scheme.lower() == "bearer":
            return secret
    raise unauthenticated("Authorization must be `Bearer TOKEN`")


async def _change(call: Call, route: Route) -> Reply:
    _describe(call)
    if route.status == 201:
        new_id = call.body.get("id") or call.body.get("new_id") or call.seed
        call.entry.context = call.entry.context or new_id
        call.entry.detail["new_id"] = new_id
    if not call.is_in_scope:
        return cast(Reply, await _handle(call, route))  # only a feed is a stream
    durable = route.is_final or call.given.get("durability") == "archive"
    async with call.service.audit.change(call.entry, durable=durable):
        call.is_entered = True
        return cast(Reply, await _handle(call, route))


async def _handle(call: Call, route: Route) -> Reply | web.StreamResponse:
    try:
        return await route.handler(call)
    except NotFoundError as error:
        if str(error) == str(call.absent()):  # and not just one of its versions
            await call.note_if_foreign()
        raise


def _describe(call: Call) -> None:
    """Fill in the audit log's entry with what is known of the request."""
    entry = call.entry
    entry.token, entry.owner, entry.context = call.token.name, call.owner, call.given.get("id", entry.context)
    if call.token is not NOBODY or "namespace" in call.given:
        with suppress(GridctxError):
            reduce(inner_namespace, call.namespace, "")  # or a stranger's entry could be of any size
            entry.namespace = list(call.namespace)
    entry.detail |= {field: call.body[field] for field in _AUDITED_FIELDS if field in call.body}
