"""This code beside the release 0.1.0 itself, which runs in processes of its own.

`released/0.1.0.tar.gz` is that release's store, without what is built on it:

    git archive --format=tar.gz -9 01b513e gridctx \\
        ':!gridctx/'{adapters,cli,dialog,recall,server,testing,web,__main__.py}
"""

import asyncio
import json
import os
import re
import sys
import tarfile
import uuid
from base64 import b64encode
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from pymongo import MongoClient

from gridctx import LockedError
from tests.format import driver
from tests.format.upgrading import connect, finish_upgrade

KEY = b64encode(bytes(range(32))).decode()
UPGRADE = r"written by a newer gridctx \(.*\); upgrade"
QUICK = {"janitor_interval": 0.5, "flush_interval": 0.1}
"""With this `janitor_interval`, a replica counts as dead after two seconds."""
NEVER_FLUSHES = QUICK | {"flush_interval": 1e6, "janitor": False}


def on(*kinds):
    params = [kind if kind == "sqlite" else pytest.param(kind, marks=pytest.mark.cluster) for kind in kinds]
    return pytest.mark.parametrize("addresses", params, indirect=True)


on_usual_pairs = on("sqlite", "redis+postgres", "hazelcast+mongodb")


class OldError(Exception):
    """The old code has raised an error of gridctx."""


