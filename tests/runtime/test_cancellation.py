"""Work that outlives a cancelled caller."""

import asyncio
import gc

from gridctx.runtime.cancellation import shielded
from tests.world import in_world


@in_world
async def test_work_goes_on_and_its_late_failure_is_not_logged(world):  # `in_world` fails on what asyncio would log
    ended = []

    async def work():
        await asyncio.sleep(2)
        ended.append(True)
        raise OSError

    caller = asyncio.create_task(shielded(asyncio.create_task(work())))
    await asyncio.sleep(1)
    caller.cancel()
    await asyncio.sleep(2)
    assert caller.cancelled()
    assert ended
    del caller
    gc.collect()
