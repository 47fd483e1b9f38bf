"""`gridctx doctor`, on real servers that are put in bad states; and the other commands on those servers."""

import time
from contextlib import contextmanager

import pytest
from pymongo import MongoClient

import gridctx
from gridctx.backends.hazelcast.survey import Member, Probe, Survey
from gridctx.cli.doctor import grids
from gridctx.cli.local import free_port
from gridctx.connection import Connection
from gridctx.runtime.clock import Runtime
from tests.backends.helpers import unique
from tests.cli.operating import KEY, OTHER_KEY, objects, sql

BEAT = 0.3


@pytest.fixture
def doctor(cli, monkeypatch):
    monkeypatch.setenv("GRIDCTX_JANITOR_INTERVAL", str(BEAT))

    def run():
        """Return the findings as text, a line for each."""
        result = cli("doctor", "--json")
        findings = objects(result)
        assert result.status == any(each["level"] == "problem" for each in findings)
        assert all(each["fix"] for each in findings if each["level"] != "ok")
        assert "Traceback" not in result.err
        return "\n".join(f"{each['check']} {each['level']}: {each['text']}" for each in findings)

    return run


@contextmanager
def replica(ahead=0, **settings):
    runtime = Runtime(lambda: int((time.time() + ahead) * 1e6))
    with gridctx.Store(Connection(None, None, None, settings, runtime)).as_sync() as store:
        yield store


def use(monkeypatch, grid, archive):
    monkeypatch.setenv("GRIDCTX_GRID", grid)
    monkeypatch.setenv("GRIDCTX_ARCHIVE", archive)


def fill():
    with replica(seal_bytes=100) as store:
        store.append("chat", bytes(range(256)), durability="archive")


def test_it_sees_a_janitor_and_does_not_take_a_prewarm_hold_for_skew(cli, doctor):
    assert "servers problem: Cannot read" in doctor()
    with replica(janitor=False) as store:
        store.append("chat", "hi")
        store.prewarm(["chat"], hold=86400)
        assert "janitor warning: 1 replica alive and no janitor" in doctor()
        with replica():
            found = doctor()
    assert "janitor ok: 2 replicas alive" in found
    assert ("clocks ok" in found, "problem" in found) == (True, False)
    assert "\n           -> Keep a replica running" in cli("doctor").out


def test_it_finds_a_replicas_clock_that_is_ahead_or_behind(doctor):
    with replica(ahead=-105, janitor=False), replica(ahead=40, janitor=False):
        found = doctor()
    assert "clocks problem: The furthest replica's clock is 10" in found
    assert ("behind this machine" in found, "clocks problem: The clocks of the 2 replicas are 1" in found) == (
        True,
        True,
    )


def test_it_finds_keys_that_do_not_fit_and_a_rotation_that_is_unfinished(doctor, monkeypatch):
    with replica(encryption_keys=KEY) as store:
        store.append("chat", "hi")
    for keys in "", OTHER_KEY:
        monkeypatch.setenv("GRIDCTX_ENCRYPTION_KEYS", keys)
        assert doctor().count("keys problem") == 2
    monkeypatch.setenv("GRIDCTX_ENCRYPTION_KEYS", f"{OTHER_KEY},{KEY}")
    assert "keys warning: 1 of the archive's first 1 head" in doctor()
    monkeypatch.setenv("GRIDCTX_ENCRYPTION_KEYS", KEY)
    assert doctor().count("keys ok") == 2
    sql("UPDATE gridctx_heads SET key = key || '-moved'")
    assert "does not fit" in doctor()


def test_its_statement_mends_a_missing_index(cli, doctor):
    fill()
    sql("DROP INDEX gridctx_by_owner")
    [finding] = [each for each in objects(cli("doctor", "--json")) if each["level"] == "problem"]
    sql(finding["fix"].removeprefix("Run: "))
    assert "sharding ok" in doctor()


@pytest.mark.parametrize("grid", ["hazelcast://{}/dev", "redis://:hunter2@{}"])
def test_it_goes_on_when_the_grid_is_down(cli, doctor, monkeypatch, grid):
    fill()
    monkeypatch.setenv("GRIDCTX_GRID", grid.format(f"127.0.0.1:{free_port()}"))
    found = doctor()
    for words in "servers problem", "servers ok: SQLite", "janitor unknown", "keys ok":
        assert words in found
    status, _, err = cli("ls")
    assert (status, err.count("\n"), "hunter2" in found + err) == (1, 1, False)


