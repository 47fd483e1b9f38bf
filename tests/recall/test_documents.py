"""Documents and searches, on both indexes."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import gridctx
from gridctx import ConflictError, InvalidError, NotFoundError, TooLargeError
from gridctx.recall import Status
from tests.recall.support import Toy, texts

JUNE = datetime(2025, 6, 3, tzinfo=UTC)


async def test_a_document_is_added_found_updated_and_deleted(recall):
    added = await recall.add("Refunds take 5 days", owner="team", metadata={"dept": "billing"})
    await recall.add("Parcels leave on Mondays", owner="team")
    [hit] = await recall.search("how long is a refund?", owner="team", limit=10)
    assert (hit.text, hit.metadata, hit.owner, hit.time) == (added.text, {"dept": "billing"}, "team", added.time)
    assert (hit.document_id, hit.context_id, hit.message_index, hit.score) == (added.id, None, None, 1)

    updated = await recall.update(added.id, "Credit notes take 7 days")
    assert (updated.metadata, updated.owner) == ({"dept": "billing"}, "team")
    assert await recall.get(added.id) == updated
    assert await texts(recall, "refund") == []
    await recall.update(added.id, metadata={"dept": "sales"})
    assert await texts(recall, "credit", metadata={"dept": "sales"}) == ["Credit notes take 7 days"]
    assert await texts(recall, "credit", metadata={"dept": "billing"}) == []

    assert [await recall.delete(added.id) for _ in range(2)] == [True, False]
    assert (await recall.get(added.id), await texts(recall, "credit")) == (None, [])
    with pytest.raises(NotFoundError, match=f"document '{added.id}' does not exist"):
        await recall.update(added.id, "back again")
    assert await recall.status() == Status(documents=1, contexts=0, chunks=1, unembedded=0, model=None)


async def test_adding_under_an_id_replaces_and_a_repeat_changes_nothing(recall):
    first = await recall.add("Ada likes tea", id="drink", metadata={"sure": True})
    assert await recall.add("Ada likes tea", id="drink", metadata={"sure": True}) == first
    assert (await recall.add("Ada likes coffee", id="drink")).metadata == {}
    assert await texts(recall, "Ada") == ["Ada likes coffee"]


async def test_documents_are_not_listed_as_contexts_and_outlive_retention(address, index):
    async with gridctx.connect(address, ttl=0.01) as store, gridctx.recall.connect(store, index) as recall:
        await recall.add("The handbook", owner="team")
        await asyncio.sleep(0.05)
        assert await store.erase(before=datetime.now(UTC), namespaces="all") == 0
        assert [summary async for summary in store.list()] == []
        assert await texts(recall, "handbook") == ["The handbook"]


@pytest.mark.parametrize("embedder", [None, Toy()], ids=["words", "vectors"])
async def test_each_view_finds_only_its_own(connect, store, embedder):
    recall = await connect(embedder=embedder)
    odd = """o'"{x},\\ *"""
    for owner in ("ada", "bob", odd, None):
        await recall.add(f"secret of {owner}", owner=owner, id=f"of {owner}")
    await recall.namespace(odd).add("secret of the tenant", owner="ada")
    ada = recall.as_owner("ada")

    assert await texts(ada, "secret") == await texts(recall, "secret", owner="ada") == ["secret of ada"]
    assert await texts(recall, "secret", owner=odd) == [f"secret of {odd}"]
    assert sorted(await texts(recall, "secret", owner=["ada", "bob"])) == ["secret of ada", "secret of bob"]
    assert len(await texts(recall, "secret")) == 4
    assert await texts(ada, "secret", owner="bob") == await texts(recall, "secret", owner=[]) == []
    assert await texts(recall.namespace(odd), "secret") == ["secret of the tenant"]
    assert await texts(await connect(store.namespace(odd)), "secret") == ["secret of the tenant"]
    assert [document.text for document in await ada.recent()] == ["secret of ada"]
    assert (await ada.status()).documents == 1

    assert (await ada.get("of bob"), await ada.delete("of bob")) == (None, False)
    with pytest.raises(NotFoundError):
        await ada.update("of bob", "mine")
    with pytest.raises(ConflictError, match="is taken"):
        await ada.add("mine", id="of bob")
    with pytest.raises(InvalidError):
        await ada.add("planted", owner="bob")
    assert await texts(recall, "secret mine planted", owner="bob") == ["secret of bob"]


async def test_searching_an_unused_namespace_leaves_no_trace(recall, store):
    assert await texts(recall.namespace("nobody's"), "anything") == await recall.namespace("nobody's").recent() == []
    assert await store.namespaces() == []


