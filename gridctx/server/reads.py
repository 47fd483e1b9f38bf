"""The routes that read contexts."""

from gridctx import Inspection, to_json
from gridctx.dialog import window as window_of
from gridctx.server.calls import Call
from gridctx.server.parsing import entity_tags
from gridctx.server.replies import answer
from gridctx.server.tokens import is_reserved
from gridctx.values.ops import EMPTY
from gridctx.web import Reply


async def list_namespaces(call: Call) -> Reply:
    found = [call.namespace + names for names in await call.store.namespaces()]
    return answer({"items": [names for names in found if not is_reserved(names)]})


async def list_contexts(call: Call) -> Reply:
    limit, found = call.given["limit"], []
    if call.is_in_scope:
        found = [summary async for summary in call.store.list(after=call.given.get("after"), limit=limit + 1)]
    return answer({"items": found[:limit], "next": found[limit - 1].cursor if len(found) > limit else None})


async def read(call: Call) -> Reply:
    ctx = await call.store.get(call.id, at=call.given.get("at"))
    if ctx is None:
        raise call.absent()
    if {ctx.tip, "*"} & entity_tags(call.given.get("If-None-Match", "")):
        return Reply(b"", 304, {"ETag": f'"{ctx.tip}"'})
    data = ctx.to_dict()
    return answer(data | {part: to_json(data[part], name=part) for part in EMPTY}, tip=ctx.tip)


async def tail(call: Call) -> Reply:
    return answer({"items": to_json(await call.store.tail(call.id, call.given["last"]), name="messages")})


async def window(call: Call) -> Reply:
    ctx = await call.store.get(call.id)
    if ctx is None:
        raise call.absent()
    return answer({"items": to_json(window_of(ctx, call.given["max_tokens"]), name="messages")})


async def history(call: Call) -> Reply:
    commits = await call.store.history(call.id, since=call.given.get("since"), limit=call.given["limit"])
    return answer({"items": commits})


async def inspect(call: Call) -> Reply:
    found = await call.store.inspect(call.id) if call.is_in_scope else Inspection(id=call.id, status="unknown")
    if found.status == "unknown":
        await call.note_if_foreign()
    return answer(found)
