"""Running a command's coroutine until it ends, or until Ctrl-C or SIGTERM.

Outside an event loop, either signal raises `KeyboardInterrupt`. Inside one, that could strike between a future's result
and the waking of its task, and the loop would then wait for that task for ever. So there a signal cancels the work.
"""

import asyncio
import signal
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from gridctx.cli.output import discard_if_stalled

T = TypeVar("T")

_ECHO_SECONDS = 1  # `timeout` signals its child and then its whole group, which is one request to stop


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """After a signal, let the work clean up, and raise `KeyboardInterrupt`. A later one ends the process at once."""
    stopped_at: float | None = None

    async def watched() -> T:
        task = asyncio.current_task()
        assert task is not None

        def on_signal(number: int, _: object) -> None:
            nonlocal stopped_at
            if stopped_at is None:
                stopped_at = time.monotonic()
                discard_if_stalled()  # or a write that waits for its reader would keep the loop from cancelling
                task.get_loop().call_soon_threadsafe(task.cancel)
            elif time.monotonic() - stopped_at > _ECHO_SECONDS:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, on_signal) for number in heeded}
        try:
            return await work
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    try:
        result = asyncio.run(watched())
    except asyncio.CancelledError:
        if stopped_at is None:
            raise
    if stopped_at is not None:  # even if the work has finished, since its output may be cut short
        raise KeyboardInterrupt
    return result