async def test_filters_on_metadata_and_time(recall):
    metadata = [
        {"n": 1, "tags": ["a", "b"]},
        {"n": True, "at": {"city": "Oslo"}},
        {"n": "1", "tags": ["b"]},
        {"n": None},
    ]
    for day, each in enumerate(metadata):
        await recall.add(f"note {day}", metadata=each, time=JUNE + timedelta(days=day))

    async def passing(**filters):
        found = sorted(int(text[-1]) for text in await texts(recall, "note", **filters))
        assert [int(document.text[-1]) for document in await recall.recent(**filters)] == found[::-1]
        return found

    assert await passing() == [0, 1, 2, 3]
    assert [await passing(metadata={"n": n}) for n in (1, 1.0, True, "1", None, 2)] == [[0], [0], [1], [2], [3], []]
    assert await passing(metadata={"n": [1, "1"]}) == await passing(metadata={"tags": "b"}) == [0, 2]
    assert await passing(metadata={"tags": "b", "n": "1"}) == [2]
    assert await passing(metadata={"at": {"city": "Oslo"}}) == [1]
    assert await passing(metadata={"tags": []}) == []
    assert await passing(since=JUNE + timedelta(days=1), before=JUNE + timedelta(days=3)) == [1, 2]
    assert await passing(since=JUNE + timedelta(days=1), metadata={"tags": "b"}) == [2]
    assert [document.text for document in await recall.recent(limit=2, offset=1)] == ["note 2", "note 1"]


async def test_an_empty_filter_on_a_key_passes_nothing(recall):
    await recall.add("tea", metadata={"dept": "billing"})
    assert [await texts(recall, "tea", metadata=each) for each in ({}, {"dept": {}}, {"dept": []})] == [["tea"], [], []]


async def test_a_question_that_names_a_month_favours_it(recall):
    for month in (4, 5, 6):
        await recall.add(f"We went hiking, trip {month}", time=datetime(2025, month, 9, tzinfo=UTC))
    assert (await texts(recall, "Where did we go hiking in May?"))[0].endswith("5")
    assert await texts(recall, "May I ask?") == []


async def test_a_long_document_is_found_by_any_part(recall):
    paragraphs = [f"Paragraph {n} is about topic{n}x. " + "It goes on for a while. " * 12 for n in range(60)]
    added = await recall.add("\n\n".join(paragraphs))
    for n in (0, 31, 59):
        hits = await recall.search(f"topic{n}x")
        assert hits
        assert all(f"topic{n}x" in hit.text and len(hit.text) < 1500 and hit.document_id == added.id for hit in hits)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Мы довольны клиентами", "клиент"),
        ("Новогодняя ёлка", "ЕЛКИ"),
        ("我去年在北京大学读书", "北京"),
        ("我的猫很可爱", "猫"),
        ("東京でラーメンを食べた", "ラーメン"),
        ("Un café à Zürich", "zurich"),
        ("मुझे किताब पसंद है", "किताब"),
        ("Ada’s order A-17 was cancelled", 'what\'s up with "cancelling" OR (NEAR* -- ;'),  # noqa: RUF001
        ("a NUL \0 and a lone \ud800 surrogate", "\0 \udfff surrogates"),
        ("\x1b[1;32mZebras\x1b[0m passed", "zebra"),
    ],
    ids=range(10),
)
async def test_words_of_many_scripts(recall, text, query):
    await recall.add("Прочее. 其他内容。मैं कल आया. Something else.")
    await recall.add(text, metadata={text: text})
    assert await texts(recall, query) == await texts(recall, query, metadata={text: text}) == [text]


async def test_many_writers_of_one_owner_lose_no_posting(connect):
    replicas = [await connect(embedder=Toy()) for _ in range(2)]

    async def write(n):
        await replicas[n % 2].add(f"shared word{n}x", id=str(n), owner="ada")
        if n % 3 == 0:
            await replicas[1 - n % 2].delete(str(n))

    await asyncio.gather(*map(write, range(30)))
    expected = sorted(f"shared word{n}x" for n in range(30) if n % 3)
    for recall in (replicas[0], await connect()):
        assert sorted(await texts(recall, "shared", limit=100)) == expected


async def test_bad_input_is_refused_and_nothing_is_stored(recall):
    loop = []
    loop.append(loop)
    for call, error, words in [
        (lambda: recall.add(" \n"), InvalidError, "must not be empty"),
        (lambda: recall.add(b"bytes"), InvalidError, "must be a str"),
        (lambda: recall.add("x" * (4 << 20) + "x"), TooLargeError, "the limit is 4194304"),
        (lambda: recall.add("x", metadata=[]), InvalidError, "must be a dict"),
        (lambda: recall.add("x", metadata={"at": JUNE}), InvalidError, r"metadata\['at'\] must be JSON data"),
        (lambda: recall.add("x", metadata={"n": float("nan")}), InvalidError, "finite"),
        (lambda: recall.add("x", metadata={1: 2}), InvalidError, "keys of metadata"),
        (lambda: recall.add("x", metadata={"loop": loop}), InvalidError, "nested"),
        (lambda: recall.add("x", metadata={"long": "x" * 5000}), TooLargeError, "the limit is 4096"),
        (lambda: recall.add("x", time=JUNE.replace(tzinfo=None)), InvalidError, "time zone"),
        (lambda: recall.add("x", ttl=-1), InvalidError, "ttl"),
        (lambda: recall.search("x" * 9000), TooLargeError, "the limit is 8192"),
        (lambda: recall.search("x", limit=1001), InvalidError, "from 0 to 1000"),
        (lambda: recall.search("x", owner=7), InvalidError, "an owner must be text"),
        (lambda: recall.search("x", metadata={"n": {"$gt": 1}}), InvalidError, "no operators"),
        (lambda: recall.index("absent"), NotFoundError, "context 'absent' does not exist"),
    ]:
        with pytest.raises(error, match=words):
            await call()
    assert (await recall.status()).documents == 0
