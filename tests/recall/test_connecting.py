import asyncio
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gridctx
from gridctx import InvalidError, UnavailableError
from tests.postgres_servers import new_name
from tests.recall.support import Toy, held_by, texts


async def test_what_cannot_be_connected_is_refused_with_its_cause(store, tmp_path):
    for arguments, keywords, words in [
        (["sqlite:///recall.db"], {}, "takes a store first"),
        ([store.as_owner("ada")], {}, "call as_owner on what it returns"),
        ([store.namespace("gridctx.audit")], {}, "gridctx's own"),
        ([store, "recall.db"], {}, "Give sqlite:///PATH or postgresql://"),
        ([store, "mongodb://user:secret@host"], {}, "cannot be at mongodb://"),
        ([store, "postgresql://host/db?colour=red"], {}, "colour"),
        ([store], {"embedder": 7}, "embedder must be"),
        ([store, f"sqlite:///{tmp_path}/absent/recall.db"], {}, "its folder does not exist"),
    ]:
        with pytest.raises(InvalidError, match=words):
            await gridctx.recall.connect(*arguments, **keywords)


async def test_closing_ends_its_threads_and_its_calls(store, index):
    await asyncio.to_thread(int)  # the loop's own pool stays
    before = {thread for thread in threading.enumerate() if thread.name.startswith("gridctx")}
    async with gridctx.recall.connect(store, index) as recall:
        await recall.add("note")
    assert {thread for thread in threading.enumerate() if thread.name.startswith("gridctx")} == before
    with pytest.raises(UnavailableError, match="closed"):
        await recall.search("note")
    assert await store.delete("anything") is False


def test_without_await_from_many_threads_and_a_fork(tmp_path):
    address = f"sqlite:///{tmp_path}/both.db"
    with (
        gridctx.connect_sync(address) as store,
        gridctx.recall.connect(store, address, embedder=Toy()).as_sync() as recall,
    ):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: recall.as_owner("ada").add(f"car {number}"), range(8)))
        child = multiprocessing.get_context("fork").Process(target=recall.add, args=["car of the child"])
        child.start()
        child.join()
        assert (child.exitcode, len(recall.search("automobile"))) == (0, 9)
        assert store.erase(owner="ada") == 8
        assert b"car 7" not in asyncio.run(held_by(address))


async def test_a_sync_call_inside_a_running_loop_does_not_wait_for_that_loop(connect, store):
    async def embed(texts):
        return Toy()(texts)

    recall = await connect(embedder=embed)
    recall.as_sync().add("my car", owner="ada")
    assert [hit.text for hit in recall.as_sync().search("automobile")] == ["my car"]
    assert store.as_sync().erase(owner="ada") == 1


def test_a_program_that_closes_nothing_ends_quietly(tmp_path):
    program = (
        "import gridctx; gridctx.recall.connect(gridctx.connect('sqlite:///a.db'), follow=True).as_sync().add('x')"
    )
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=False)
    assert (ended.returncode, ended.stderr, (tmp_path / "recall.db").exists()) == (0, b"", True)


async def test_an_old_store_is_not_asked_for_gridctxs_own_contexts(index):
    store = gridctx.connect("memory://", on_miss=lambda id: ["moved in"])
    async with store, gridctx.recall.connect(store, index) as recall:
        await recall.index("chat")
        await recall.add("moved too")
        assert len(await texts(recall, "moved")) == 2


async def test_behind_a_pooler(store, pooled_postgres, vector_postgres):
    index = f"{pooled_postgres.url}?schema={new_name()}"
    async with gridctx.recall.connect(store, index, embedder=Toy()) as recall:
        await asyncio.gather(*(recall.add(f"car {number}", owner=str(number)) for number in range(8)))
        found = await asyncio.gather(*(texts(recall, "automobile", owner=str(number)) for number in range(8)))
        assert found == [[f"car {number}"] for number in range(8)]


async def test_a_superuser_is_warned_and_a_wrong_password_is_not_quoted(
    store, direct_to_postgres, vector_postgres, caplog
):
    async with gridctx.recall.connect(store, direct_to_postgres):
        assert "Row-level security does not bind this role" in caplog.text
    with pytest.raises(InvalidError, match="refused the user or the password") as refused:
        await gridctx.recall.connect(store, vector_postgres.replace("s3cr", "hunter2"))
    assert "hunter2" not in str(refused.value)
