"""Run the refund assistant: all three services, or one of them. GRIDCTX_* variables configure their store."""

import argparse
import logging
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from aiohttp import web

import gridctx
from examples.refund import gateway, orders, refunds
from examples.refund.provider import Provider


def make_app(service: str, arguments: argparse.Namespace) -> web.Application:
    match service:
        case "gateway":
            return gateway.make_app(arguments.orders, arguments.refunds)
        case "orders":
            return orders.make_app(gridctx.connect(service="orders"))
        case "refunds":
            return refunds.make_app(gridctx.connect(service="refunds"), Provider(arguments.ledger))
    # The gateway, with the other two in its process, on free ports.
    listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in ("orders", "refunds")}
    app = gateway.make_app(*(f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners.values()))
    app.cleanup_ctx.extend(partial(serve, make_app(name, arguments), listener) for name, listener in listeners.items())
    return app


async def serve(app: web.Application, listener: socket.socket, beside: web.Application) -> AsyncIterator[None]:
    runner = web.AppRunner(app)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    yield
    await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.refund", description=__doc__)
    parser.add_argument("service", nargs="?", default="all", choices=["all", "gateway", "orders", "refunds"])
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8080, help="default: %(default)s")
    parser.add_argument("--orders", metavar="URL", help="where a gateway finds the order service")
    parser.add_argument("--refunds", metavar="URL", help="where a gateway finds the refund service")
    parser.add_argument("--ledger", type=Path, default="ledger.db", help="the provider's file; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.service == "gateway" and not (arguments.orders and arguments.refunds):
        parser.error("a gateway needs --orders and --refunds")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        web.run_app(make_app(arguments.service, arguments), host=arguments.host, port=arguments.port)
    except (gridctx.GridctxError, OSError, OverflowError, sqlite3.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
