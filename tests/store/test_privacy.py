"""Redaction, retention, erasure and encryption, judged by the decompressed contents of each real tier."""

import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry

import gridctx
from tests.raw import RawTiers


async def scatter(store, id, text):
    """Put a text in a sealed block, in a large commit and in the head, and get the blocks into the grid's cache."""
    await store.update(id, lambda ctx: ctx.slots.update(card=text + os.urandom(20_000).hex()))
    await store.flush()
    await store.update(id, lambda ctx: ctx.slots.update(card=os.urandom(100_000) + text.encode()))
    await store.flush()
    await store.update(id, lambda ctx: ctx.slots.update(card=text))
    await store.flush()


def in_use(addresses, tiers):
    """A store on one database has no grid."""
    grid, archive = tiers
    return [grid, archive] if addresses[0] else [archive]


async def test_what_is_removed_is_in_no_tier(addresses, connect):
    store, raw = await connect(keep_history=0), RawTiers(addresses)
    removals = {
        "<redacted>": lambda: store.redact("redacted", "<redacted>"),
        "<trimmed>": lambda: store.trim(["trimmed"]),
        "<erased>": lambda: store.erase(owner="erased", namespaces="all"),
        "<old>": lambda: store.erase(before=datetime.now(UTC) + timedelta(seconds=1)),
    }
    for text, remove in removals.items():
        name = text[1:-1]
        await scatter(store.as_owner(name), name, text)
        assert all(text.encode() in tier for tier in in_use(addresses, await raw.read(store._namespace)))
        if name == "trimmed":
            await store.update(name, lambda ctx: ctx.slots.clear())
        assert await remove()
        assert not any(text.encode() in tier for tier in await raw.read(store._namespace))


async def test_what_is_encrypted_is_in_no_tier_and_survives_a_change_of_key(addresses):
    name, (old, new) = f"t{uuid.uuid4().hex}", (os.urandom(32), os.urandom(32))
    # A store of its own, since all that share one have the same keys.
    own = [address and address.replace("=tests", f"={name}").replace("=alone", f"={name}") for address in addresses]
    if own[1].startswith("mongodb"):
        own[1] = f"{own[1].rpartition('/')[0]}/{name}"
    raw = RawTiers(own)

    def connect(*keys):
        return gridctx.connect(*own, encryption_keys=keys, registry=CollectorRegistry(), timeout=30)

    async with connect(old) as store:
        await scatter(store, "chat", "<secret>")
    assert all(tier and b"<secret>" not in tier for tier in in_use(addresses, await raw.read("")))
    with pytest.raises(gridctx.InvalidError, match="encrypted with the key"):
        await connect(new)
    async with connect(new, old) as store:
        assert await store.rekey() == 1
    async with connect(new) as store:
        assert (await store.get("chat", at=1)).slots["card"].startswith("<secret>")