class OldReplica:
    """Its methods are those of `driver.Driver`."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self._process.stdin.write(json.dumps([name, arguments, options]).encode() + b"\n")
            result, error = json.loads(await self._process.stdout.readline())
            if error:
                raise OldError(error)
            return result

        return call

    async def kill(self):
        if self._process.returncode is None:
            self._process.kill()
        await self._process.communicate()


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "released" / "0.1.0.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):  # not every Python 3.11 has `extractall(filter=)`
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def mongodb(cluster):
    name = f"upgrade_{uuid.uuid4().hex}"
    yield f"{cluster.archive.rpartition('/')[0]}/{name}"
    with MongoClient(cluster.archive) as client:
        client.drop_database(name)


@pytest.fixture
def addresses(request, tmp_path):
    """Of a new store."""
    fixture = request.getfixturevalue
    match request.param:
        case "sqlite":
            return None, f"sqlite:///{tmp_path}/contexts.db"
        case "postgres":
            return None, fixture("direct_to_postgres")
        case "mongodb":
            return None, fixture("mongodb")
        case "redis+postgres":
            return fixture("redis_alone"), fixture("direct_to_postgres")
    return f"{fixture('cluster').grid}?store={uuid.uuid4().hex}", fixture("mongodb")


@pytest.fixture
async def start_old(old_code, addresses):
    async def start(**settings):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", driver.__file__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(old_code)},
            limit=16 << 20,
        )
        old = OldReplica(process)
        running.push_async_callback(old.kill)
        assert Path(await old.where()).is_relative_to(old_code)
        await old.connect(*addresses, timeout=30, **settings)
        return old

    async with AsyncExitStack() as running:
        yield start


async def messages(store, id):
    return (await store.get(id)).messages


async def listed(store):
    return {summary.id async for summary in store.list()}


@on("sqlite", "postgres", "mongodb", "redis+postgres", "hazelcast+mongodb")
async def test_an_encrypted_store_whose_writer_was_killed_opens_whole(start_old, addresses):
    """The golden stores are the same test without encryption."""
    old = await start_old(encryption_keys=KEY, seal_bytes=300, **QUICK)
    for id in ("evicted", "active", "ahead"):
        for number in range(6):
            await old.append(id, f"{number} " * 50, key=f"turn {number}", durability="archive")
    assert await old.evict("evicted")
    await old.close()
    await old.connect(*addresses, encryption_keys=KEY, **NEVER_FLUSHES)
    await old.append("ahead", "unflushed", key="last turn")
    for id in ("only in the grid", "erased before", "erased after"):
        await old.append(id, "unflushed", owner=id, key="last turn")
    written = await old.exported()
    tips = {id: await old.tips(id) for id in ("active", "ahead", "only in the grid")}
    await old.kill()

    async with connect(addresses, encryption_keys=KEY, janitor=False) as new:
        assert await driver.exported(new) == written
        assert await new.erase(owner="erased before") == 1
    del written["erased before"]
    await finish_upgrade(addresses, encryption_keys=KEY)

    async with connect(addresses, encryption_keys=KEY) as new:
        assert await driver.exported(new) == written
        assert await listed(new) == written.keys()
        assert await new.erase(owner="erased after") == 1
        assert {id: await driver.tips(new, id) for id in tips} == tips
        for id, key in (("evicted", "turn 0"), ("ahead", "turn 5"), ("only in the grid", "last turn")):
            await new.append(id, "a repeat", key=key)
            await new.append(id, "new")
            assert await messages(new, id) == [*written[id]["messages"], "new"]


@on_usual_pairs
async def test_running_replicas_keep_their_contexts_until_a_new_one_takes_each_over(start_old, addresses):
    async def keep_writing(old, ids):
        """Until each context has been refused."""
        number = 0
        while ids:
            for id in list(ids):
                number += 1
                try:
                    await old.append(id, number)
                    acknowledged[id].append(number)
                except OldError as error:
                    refusals[number] = str(error)
                    ids.remove(id)

    old = await start_old(**QUICK | {"janitor_interval": 1})  # it must not count as dead on a busy machine
    acknowledged, refusals = {f"chat {number}": [0] for number in range(8)}, {}
    for id in (*acknowledged, "left alone", "locked"):
        await old.append(id, 0)
    await old.lock("locked", 600)
    writing = asyncio.create_task(keep_writing(old, list(acknowledged)))

    async with connect(addresses, **QUICK) as new:
        for id in acknowledged:
            await new.append(id, "new")
        await writing
        assert [error for error in refusals.values() if not re.search(UPGRADE, error)] == []
        in_doubt = [number for number, error in refusals.items() if error.startswith("OutcomeUnknownError")]
        with pytest.raises(LockedError):
            await new.append("locked", "too soon", lock=True, lock_wait=0)

        later = await start_old(**NEVER_FLUSHES)
        await later.append("left alone", "by an old replica that was started later")
        await later.append("its own", "unflushed")
        await new.append("made by the new", "new")
        assert await new.evict("chat 0")
        for id in ("chat 0", "chat 1", "made by the new"):
            for call in (later.messages(id), later.append(id, "refused")):
                with pytest.raises(OldError, match=UPGRADE):
                    await call
        assert await later.delete("made by the new")
        assert await new.get("made by the new") is None
        await asyncio.gather(old.kill(), later.kill())

    await finish_upgrade(addresses)
    with pytest.raises(OldError, match=UPGRADE):
        await start_old()
    async with connect(addresses) as new:
        assert await listed(new) == {*acknowledged, "left alone", "locked", "its own"}
        assert await messages(new, "left alone") == [0, "by an old replica that was started later"]
        assert await messages(new, "its own") == ["unflushed"]
        for id, numbers in acknowledged.items():
            assert [message for message in await messages(new, id) if message not in in_doubt] == [*numbers, "new"]
        with pytest.raises(LockedError):
            await new.append("locked", "too soon", lock=True, lock_wait=0)


@on_usual_pairs
async def test_a_replica_that_sleeps_through_the_upgrade_loses_no_turn(start_old, addresses):
    old = await start_old(**NEVER_FLUSHES)
    await old.append("evicted", "before")
    assert await old.evict("evicted")
    await old.stall()
    await finish_upgrade(addresses)
    acknowledged = {"evicted": {"before"}, "begun late": set()}
    async with connect(addresses, **QUICK) as new:
        for id, expected in acknowledged.items():
            for writer, message in ((old, "awake"), (new, "new"), (old, "last")):
                try:
                    await writer.append(id, message)
                    expected.add(message)
                except OldError as error:
                    assert re.search(UPGRADE, str(error))  # noqa: PT017
        await old.kill()
        for _ in range(100):  # what the old replica has left may take a janitor to find
            found = {id: set(await messages(new, id)) for id in acknowledged}
            if found == acknowledged:
                break
            await asyncio.sleep(0.1)
        assert found == acknowledged


@on("sqlite", "redis+postgres")
async def test_an_old_replica_cannot_join_a_store_that_this_code_has_made(start_old, addresses):
    async with connect(addresses):
        with pytest.raises(OldError, match=UPGRADE):
            await start_old()
