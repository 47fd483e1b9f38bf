"""`gridctx serve`."""

import asyncio
import logging
import signal

from aiohttp import web
from aiohttp.http import HttpProcessingError

import gridctx
from gridctx.cli.errors import CommandError
from gridctx.server import Limits, list_tokens, make_app
from gridctx.server.local import is_loopback

_DRAIN_SECONDS = 20

log = logging.getLogger(__name__)


def serve(host: str, port: int, require_tokens: bool, audit_days: float, **limits: int | None) -> None:
    if not 0 <= port <= 65535:
        raise CommandError("a port is a number from 0 to 65535")
    try:
        given = Limits(**{name: value for name, value in limits.items() if value is not None})
        asyncio.run(_serve(host, port, require_tokens or not is_loopback(host), audit_days, given))
    except (gridctx.GridctxError, ImportError) as error:
        raise CommandError(str(error)) from None


async def _serve(host: str, port: int, require_tokens: bool, audit_days: float, limits: Limits) -> None:
    store = gridctx.connect(handle_sigterm=False)
    app = make_app(store, limits=limits, require_tokens=require_tokens, audit_days=audit_days)
    async with store:
        has_tokens = bool(await list_tokens(store))
        if require_tokens and not has_tokens:
            raise CommandError(
                "the store has no tokens, which --require-tokens and any address but loopback need; "
                "make one with `gridctx token create NAME --role admin`"
            )
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)  # paths hold users' ids
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port).start()
            address, port = runner.addresses[0][:2]
            log.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
            if not has_tokens:
                log.info("No tokens yet: every program on this machine is an admin. See `gridctx token create`.")
            await stop.wait()
        finally:
            await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its faulty line, which may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
