"""Logic that serves both kinds of store is written once, with `await`. On a sync store it never has to suspend."""

import inspect
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar, overload

from gridctx.errors import InvalidError

T = TypeVar("T")


@overload
async def settled(value: Awaitable[T]) -> T: ...


@overload
async def settled(value: Awaitable[T] | T) -> T: ...


async def settled(value: Any) -> Any:
    """Return the outcome of a call that may be plain or async."""
    return await value if inspect.isawaitable(value) else value


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose calls all block instead of suspending, in this thread and with no event loop."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    work.close()
    raise InvalidError("a call without `await` has met an async function; use a plain one, or the async call")
