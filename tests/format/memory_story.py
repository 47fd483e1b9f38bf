"""What the golden long-term memory holds. Its store and its index share one database."""

from datetime import UTC, datetime

import gridctx
import gridctx.recall

THEN = datetime(2025, 3, 1, tzinfo=UTC)


def embed(texts):
    return [[text.count(letter) for letter in "xyzаe"] for text in texts]  # noqa: RUF001


async def tell_memory(address):
    async with gridctx.connect(archive=address) as store:
        async with gridctx.recall.connect(store, address, embedder=embed) as recall:
            await recall.add("Refunds take 5 days", id="policy", owner="team", metadata={"dept": "billing"}, time=THEN)
            await recall.namespace("shop").add("Клиентами довольны. 北京大学", id="scripts")
            await recall.add("xxx", id="by meaning")
            for id in "chat", "deleted":
                async with store.as_owner("ada").open(id) as ctx:
                    ctx.messages = [{"role": "user", "content": "Which pet?"}, f"A tortoise, {id}"]
                    ctx.state["gridctx.metadata"] = {"channel": "web"}
                await recall.index(id)
        await store.delete("deleted")  # whose notice waits for the index
