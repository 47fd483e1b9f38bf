"""Waiting for work that has to go on when the one who waits is cancelled."""

import asyncio
from typing import Any, TypeVar

T = TypeVar("T")


async def shielded(task: "asyncio.Future[T]") -> T:
    """Like `asyncio.shield`, which from Python 3.14 on logs an error if the task fails after its caller has gone."""
    if not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(has_failed)
            raise
    return task.result()


def has_failed(task: "asyncio.Future[Any]") -> bool:
    """Asking also keeps asyncio from logging the failure as never retrieved."""
    return task.cancelled() or task.exception() is not None
