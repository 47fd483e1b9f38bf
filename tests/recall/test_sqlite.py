import sqlite3

import pytest


@pytest.fixture
def index(tmp_path):
    return f"sqlite:///{tmp_path}/recall.db"


@pytest.fixture
def steps(monkeypatch):
    """Gains an item for each hundred steps of SQLite's virtual machine."""
    taken, connect = [], sqlite3.connect

    def counting(*arguments, **keywords):
        connection = connect(*arguments, **keywords)
        connection.set_progress_handler(lambda: taken.append(None), 100)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    return taken


@pytest.mark.parametrize("filters", [{}, {"owner": "ada"}])
async def test_a_search_does_not_walk_the_chunks_that_lack_its_words(steps, connect, store, filters):
    recall = await connect()
    await store.as_owner("ada").append("chat", *({"role": "user", "content": "small talk"} for _ in range(5000)))
    await recall.index("chat")
    await recall.add("Refunds take 5 days", owner="ada")
    await recall.catch_up()
    assert len(steps) > 500

    steps.clear()
    assert [hit.text for hit in await recall.search("refund", **filters)] == ["Refunds take 5 days"]
    assert len(steps) < 50
