"""Both ends of a tool call. The call and its result are messages of the context, in OpenAI's form."""

import json
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

import aiohttp
from aiohttp import web

import gridctx
from gridctx.web.aiohttp import propagate

Result = dict[str, Any]
Tool = Callable[..., Awaitable[Result]]


class Toolbox:
    """The gateway's end: the tools of the service at `url`. Use it in `async with`."""

    def __init__(self, url: str) -> None:
        self._url = url

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(total=30)
        self._client = aiohttp.ClientSession(self._url, middlewares=[propagate([self._url])], timeout=timeout)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()

    async def call(self, name: str, **arguments: str) -> Result:
        id = f"call_{secrets.token_hex(8)}"
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        gridctx.current().messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        # `propagate` saves the call before the request, and pulls in the service's commit after it.
        async with self._client.post(f"/{name}", json={"id": id, "arguments": arguments}) as response:
            response.raise_for_status()
            result: Result = await response.json()
            return result


def routes(*tools: Tool) -> list[web.RouteDef]:
    """A service's end: for each tool, a route that runs it in the caller's context, under the caller's lock."""
    return [web.post(f"/{tool.__name__}", partial(run, tool)) for tool in tools]


async def run(tool: Tool, request: web.Request) -> web.Response:
    call = await request.json()
    result = await tool(**call["arguments"])
    gridctx.current().messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return web.json_response(result)
