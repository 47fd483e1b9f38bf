"""The lock on a thread, for the length of a run."""

import asyncio
import contextvars
from contextlib import ExitStack

from gridctx import Store


class RunLock:
    """For `with` or `async with`. Its turn is kept out of sight, or it would be `gridctx.current()` in every node."""

    def __init__(self, view: Store, id: str, wait: float) -> None:
        self._view, self._id, self._wait = view, id, wait
        self._turn = view.open(id, lock=True, lock_wait=wait)
        self._stack = ExitStack()
        self._is_over = asyncio.Event()

    def __enter__(self) -> None:
        turn = self._view.as_sync().open(self._id, lock=True, lock_wait=self._wait)
        contextvars.copy_context().run(self._stack.enter_context, turn)

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> None:
        taken = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold(taken))
        try:
            await asyncio.wait([taken, self._holder], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self._holder.cancel()
            raise
        if not taken.done():
            self._holder.result()

    async def __aexit__(self, *_: object) -> None:
        self._is_over.set()
        await self._holder

    async def _hold(self, taken: "asyncio.Future[None]") -> None:
        async with self._turn:
            taken.set_result(None)
            await self._is_over.wait()
