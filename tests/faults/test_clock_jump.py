"""A replica's clock is a year ahead for three seconds."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.faults.steps import exported, is_on_the_grid, messages, turn
from tests.world import EPOCH, in_world

YEAR = 365 * 86400
TODAY = datetime.fromtimestamp(EPOCH, UTC)

pytestmark = pytest.mark.parametrize("started", ["before", "during"])


async def after_the_jump(world, started):
    """Return a replica with a sound clock, and one that has written to "chat" and "new" during its jump."""
    sound = await world.node()
    await turn(sound, "before")
    await turn(sound, "kept", "mortal", ttl=3600)
    jumpy = await world.node(skew=YEAR if started == "during" else 0, janitor_interval=1)
    jumpy.skew = YEAR
    for id in ("chat", "new"):
        await turn(jumpy, "during", id)
    await asyncio.sleep(3)
    jumpy.skew = 0
    return sound, jumpy


@pytest.mark.parametrize("writer", ["sound", "jumpy"])
@pytest.mark.parametrize("id", ["chat", "new"])
@in_world
async def test_the_next_commit_has_the_right_time_and_its_ttl_holds(world, started, id, writer):
    sound, jumpy = await after_the_jump(world, started)
    summary = await (sound if writer == "sound" else jumpy).append(id, "after", ttl=2)
    assert summary.created_at <= summary.updated_at < TODAY + timedelta(minutes=1)
    await asyncio.sleep(3)
    assert await sound.get(id) is None


@in_world
async def test_no_other_context_expires(world, started):
    sound, jumpy = await after_the_jump(world, started)
    await sound.close()  # so that the other is the janitor
    await asyncio.sleep(60)
    assert await messages(jumpy, "mortal") == ["kept"]
    assert await is_on_the_grid(jumpy)


@pytest.mark.parametrize("history", [False, True])
@in_world
async def test_the_contexts_own_export_can_be_restored(world, started, history):
    sound, _ = await after_the_jump(world, started)
    copy = sound.namespace("copy")
    for record in (await exported(sound, ids=["chat", "new"], history=history)).values():
        assert await copy.restore(record) == "created"
        restored = await copy.get(record["id"])
        assert restored.messages == record["messages"]
        assert (await copy.append(record["id"], "next")).updated_at < TODAY + timedelta(minutes=1)
