"""Hazelcast with members that are dead, silent or badly configured."""

import asyncio
import gc
import os
import stat
import time
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest

from gridctx.backends.hazelcast import client, wire
from gridctx.backends.interfaces import BlockId
from gridctx.cli.local import LocalGrid
from gridctx.errors import InvalidError, OutcomeUnknownError, UnavailableError
from tests.backends.helpers import BINARY, grid_at, is_absent, opened, scanned, store, unique, until

pytestmark = pytest.mark.cluster

CONFIG = """
hazelcast:
  map:
    gridctx.heads.ttl: {time-to-live-seconds: 3600}
    gridctx.heads.idle: {max-idle-seconds: 1800}
    gridctx.blocks.ttl: {time-to-live-seconds: 86400}
"""


@pytest.fixture(scope="module")
def lone_grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lone")
    (folder / "hazelcast.yaml").write_text(CONFIG)
    with LocalGrid(folder, 1, folder / "hazelcast.yaml") as running:
        yield running


@pytest.fixture
def lone(lone_grid):
    """A cluster of one member, which is revived after the test."""
    yield lone_grid
    lone_grid.start()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "SILENCE", 2.5)


def sockets():
    found = set()
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):  # the listing's own descriptor is gone
            status = os.fstat(int(descriptor))
            if stat.S_ISSOCK(status.st_mode):
                found.add((descriptor, status.st_ino))
    return found


@asynccontextmanager
async def leaving_nothing():
    """Fail if a task or a socket is left, or if asyncio has had to report an error."""
    reports = []
    gc.collect()
    asyncio.get_running_loop().set_exception_handler(lambda loop, report: reports.append(report))
    tasks, before = asyncio.all_tasks(), sockets()
    yield
    assert asyncio.all_tasks() <= tasks
    assert sockets() <= before
    gc.collect()
    assert reports == []


async def is_offline(grid):
    try:
        await grid.remove_if_same("absent", b"")
    except UnavailableError:
        return True
    return False


@pytest.mark.parametrize(
    ("name", "setting"), [("ttl", "time-to-live-seconds: 3600"), ("idle", "max-idle-seconds: 1800")]
)
async def test_a_map_that_would_expire_heads_is_reported(lone, caplog, name, setting):
    async with opened(grid_at(f"{lone.url}?store={name}")) as grid:
        assert await grid._heads.size() == 0
    [record] = caplog.records
    assert (record.name, record.levelname) == ("gridctx", "WARNING")
    assert f"gridctx.heads.{name} " in record.message
    assert setting in record.message


@pytest.mark.parametrize("name", ["ttl", "unconfigured"])
async def test_blocks_last_ten_minutes_whatever_the_map_says(lone, name):
    async with opened(grid_at(f"{lone.url}?store={name}")) as grid:
        await grid.put_blocks("k", {"b": BINARY})
        blocks = grid._client.map(grid._heads.name.replace("heads", "blocks"))
        assert (await blocks.get_entry_view(wire.encode(BlockId("k", "b")))).ttl == 600_000


async def test_a_wrong_cluster_name_is_named(lone):
    async with leaving_nothing():
        with pytest.raises(InvalidError, match="not named 'wrong'"):
            await grid_at(f"hazelcast://{lone.addresses}/wrong").open()


async def test_open_can_be_cancelled_at_any_step(lone):
    async with leaving_nothing():
        for steps in range(1000):
            grid = grid_at(lone.url)
            opening = asyncio.create_task(grid.open())
            for _ in range(steps):
                await asyncio.sleep(0.001 if steps > 40 else 0)
            was_cancelled = opening.cancel()
            await asyncio.wait([opening])
            await grid.close()
            assert opening.cancelled() == was_cancelled
            if not was_cancelled:
                break
        await opening


