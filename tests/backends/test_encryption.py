"""Encryption of what is stored, and changing keys."""

import base64
import random
import sys

import pytest

import gridctx
from gridctx import CorruptError, InvalidError
from gridctx.chain.keys import make_key
from tests.world import in_world

OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 251))
LARGE = random.Random(0).randbytes(1_200_000) + b"<text>"  # of two pieces


async def fill(store):
    await store.append("large", LARGE)
    await store.append("small", "<text>")
    await store.namespace("shop").append("sealed", "<text>" * 1000)
    await store.append("deleted", "<text>")
    await store.delete("deleted")
    await store.get("absent")
    await store.evict("large")
    await store.flush()


async def check(store):
    for id, messages in (("large", [LARGE]), ("small", ["<text>"])):
        assert (await store.get(id)).messages == messages
    assert await store.namespace("shop").tail("sealed", 1) == ["<text>" * 1000]
    assert (await store.get("deleted"), await store.get("absent")) == (None, None)


@in_world
async def test_no_tier_shows_the_text_and_it_is_compressed_first(world):
    a = await world.node(encryption_keys=OLD, seal_bytes=50)
    await fill(a)
    await check(await world.node(encryption_keys=[base64.b64decode(OLD)]))
    assert b"<text>" not in world.everything_stored()
    assert sum(len(data) for id, data in world.archive.blocks.items() if "sealed" in id.key) < 300
    assert OLD not in repr(a._connection.settings)


@pytest.mark.parametrize(("old", "new"), [(OLD, NEW), ("none", NEW), (OLD, "none")], ids=["rotate", "on", "off"])
@in_world
async def test_a_rotation_under_replicas_of_both_kinds(world, old, new):
    first = await world.node(encryption_keys=f"{old}, {new}", seal_bytes=50)
    await fill(first)
    second = await world.node(encryption_keys=f"{new},{old}")
    for n, store in enumerate([first, second] * 2):
        await store.append("shared", n)
    with pytest.raises(InvalidError, match="put the new key first on every replica"):
        await second.rekey()
    await first.close()
    assert await second.rekey() == 4
    await second.close()

    for grid in (world.grid, world.new_grid()):
        async with await world.node(grid=grid, encryption_keys=None if new == "none" else new) as last:
            await check(last)
            assert (await last.get("shared")).messages == [0, 1, 2, 3]
    assert (b"<text>" in world.everything_stored()) == (new == "none")


@pytest.mark.parametrize(
    ("written", "given", "cause"),
    [
        (OLD, NEW, r"is encrypted with the key \w{4}, but encryption_keys has only: \w{4}$"),
        (OLD, None, r"is encrypted with the key \w{4}, but encryption_keys (has only: none|is not set)"),
        (None, NEW, "is not encrypted; to read such data, add `none`"),
    ],
    ids=["wrong", "missing", "not yet encrypted"],
)
@in_world
async def test_a_wrong_key_is_a_clear_error_and_harms_nothing(world, written, given, cause):
    stranger = await world.node(encryption_keys=given, janitor=False)  # while nothing says which key is in use
    right = await world.node(encryption_keys=written)
    await fill(right)
    for grid in (world.grid, world.new_grid()):
        with pytest.raises(InvalidError, match=f"this store {cause}"):
            await world.node(encryption_keys=given, grid=grid)
    for call in (stranger.get("small"), stranger.append("large", 1), stranger.redact("small", "<text>")):
        with pytest.raises(CorruptError, match=cause):
            await call
    await check(right)


@in_world
async def test_a_rotation_while_the_application_is_stopped(world):
    await (await world.node(encryption_keys=OLD)).close()
    await (await world.node(encryption_keys=[NEW, OLD], janitor=False)).rekey()
    assert (await (await world.node(encryption_keys=NEW)).health()).status == "ok"


@in_world
async def test_a_script_without_the_keys_does_not_shut_the_replicas_out(world):
    await world.node(janitor=False)
    assert (await (await world.node(encryption_keys=OLD)).health()).status == "ok"


@in_world
async def test_a_record_that_is_altered_or_moved_is_damaged_and_can_be_deleted(world):
    a = await world.node(encryption_keys=OLD)
    await fill(a)
    world.set_grid("copy", world.in_grid("small"))
    assert await a.get("copy") is None
    copy = world.row("small")._replace(key=make_key("", "copy"))
    world.archive.heads[copy.key] = copy
    id = min(id for id in world.archive.blocks if "large" in id.key)
    world.archive.blocks[id] = world.archive.blocks[id][:-1] + b"?"
    for name in ("copy", "large"):
        with pytest.raises(CorruptError, match="cannot be decrypted"):
            await a.get(name)
        assert (await a.delete(name), await a.get(name)) == (True, None)


@pytest.mark.parametrize("keys", ["hunter2", OLD[:-4], f"{OLD},", [], b"short", 7])
def test_a_key_of_the_wrong_form_is_refused_and_not_repeated(keys):
    with pytest.raises(InvalidError, match="encryption_keys must be") as refusal:
        gridctx.connect("memory://", encryption_keys=keys)
    assert "hunter2" not in str(refusal.value)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.exceptions", None)
    with pytest.raises(ImportError, match=r"gridctx\[encryption\]"):
        gridctx.connect("memory://", encryption_keys=OLD)
