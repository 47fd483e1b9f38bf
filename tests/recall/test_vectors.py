"""Embedders and rerankers that the application supplies, and a change of model."""

import asyncio
import random

import pytest

from gridctx import InvalidError, UnavailableError
from gridctx.recall import Embedder
from gridctx.recall.index import postgres, postgres_session
from tests.recall.conftest import ON_POSTGRES
from tests.recall.support import Toy, eventually, sql, texts


def count_words(text):
    return len(text.split())


async def test_meanings_and_words_both_count(connect):
    recall = await connect(embedder=Toy())
    for text in ("the car", "the doctor", "running late", "?!"):
        await recall.add(text)
    assert await texts(recall, "physician", limit=1) == ["the doctor"]
    assert await texts(recall, "runs", limit=1) == ["running late"]
    assert await texts(recall, "?") == []
    scores = [hit.score for hit in await recall.search("automobile runs")]
    assert (scores, len(scores)) == (sorted(scores, reverse=True), 3)


async def test_another_process_sees_vectors_come_and_go(connect):
    reader, writer = await connect(embedder=Toy()), await connect(embedder=Toy())
    await writer.add("doctor")
    for text in ("car", "red car"):
        added = await writer.add(text)
        assert await texts(reader, "automobile") == [text, "doctor"]
        await writer.delete(added.id)
    assert await texts(reader, "automobile") == ["doctor"]


async def test_an_async_embedder_runs_on_the_applications_loop(connect):
    loop, toy = asyncio.get_running_loop(), Toy()

    async def embed(texts):
        assert asyncio.get_running_loop() is loop
        return toy(texts)

    recall = await connect(embedder=embed)
    await recall.add("car")
    assert await texts(recall, "automobile") == ["car"]


async def test_a_change_of_model_is_refused_until_it_is_asked_for(connect, caplog):
    old = await connect(embedder=Embedder(Toy(), name="old"))
    await old.namespace("acme").add("my car " + "and some more words " * 20)
    await old.add("the doctor")
    small = Embedder(toy := Toy(seed=1, dimensions=64), name="new", max_tokens=16, count=count_words)
    for other in (small, Toy(seed=1)):
        with pytest.raises(InvalidError, match=r"another model \(old\).*reembed=True"):
            await connect(embedder=other)

    new = await connect(embedder=small, reembed=True)
    await new.catch_up()
    status = await new.namespace("acme").status()
    assert (status.model, status.unembedded, status.chunks > 5) == ("new", 0, True)
    assert max(map(count_words, toy.seen)) <= 16
    assert (await texts(new.namespace("acme"), "automobile"))[0].startswith("my car")

    assert (await texts(old, "physician"), await texts(old, "doctors")) == ([], ["the doctor"])
    assert "changed to another model" in caplog.text
    toy.seen.clear()
    await connect(embedder=small, reembed=True)
    assert (await new.status()).unembedded == 0


async def test_a_failing_embedder_loses_nothing_and_quotes_nothing(connect, caplog):
    recall = await connect(embedder=(toy := Toy()))
    toy.is_down = True
    await recall.add("my car")
    assert (await recall.status()).unembedded == 1
    with pytest.raises(UnavailableError, match=r"the embedder failed with ConnectionError$"):
        await recall.search("my car")
    assert ("until it is embedded later" in caplog.text, "my car" in caplog.text) == (True, False)
    toy.is_down = False
    await recall.catch_up()
    assert await texts(recall, "automobile") == ["my car"]


async def test_a_text_that_the_embedder_rejects_holds_up_no_other(connect, store):
    def picky(batch, toy=Toy()):  # noqa: B008
        return 1 / 0 if any("poison" in text for text in batch) else toy(batch)

    wordy = await connect()
    await wordy.add("poison", id="bad")
    await store.append("chat", "one", "poison", "two", "my car")
    await wordy.index("chat")
    await wordy.add("a doctor")
    recall = await connect(embedder=picky)

    with pytest.raises(UnavailableError, match="1 of the chunks of document 'bad'") as caught:
        await recall.catch_up()

    assert "1 of the chunks of context 'chat'" in str(caught.value)
    assert [(await texts(recall, query))[0] for query in ("automobile", "physician")] == ["my car", "a doctor"]
    assert (await recall.status()).unembedded == 2


async def test_what_a_process_without_a_model_adds_is_embedded_by_one_that_has_it(connect, monkeypatch):
    recall = await connect(embedder=Toy())
    await (await connect()).add("my car")
    await eventually(lambda: recall.search("automobile"))


