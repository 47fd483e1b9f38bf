"""The routes that change contexts. Their answers hold no content, so they can be kept for repeats."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

from gridctx import ConflictError, Context, InvalidError, Options, Summary, from_json
from gridctx.chain.tips import parse_place
from gridctx.server.calls import Call
from gridctx.server.parsing import entity_tags
from gridctx.server.replies import Refusal, answer
from gridctx.server.schemas import TIP
from gridctx.values.ops import EMPTY
from gridctx.web import Reply
from gridctx.web._http import ID, SEGMENT, TRACE

_NO_TIP = "0-0-" + "f" * 24  # no context is at it, and one that is absent still gets its 404


async def create(call: Call) -> Reply:
    parts, id = _parts(call), call.new_id("id")
    async with call.store.open(id, **_options(call) | {"create": "only"}) as ctx:
        for part, value in parts.items():
            setattr(ctx, part, value)
    return _created(call, ctx)


async def fork(call: Call) -> Reply:
    id = call.new_id("new_id")
    return _created(call, await call.store.fork(call.id, id, at=call.body.get("at"), **_options(call)))


async def append(call: Call) -> Reply:
    messages = _parts(call)["messages"]
    async with _turn(call) as options:
        options["create"] = call.token.owner is None and "If-Match" not in call.given
        return _written(call, await call.store.append(call.id, *messages, **options))


async def patch(call: Call) -> Reply:
    parts = _parts(call)
    async with _turn(call) as options, call.store.open(call.id, **options | {"on_conflict": "overwrite"}) as ctx:
        for part, value in parts.items():
            setattr(ctx, part, type(EMPTY[part])() if value is None else _merged(getattr(ctx, part), value))
    return _written(call, ctx)


async def revert(call: Call) -> Reply:
    async with _turn(call) as options:
        del options["create"]
        return _written(call, await call.store.revert(call.id, to=call.body["to"], **options))


async def delete(call: Call) -> Reply:
    try:
        existed = await call.store.delete(call.id, expect=await _expected(call))
    except ConflictError:
        raise _has_moved() from None
    if not existed:
        raise call.absent()
    return Reply(b"", 204, {})


async def lock(call: Call) -> Reply:
    holder = f"token {call.token.name}" if call.token.name else "a client of the HTTP service"
    return answer(await call.store.lock(call.id, call.given["seconds"], wait=call.given["wait"], holder=holder))


async def renew(call: Call) -> Reply:
    return answer(await call.store.renew(call.id, call.given[SEGMENT], call.given["seconds"]))


async def unlock(call: Call) -> Reply:
    await call.store.unlock(call.id, call.given[SEGMENT])
    return Reply(b"", 204, {})


async def redact(call: Call) -> Reply:
    call.entry.detail["count"] = count = await call.store.redact(call.id, call.body["text"])
    return answer({"count": count})


async def erase(call: Call) -> Reply:
    """Tokens and the audit log have no owner, and the store never erases them for their age."""
    owner, before, count = call.body.get("owner"), call.body.get("before"), 0
    namespaces: Literal["all"] | None = "all" if call.given["inner"] == "true" else None
    if call.is_in_scope:
        count = await call.store.erase(owner=owner, before=before, namespaces=namespaces)
    call.entry.detail["count"] = count
    return answer({"count": count})


def _options(call: Call) -> Options:
    given = call.given
    options: Options = {"key": f"http-{call.seed}", "ttl": call.ttl}
    if call.token.name:
        options["service"] = call.token.name
    if "durability" in given:
        options["durability"] = given["durability"]
    if caller := {name: given[name] for name in (SEGMENT, TRACE) if name in given}:
        options["caller"] = caller | {ID: call.id} if SEGMENT in caller else caller
    return options


@asynccontextmanager
async def _turn(call: Call) -> AsyncIterator[Options]:
    """Give the options of a locked turn on an existing context, and tell a failed `If-Match` from other conflicts."""
    expect = await _expected(call)
    try:
        yield _options(call) | {"create": False, "lock": True, "lock_wait": call.given["wait"], "expect": expect}
    except ConflictError:
        if expect and not ((now := await call.store.get(call.id)) and now.tip == expect):
            raise _has_moved() from None
        raise


async def _expected(call: Call) -> str | None:
    """Return the one tip that the store is to insist on."""
    tags = entity_tags(call.given.get("If-Match", "*"))
    if "*" in tags:
        return None
    tips = [tag for tag in tags if re.fullmatch(TIP["pattern"], tag)]
    if len(tips) > 1:
        if (now := await call.store.get(call.id)) is None:
            raise call.absent()
        tips = [now.tip] if now.tip in tips else []
    return tips[0] if tips else _NO_TIP


def _has_moved() -> Refusal:
    return Refusal(412, "PreconditionFailed", "the context is not at the tip in If-Match; read it again")


def _parts(call: Call) -> dict[str, Any]:
    parts = {part: from_json(call.body[part], name=part) for part in EMPTY if part in call.body}
    for part, value in parts.items():
        if value is not None and type(value) is not type(EMPTY[part]):
            raise InvalidError(f"{part} must be an object, not a tagged value")
    return parts


def _merged(target: Any, patch: Any) -> Any:
    """JSON Merge Patch (RFC 7396), in place."""
    if type(patch) is not dict:
        return patch
    target = target if type(target) is dict else {}
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = _merged(target.get(key), value)
    return target


def _written(call: Call, done: Context | Summary, status: int = 200) -> Reply:
    """A later tip would let the client's next `If-Match` pass over commits that it has not seen."""
    tip = done.committed or done.tip
    call.entry.detail["version"] = version = parse_place(tip, "tip").version
    return answer({"id": done.id, "version": version, "tip": tip}, status, tip=tip)


def _created(call: Call, done: Context | Summary) -> Reply:
    reply = _written(call, done, 201)
    reply.headers["Location"] = call.location(done.id)
    return reply
