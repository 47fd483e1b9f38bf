"""The long-term memory that each release wrote is searched as it was then, and goes on. See `memory_story.py`."""

import gzip

import gridctx
from tests.format.memory_story import THEN, embed
from tests.recall.support import texts


async def test_a_golden_index_is_searched_and_goes_on(release, tmp_path):
    (path := tmp_path / "memory.db").write_bytes(gzip.decompress((release / "memory.db.gz").read_bytes()))
    address = f"sqlite:///{path}"
    async with gridctx.connect(address) as store:
        async with gridctx.recall.connect(store, address) as recall:
            [hit] = await recall.search("refund", owner="team", metadata={"dept": "billing"}, since=THEN)
            assert (hit.document_id, hit.time, (await recall.get("policy")).text) == ("policy", THEN, hit.text)
            for query in "клиент", "北京":
                assert len(await recall.namespace("shop").search(query)) == 1
            assert await texts(recall, "pets", metadata={"channel": "web"}) == ["Which pet?", "A tortoise, chat"]

            await store.append("chat", "And a parrot")
            assert await recall.index("chat") == 1
            assert await store.erase(owner="ada") == 1
            assert await recall.search("tortoise parrot") == []

        async with gridctx.recall.connect(store, address, embedder=embed) as recall:
            assert (await texts(recall, "x"))[0] == "xxx"
