"""`gridctx reset-grid`."""

import shutil

import pytest

import gridctx
from gridctx.backends.interfaces import STORE_KEY
from tests.backends.helpers import unique
from tests.cli.operating import KEY, heads_in_grid, leave_roster_of_format_1, objects, sql, tables


@pytest.fixture(autouse=True)
def quick_beat(monkeypatch):
    monkeypatch.setenv("GRIDCTX_JANITOR_INTERVAL", "0.1")


def talk(*messages, **settings):
    """Return all that the chat then has."""
    with gridctx.connect_sync(**settings) as store:
        store.append("chat", *messages)
        return store.get("chat").messages


def restore_and_reset(cli):
    talk("before", encryption_keys=KEY)
    shutil.copy("store.db", "backup.db")
    for _ in range(2):
        talk("lost", encryption_keys=KEY)
    shutil.copy("backup.db", "store.db")
    status, out, _ = cli("reset-grid")
    assert (status, out.endswith("starts anew: 1 head dropped.")) == (0, True)
    assert talk("after", encryption_keys=KEY) == ["before", "after"]


def test_it_follows_a_restore_on_redis_and_needs_no_keys(cli, monkeypatch, redis_alone):
    monkeypatch.setenv("GRIDCTX_GRID", redis_alone)
    restore_and_reset(cli)


def test_it_follows_a_restore_on_hazelcast_and_needs_no_keys(cli, monkeypatch, cluster):
    monkeypatch.setenv("GRIDCTX_GRID", f"{cluster.grid}?store={unique()}")
    restore_and_reset(cli)


def test_on_one_database_it_only_replaces_a_damaged_store_record(cli):
    talk("one")
    before = sql("SELECT * FROM gridctx_heads")
    assert cli("reset-grid") == (0, "There is nothing to do: a store on one database has no grid.", "")
    assert sql("SELECT * FROM gridctx_heads") == before
    sql("UPDATE gridctx_heads SET data = x'00' WHERE key = ?", STORE_KEY)
    assert "`gridctx reset-grid` makes a new one" in cli("ls").err
    assert objects(cli("reset-grid", "--json")) == [{"replaced_record": True, "dropped_heads": None}]
    assert talk("two") == ["one", "two"]


def test_it_drops_what_format_1_left_only_by_force(cli, with_grid):
    talk("one")
    leave_roster_of_format_1(alive_until=0)
    before = tables()
    status, _, err = cli("reset-grid")
    assert (status, "Finish the upgrade first" in err, tables()) == (1, True, before)
    assert (cli("reset-grid", "--force").status, heads_in_grid()) == (0, {})
    assert cli("reset-grid").status == 0


def test_a_mistyped_archive_is_given_no_grid(cli, with_grid, monkeypatch):
    talk("one")
    monkeypatch.setenv("GRIDCTX_ARCHIVE", "sqlite:///mistyped.db")
    status, _, err = cli("reset-grid", "--force")
    assert (status, "does not exist" in err, list(heads_in_grid())) == (1, True, ["chat"])
