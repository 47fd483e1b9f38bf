"""Running a command's coroutine, so that SIGTERM ends it as Ctrl-C does.

Outside an event loop, either signal raises `KeyboardInterrupt`. Inside one, that could strike between a future's result
and the waking of its task, and the loop would then wait for that task for ever. So there the signal cancels the work.
asyncio sees to that for Ctrl-C alone, and not where Ctrl-C is ignored, as in a shell's background job.
"""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """After SIGTERM, let the work clean up, and raise `KeyboardInterrupt`. A second one ends the process at once."""
    is_terminated = False

    async def watched() -> T:
        task = asyncio.current_task()
        assert task is not None

        def on_sigterm(*_: object) -> None:
            nonlocal is_terminated
            is_terminated = True
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            task.get_loop().call_soon_threadsafe(task.cancel)

        before = signal.signal(signal.SIGTERM, on_sigterm)
        try:
            return await work
        finally:
            signal.signal(signal.SIGTERM, before)

    try:
        return asyncio.run(watched())
    except asyncio.CancelledError:
        if is_terminated:
            raise KeyboardInterrupt from None
        raise