async def test_a_start_that_goes_on_after_its_cancellation_leaves_nothing(lone, monkeypatch):
    is_connecting = asyncio.Event()

    async def connect_to_member(manager, member):
        is_connecting.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise OSError("the client takes this for a failed connection") from None

    manager = "hazelcast.internal.asyncio_connection.ConnectionManager"
    monkeypatch.setattr(f"{manager}._get_or_connect_to_member", connect_to_member)
    async with leaving_nothing():
        grid = grid_at(lone.url)
        opening = asyncio.create_task(grid.open())
        await is_connecting.wait()
        opening.cancel()
        await asyncio.wait([opening])
        await grid.close()


async def test_it_recovers_unaided_after_the_whole_cluster_was_killed(lone):
    async with leaving_nothing(), opened(grid_at(lone.url)) as grid:
        await store(grid, "k", BINARY)
        members = grid.membership()
        lone.members[0].pause()
        sent = asyncio.create_task(grid.replace_if_same("k", BINARY, b"new"))
        await asyncio.sleep(0)
        lone.members[0].kill()
        with pytest.raises(OutcomeUnknownError):
            await sent

        await until(partial(is_offline, grid))
        reads = (grid.get("k"), grid.get_blocks("k", ["b"]), scanned(grid), grid_at(lone.url).open())
        for call in (*reads, grid.replace_if_same("k", BINARY, b"new"), grid.put_if_absent("k", BINARY, 1)):
            with pytest.raises(UnavailableError, match=lone.addresses):
                await call

        await asyncio.to_thread(lone.start)
        await until(partial(is_absent, grid, "k"))
        await store(grid, "k", b"anew")
        assert await scanned(grid) == {"k"}
        assert grid.membership() not in ("", members)


async def test_calls_to_a_silent_cluster_end_and_it_is_used_again_once_it_speaks(lone, impatient):
    address = f"{lone.url}?store={unique()}"
    async with leaving_nothing(), opened(grid_at(address)) as grid:
        async with opened(grid_at(address)) as closed_in_the_outage, opened(grid_at(address)) as idle:
            lone.members[0].pause()
            calls = (
                grid.get("k"),
                grid.get_blocks("k", ["b"]),
                grid_at(address).open(),
                grid.put_if_absent("k", BINARY, 60),
                closed_in_the_outage.put_blocks("k", {"more than a socket takes": bytes(8 << 20)}),
            )
            errors = await asyncio.gather(*calls, return_exceptions=True)
            assert list(map(type, errors)) == [UnavailableError] * 3 + [OutcomeUnknownError] * 2
            await until(partial(is_offline, idle))
        lone.members[0].resume()
        await until(partial(is_absent, grid, "other"))


async def test_one_silent_member_of_three_stops_neither_writers_nor_new_replicas(breakable_cluster, hazelcast):
    keys = [f"app\x1f{number}" for number in range(30)]
    async with leaving_nothing(), opened(grid_at(hazelcast)) as grid, asyncio.timeout(50):
        for key in keys:
            await store(grid, key, b"old")
        members = grid.membership()
        breakable_cluster.hazelcast.members[2].pause()

        async def rewrite(key):
            return await grid.replace_if_same(key, b"old", b"new") or await grid.get(key) == b"new"

        async def read_from_new_replica():
            async with opened(grid_at(hazelcast)) as late:
                return await scanned(late) == set(keys)

        # The time limit is below the 60 s for which the client's own settings would wait.
        await asyncio.gather(until(read_from_new_replica), *(until(partial(rewrite, key)) for key in keys))
        assert grid.membership() != members
        breakable_cluster.hazelcast.members[2].kill()


async def test_blocking_the_event_loop_costs_no_connection(lone, caplog):
    async with opened(grid_at(lone.url)) as grid:
        time.sleep(client.SILENCE + 1)  # noqa: ASYNC251
        await asyncio.sleep(1.5)
        assert await grid.get(unique()) is None
    assert "Heartbeat failed" not in caplog.text
