"""Running an HTTP server until a signal, for `gridctx serve` and `gridctx mcp --http`."""

import asyncio
import logging
import signal
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

import gridctx
from gridctx.cli.errors import CommandError
from gridctx.cli.stores import unopened_tiers
from gridctx.server import list_tokens
from gridctx.server.local import is_loopback

_DRAIN_SECONDS = 20

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Listener:
    host: str
    port: int
    require_tokens: bool

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise CommandError("a port is a number from 0 to 65535")
        self.require_tokens = self.require_tokens or not is_loopback(self.host)

    async def check_tokens(self, store: gridctx.Store, role: str) -> str | None:
        """Return the warning for a store that has none. `role` is the most that the server has a use for."""
        if await list_tokens(store):
            return None
        if self.require_tokens:
            raise CommandError(
                "the store has no tokens, which --require-tokens and any address but loopback need; "
                f"make one with `gridctx token create NAME --role {role}`"
            )
        return (
            f"No tokens yet in {unopened_tiers()[1].address}: every program on this machine has the role {role}. "
            "See `gridctx token create`."
        )

    async def serve(self, app: web.Application, warning: str | None, path: str = "") -> None:
        on_signals((stop := asyncio.Event()).set)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)  # paths hold users' ids
        await runner.setup()
        try:
            await web.TCPSite(runner, self.host, self.port).start()
            address, port = runner.addresses[0][:2]
            log.info("Serving on http://%s:%d%s", f"[{address}]" if ":" in address else address, port, path)
            if warning:
                log.info(warning)
            await stop.wait()
        finally:
            await runner.cleanup()


def on_signals(stop: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its faulty line, which may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
