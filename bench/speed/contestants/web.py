"""aiohttp applications, each with its client in the same process.

Requests and responses have no bodies: a turn reaches its handler through memory, so that parsing it is not timed.
"""

from aiohttp import ClientSession, web
from aiohttp.typedefs import Middleware

import gridctx
from bench.speed.contestants.interface import Replica
from bench.speed.contestants.store import Gridctx, change
from bench.speed.errors import RunError
from bench.speed.setup import Setup
from bench.workload import Turn
from gridctx.cli.local.ports import HOST
from gridctx.web.aiohttp import middleware

_HEADER = "X-Context-ID"


class EmptyHandler(Replica):
    """No store and no middleware."""

    keeps_content = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._turns: dict[str, Turn] = {}
        self._seen: dict[str, int | None] = {}

    async def open(self) -> None:
        await self._serve()

    async def close(self) -> None:
        await self._session.close()
        await self._runner.cleanup()

    async def take_turn(self, id: str, turn: Turn) -> int | None:
        self._turns[id] = turn
        async with self._session.post("/", headers={_HEADER: id}) as response:
            if response.status != 204:
                raise RunError(f"{id}: HTTP {response.status}")
        return self._seen.pop(id)

    def _handle(self, turn: Turn) -> int | None:
        return None

    async def _serve(self, *middlewares: Middleware) -> None:
        async def handler(request: web.Request) -> web.Response:
            id = request.headers[_HEADER]
            self._seen[id] = self._handle(self._turns.pop(id))
            return web.Response(status=204)

        app = web.Application(middlewares=middlewares)
        app.router.add_post("/", handler)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0).start()
        self._session = ClientSession(f"http://{HOST}:{self._runner.addresses[0][1]}")


class TurnHandler(EmptyHandler, Gridctx):
    """The middleware with its defaults, the lock among them, around a handler that makes the turn's change."""

    keeps_content = True

    async def open(self) -> None:
        await Gridctx.open(self)
        await self._serve(middleware(self.store))

    async def close(self) -> None:
        await EmptyHandler.close(self)
        await Gridctx.close(self)

    def _handle(self, turn: Turn) -> int | None:
        return change(gridctx.current(), turn)


class IdleHandler(TurnHandler):
    """The same middleware around a handler that does nothing, once its first request has created the context."""

    keeps_content = False

    def _handle(self, turn: Turn) -> None:
        if gridctx.current().version == 0:
            super()._handle(turn)
