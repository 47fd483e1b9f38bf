"""Export and restore, from each back end to another store and back."""

import json
import random

import gridctx
from tests import generate
from tests.generate import exact, parts


def through_text(record):
    return json.loads(json.dumps(record, allow_nan=False, ensure_ascii=False).encode())


async def test_every_value_and_every_version_survives_the_way_out_and_in(connect, cold):
    rng = random.Random(8)
    async with gridctx.connect("memory://", seal_bytes=500) as old:
        ada = old.as_owner("ada")
        async with ada.open("chat", ttl=3600, key="first") as ctx:
            ctx.messages += generate.ATOMS
            ctx.state = dict.fromkeys(generate.KEYS, generate.Box({"!int": "1"}, {1, (2,)}))
            ctx.result = {"reply": b"\xff"}
        for _ in range(150):
            async with ada.open("chat", lock=True) as ctx:
                generate.edit(rng, parts(ctx)[rng.choice(["messages", "slots", "user", "state"])])
        [whole] = [through_text(record) async for record in old.export(history=True)]
        [present] = [through_text(record) async for record in old.export()]

        store = await connect()
        assert await store.restore(whole) == await store.restore(present | {"id": "short"}) == "created"
        for id in ("chat", "short"):
            back = await cold(id)
            assert exact(parts(back)) == exact(parts(ctx))
            assert (back.owner, back.created_at, back.updated_at) == ("ada", ctx.created_at, ctx.updated_at)
            assert back.version == (ctx.version if id == "chat" else 1)
        for version in range(1, ctx.version, 7):
            then, now = await old.get("chat", at=version), await store.get("chat", at=version)
            assert exact(parts(now)) == exact(parts(then))
        async with store.open("chat", key="first") as repeat:
            assert (repeat.repeated, repeat.result) == (True, {"reply": b"\xff"})
        assert [record async for record in store.export(["chat"], history=True)] == [whole]


async def test_an_export_has_inner_namespaces_and_unflushed_contexts_and_nothing_else(connect):
    store = await connect(flush_interval=1000)
    shop = store.namespace("shop")
    for view in (store, shop, shop.namespace("eu"), store.namespace("shop "), store.namespace("shop\u00e9")):
        await view.append("archived", 1)
        await view.append("deleted", 1)
        await view.delete("deleted")
        await view.evict("archived")
    await shop.as_owner("ada").append("active", 1)

    async def found(view):
        return sorted([(record["namespace"], record["id"]) async for record in view.export()])

    assert await found(shop) == [([], "active"), ([], "archived"), (["eu"], "archived")]
    assert await found(shop.as_owner("ada")) == [([], "active")]
    assert len(await found(store)) == 6

    async for record in shop.export():
        await store.namespace("copy").restore(record)
    assert await found(store.namespace("copy")) == await found(shop)