@pytest.mark.parametrize("archive", ["mongodb://ada:hunter2@{}/a", "postgresql://ada:hunter2@{}/a"])
def test_it_goes_on_when_the_archive_is_down(doctor, monkeypatch, archive):
    fill()
    use(monkeypatch, "sqlite:///store.db", archive.format(f"127.0.0.1:{free_port()}"))
    monkeypatch.setenv("GRIDCTX_TIMEOUT", "1")
    found = doctor()
    for words in "servers problem: Cannot", "servers ok: SQLite", "keys unknown":
        assert words in found
    assert "hunter2" not in found


def test_hazelcast_with_mongodb(cli, doctor, monkeypatch, cluster):
    name = unique()
    use(monkeypatch, f"{cluster.grid}?store={name}", f"mongodb://{cluster.mongodb.router.address}/{name}")
    with MongoClient(cluster.archive) as client:
        assert ("has never held a store" in doctor(), "has never held a store" in cli("ls").err) == (True, True)
        assert name not in client.list_database_names()
        fill()
        found = doctor()
        assert ("problem" in found, found.count("sharding ok"), found.count("clocks ok")) == (False, 4, 4)
        assert "backups ok: 3 members" in found
        assert "backups warning: The shard config has 1 member" in found
        assert cli("verify").out == "Checked 1 context, 1 commit, 1 block: no damage"

        database = client[name]
        assert cli("evict", "chat").status == 0
        database.gridctx_heads.delete_many({})
        assert "blocks but no head" in cli("verify").out
        database.gridctx_heads.drop_index("by_owner")
        database.gridctx_blocks.drop()
        database.gridctx_blocks.insert_one({})
        found = doctor()
        assert "sharding problem: gridctx_heads lacks the index by_owner" in found
        assert f"sharding warning: {name}.gridctx_blocks is not sharded" in found
        assert "by_owner" not in database.gridctx_heads.index_information()
        client.admin.command("shardCollection", f"{name}.gridctx_blocks", key={"_id": 1})
        assert 'is sharded on {"_id": 1}, not on {"_id.key": "hashed"}' in doctor()

        monkeypatch.delenv("GRIDCTX_GRID")
        assert "has never been a grid" in cli("rm", "chat").err
        client.drop_database(name)


def test_hazelcasts_bad_states_are_judged():
    """Each would take a cluster of its own."""

    def judged(members, backups, expiry):
        found = [Member(f"m{n}", f"5.{n}", Probe(backups, expiry, 0.001, 9 * n)) for n in range(members)]
        return [each[:2] for each in grids.hazelcast(Survey("heads", found)) if each.level in ("warning", "problem")]

    assert judged(1, 0, {}) == [("backups", "warning")]
    assert judged(1, 0, {"max-idle-seconds": 5}) == [("backups", "warning"), ("backups", "problem")]
    assert judged(2, 0, {}) == [("clocks", "problem"), ("servers", "warning"), ("backups", "problem")]


def test_redis_with_postgres(cli, doctor, monkeypatch, redis_alone, plain_redis, direct_to_postgres, plain_postgres):
    use(monkeypatch, redis_alone, direct_to_postgres)
    schema = direct_to_postgres.rpartition("=")[2]
    assert ("has never held a store" in doctor(), "has never held a store" in cli("ls").err) == (True, True)
    assert plain_postgres.execute(f"SELECT count(*) FROM pg_namespace WHERE nspname = '{schema}'") == "0"
    fill()
    found = doctor()
    assert ("problem" in found, found.count("clocks ok")) == (False, 2)
    for words in "Redis has 0 replicas", "Redis has no append-only file", "PostgreSQL streams to 0 standbys":
        assert f"backups warning: {words}" in found
    assert cli("evict", "chat").status == 0
    plain_postgres.execute(f"DELETE FROM {schema}.gridctx_heads", f"DROP INDEX {schema}.gridctx_by_due")
    assert "blocks but no head" in cli("verify").out

    monkeypatch.setenv("GRIDCTX_GRID", f"{redis_alone}&replicas=1")
    try:
        plain_redis.ask("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        plain_postgres.execute("ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
        plain_postgres.wait_until(lambda: plain_postgres.execute("SHOW fsync") == "off", "turn fsync off")
        found = doctor()
    finally:
        plain_redis.ask("CONFIG", "SET", "maxmemory-policy", "noeviction")
        plain_postgres.execute("ALTER SYSTEM RESET fsync", "SELECT pg_reload_conf()")
    for words in (
        "Redis has 0 replicas, and a write waits for 1",
        "Redis has maxmemory-policy allkeys-lru",
        "PostgreSQL has fsync off",
        "PostgreSQL lacks gridctx_by_due",
    ):
        assert f"problem: {words}" in found
