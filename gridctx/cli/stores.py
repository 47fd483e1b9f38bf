"""What `import` and `export` share: the store that the environment names, and waiting for a pipe."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import gridctx
from gridctx.cli.errors import CommandError

T = TypeVar("T")


def missing_file() -> Path | None:
    """The SQLite file that connecting would create."""
    address = os.environ.get("GRIDCTX_ARCHIVE") or os.environ.get("GRIDCTX_GRID") or "sqlite:///gridctx.db"
    scheme, _, name = address.strip().partition(":///")
    path = Path(os.path.expanduser(name)).absolute()
    return path if scheme.lower() == "sqlite" and not path.exists() else None


@asynccontextmanager
async def open_store(namespace: str | None, archive: str | None = None) -> AsyncIterator[gridctx.Store]:
    """It is no janitor, since it lacks the application's `on_miss` and would purge the tombstones that this needs."""
    try:
        async with gridctx.connect(archive=archive, handle_sigterm=False, janitor=False) as store:
            yield store if namespace is None else store.namespace(namespace)
    except (gridctx.GridctxError, ImportError) as error:
        raise CommandError(str(error)) from None


async def in_thread(call: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, it lets the process end while the call waits for a pipe."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
