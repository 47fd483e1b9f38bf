"""`update`: run a function on a context, and again for as long as someone else commits first."""

from collections.abc import Awaitable, Callable
from typing import Any

from gridctx.errors import ConflictError, InvalidError
from gridctx.turns.replica import Replica
from gridctx.turns.rules import StaleError
from gridctx.turns.turn import Turn
from gridctx.values.codec import pack
from gridctx.values.copy import Copier

_LARGEST_RESULT = 1024


async def update(replica: Replica, turn: Turn, run: Callable[[], Awaitable[Any]]) -> Any:
    """Return the result of the run whose changes are stored, and end the turn.

    All runs share one commit id, so at most one is stored. That can be an earlier one, whose reply was lost,
    or one of another call under the same key. For that call's sake a small result is stored with the commit.
    """
    try:
        if (before := turn.finished_before) and "result" in before.meta:
            await turn.finish()
            return Copier().thaw(before.meta["result"])
        return await _run_until_stored(replica, turn, run)
    except BaseException as error:
        if turn.is_open:
            await turn.abandon(error, may_save=not (isinstance(error, ConflictError) or turn.last_tries.in_doubt))
        raise


async def _run_until_stored(replica: Replica, turn: Turn, run: Callable[[], Awaitable[Any]]) -> Any:
    results = []
    deadline = None
    while True:
        results.append(await run())
        try:
            stored = await turn.finish(meta=_result_meta(results[-1]), reruns=True)
            break
        except StaleError as stale:
            deadline = deadline or replica.time() + replica.settings.timeout
            if replica.time() >= deadline:
                if turn.last_tries.in_doubt:
                    raise turn.turn_key.unknown(stale) from None
                replica.metrics.conflicts.inc()
                raise ConflictError(f"{stale}, on each of {len(results)} runs", messages=stale.messages) from None
        replica.metrics.retries.inc()
        if len(results) > 2:
            await replica.runtime.back_off(len(results) - 3, longest=0.1)
        await turn.restart()
    if stored is None:
        return results[-1]
    if (index := turn.last_tries.draft_of(stored)) is not None:
        return results[index]
    return Copier().thaw(stored.meta["result"]) if "result" in stored.meta else results[-1]


def _result_meta(result: Any) -> dict[str, Any]:
    if result is None:
        return {}
    try:
        frozen = Copier().limit(_LARGEST_RESULT).freeze(result, ("result",))
    except InvalidError:
        return {}
    return {"result": frozen} if len(pack(frozen)) <= _LARGEST_RESULT else {}