@pytest.mark.parametrize(
    "embedder",
    [lambda texts: [1.0, 2.0], lambda texts: [[float("nan")]] * len(texts), lambda texts: None, lambda texts: [[1]]],
)
@pytest.mark.parametrize("index", ["sqlite"], indirect=True)
async def test_a_function_that_is_no_embedder_is_refused_at_once(connect, embedder):
    with pytest.raises(InvalidError, match="must take a list of texts"):
        await connect(embedder=embedder)


async def test_a_reranker_lifts_a_hit_into_the_limit(connect):
    recall = await connect(reranker=lambda query, texts: [float("best" in text) for text in texts])
    for text in ("parcel", "parcel best", "parcel of many more and quite other words"):
        await recall.add(text)
    assert await texts(await connect(), "parcel", limit=1) == ["parcel"]
    assert await texts(recall, "parcel", limit=1) == ["parcel best"]


async def fill(recall, rng):
    """Twenty of 2,000 chunks are Ada's, and twenty are the assistant's. They are the furthest from the query."""
    words = [f"word{number}x" for number in range(200)]

    def message(role, start):
        return {"role": role, "content": " ".join([start, *rng.choices(words, k=3)])}

    await recall.store.as_owner("ada").append("few", *(message("user", "doctor") for _ in range(20)))
    many = [message("user", "car car") if number % 99 else message("assistant", "doctor") for number in range(1980)]
    await recall.store.as_owner("team").append("many", *many)
    await recall.catch_up(contexts=True)


async def test_a_filter_that_passes_one_row_in_a_hundred_still_fills_the_limit(connect, index, monkeypatch):
    await fill(recall := await connect(embedder=Toy()), random.Random(1))
    plans = []
    if index.startswith("postgres"):
        fetch = postgres_session.PostgresSession.fetch

        async def explain(session, statement, *arguments):
            if "<#>" in statement:
                plans.append("recall_graph" in str(await fetch(session, f"EXPLAIN {statement}", *arguments)))
            return await fetch(session, statement, *arguments)

        monkeypatch.setattr(postgres_session.PostgresSession, "fetch", explain)
        monkeypatch.setattr(postgres_session, "_STEP_COST", 0)  # which would count once the table has been analysed
    # By the choice that it makes, then through the graph, then through a graph that gives up.
    for exact_up_to, setting, expected in [(5000, "", [False]), (0, "", [True]), (0, "off", [True, False])]:
        monkeypatch.setattr(postgres_session, "EXACT_UP_TO", exact_up_to)
        monkeypatch.setattr(
            postgres, "_READING", postgres._READING.replace("relaxed_order", setting or "relaxed_order")
        )
        for filters in ({"owner": "ada"}, {"metadata": {"role": "assistant"}}):
            plans.clear()
            found = await texts(recall, "automobile", limit=10, **filters)
            assert [text.split()[0] for text in found] == ["doctor"] * 10
            assert plans[:1] == expected[:1] or index.startswith("sqlite")
        assert plans == expected or index.startswith("sqlite")


@pytest.mark.parametrize("index", [ON_POSTGRES], indirect=True)
async def test_row_level_security_holds_without_any_condition(connect, index, plain_postgres, caplog):
    recall = await connect(embedder=Toy())
    for view, owner in [(recall, "ada"), (recall, "bob"), (recall.namespace("acme"), "ada")]:
        await view.add("note", owner=owner)
    for table in ("sources", "chunks", "postings", "owners", "vectors"):
        query = f"SELECT DISTINCT namespace, owner FROM recall_{table} ORDER BY 1, 2"
        assert await sql(index, query, settings=()) == await sql(index, query, settings=("", "")) == []
        assert await sql(index, query, settings=("=", "{ada}")) == [("", "ada")]
        assert await sql(index, query, settings=("=acme", "*")) == [("acme", "ada")]
    assert "Row-level security" not in caplog.text


@pytest.mark.parametrize("index", [ON_POSTGRES], indirect=True)
async def test_a_search_that_lost_its_condition_would_still_show_no_stranger(connect, monkeypatch):
    recall = await connect(embedder=Toy())
    for owner in ("ada", "bob"):
        await recall.add(f"note of {owner}", owner=owner)
    monkeypatch.setattr(postgres.Scope, "condition", "namespace = ?")
    monkeypatch.setattr(postgres.Scope, "arguments", ("",))
    assert await texts(recall, "note", owner="ada") == ["note of ada"]
