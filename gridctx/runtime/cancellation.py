"""Keeping work from being cancelled with its caller, and making sure that cancelled work ends."""

import asyncio
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")

_CANCEL_AGAIN_AFTER = 0.1


async def shielded(task: "asyncio.Future[T]") -> T:
    """Like `asyncio.shield`, which from Python 3.14 on logs an error if the task fails after its caller has gone."""
    if not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(has_failed)
            raise
    return task.result()


async def cancel_and_wait(tasks: Collection["asyncio.Future[Any]"]) -> None:
    """Cancel them until they have ended, because a driver may swallow a cancellation."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=_CANCEL_AGAIN_AFTER)


def has_failed(task: "asyncio.Future[Any]") -> bool:
    """Asking also keeps asyncio from logging the failure as never retrieved."""
    return task.cancelled() or task.exception() is not None
