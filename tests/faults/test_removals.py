"""What a removal must leave alone, and what must not outlive it."""

import asyncio
from datetime import UTC, datetime
from unittest import mock

import pytest

from gridctx import CorruptError
from gridctx.chain import record
from tests.faults.steps import archived, held, turn
from tests.world import EPOCH, Gate, in_world


def in_a_newer_format():
    with mock.patch.dict(record._FORMAT_OF, {record.Kind.HEAD: record.FORMAT + 1}):
        return record.wrap(record.Kind.HEAD, b"a head of a later release")


@pytest.mark.parametrize("data", [b"noise", in_a_newer_format()], ids=["damaged", "newer"])
@pytest.mark.parametrize("tier", ["grid", "archive"])
@in_world
async def test_erasing_by_age_leaves_a_context_that_cannot_be_decoded(world, tier, data):
    a = await world.quiet_node(durability="grid")
    await turn(a, "old", "idle")
    await turn(a, "old")
    await asyncio.sleep(100)
    await turn(a, "recent")  # the archive's index still says that it is idle
    await a.crash()
    if tier == "grid":
        world.set_grid("chat", data)
    else:
        world.set_grid("chat", None)
        world.archive.heads[world.row("chat").key] = world.row("chat")._replace(data=data)
    before = world.in_grid("chat"), world.row("chat")
    b = await world.quiet_node()
    with pytest.raises(CorruptError, match=r"1 were erased, but 1 cannot be read.*'chat'"):
        await b.erase(before=datetime.fromtimestamp(EPOCH + 50, UTC))
    assert (world.in_grid("chat"), world.row("chat")) == before
    assert await b.get("idle") is None


@in_world
async def test_erasing_by_age_goes_by_the_archive_if_the_grids_head_is_a_damaged_copy(world):
    a = await world.node()
    await turn(a, "old")
    await asyncio.sleep(100)
    await turn(a, "recent")
    world.set_grid("chat", b"noise")
    assert await a.erase(before=datetime.fromtimestamp(EPOCH + 50, UTC)) == 0
    assert await archived(world) == ["old", "recent"]


LATE_BLOCKS = {
    "a large commit's, in the archive": ("archive", "write_blocks", 100_000),
    "a large commit's, in the grid": ("grid", "put_blocks", 100_000),
    "a sealed one, in the archive": ("archive", "write_blocks", 2000),
    "a sealed one, in the grid": ("grid", "put_blocks", 2000),
}


@pytest.mark.parametrize("removal", ["delete", "delete and create", "redact"])
@pytest.mark.parametrize("block", LATE_BLOCKS)
@in_world
async def test_a_late_block_whose_writer_dies_does_not_outlive_a_removal(world, block, removal):
    tier, method, size = LATE_BLOCKS[block]
    b, writer = await world.node(), await world.node(seal_bytes=1000)
    await turn(b, "my secret")
    requests = []

    async def stall(*arguments):
        requests.append(arguments)
        await gate.hold()

    gate = Gate()
    setattr(getattr(writer, tier), method, stall)
    writing = await held(gate, writer.append("chat", "secret", world.rng.randbytes(size)))
    await writer.crash()
    await asyncio.gather(writing, return_exceptions=True)
    await (b.redact("chat", "secret") if removal == "redact" else b.delete("chat"))
    if removal == "delete and create":
        await turn(b, "anew")
    await asyncio.sleep(5)
    await getattr(getattr(world, tier), method)(*requests[0])
    assert b"secret" in world.everything_stored()
    await asyncio.sleep(25)
    assert b"secret" not in world.everything_stored()
