"""The fault harness: that its count notices what it should, and a short run on real servers."""

from collections import Counter

import pytest

from bench.chaos import network, report
from bench.chaos.cli import main
from bench.chaos.clients import ON_POSTGRES, cold_client
from bench.chaos.clients.interface import Content
from bench.chaos.clients.store import Gridctx
from bench.chaos.faults import FAULTS, Fault, Scene
from bench.chaos.journal import Journal, Turn
from bench.chaos.rig import Rig, running_rig
from bench.chaos.tally import broken_promises, tally
from bench.chaos.trial import Plan, Row, run_trial
from bench.chaos.writer import attempt
from gridctx import CorruptError, OutcomeUnknownError, UnavailableError
from gridctx.cli.local import CommandError, LocalCluster

LOG, COUNTER = "grid-log-0", "grid-counter-0"


def turn(id, outcome="acknowledged", context=LOG, ended=1.0, **fields):
    return Turn(id, context, 0.0, outcome, ended, **fields)


@pytest.mark.timeout(400)  # on a busy machine, a member takes long to start
def test_no_turn_is_lost_when_a_member_a_shard_and_a_writer_are_killed(breakable_cluster, tmp_path):
    def kill(scene):
        scene.kill(scene.members[0], scene.shard)
        scene.kill(writers=scene.writers[::2])

    stores = ["grid", "archive"]
    plan = Plan(seconds=0, calm_turns=5)
    member = breakable_cluster.hazelcast.members[0]
    pid = member.pid

    rows = run_trial(Rig(breakable_cluster), Fault("kills", kill, stores), stores, plan, tmp_path)

    assert member.pid not in (pid, None)
    assert [(row.store, row.problems) for row in rows] == [("grid", []), ("archive", [])]
    for row in rows:
        assert row.counts.acknowledged >= 2 * 8 * 10  # writers, contexts, and turns before and after
        assert (row.counts.lost, row.counts.duplicated) == ([], 0)


def test_the_rig_for_a_failover_starts_every_node_of_the_shard(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(LocalCluster, "start", lambda cluster: started.extend(cluster.servers))
    with running_rig(tmp_path, FAULTS["failover"].layout, ["grid"]) as rig:
        assert [node in started for node in rig.cluster.mongodb.nodes] == [True] * 3


@pytest.fixture(scope="module")
def postgres_rig(tmp_path_factory):
    with running_rig(tmp_path_factory.mktemp("chaos"), "postgres", ON_POSTGRES) as rig:
        yield rig


@pytest.mark.timeout(400)
def test_no_turn_is_lost_when_redis_fails_over_and_postgres_is_killed(postgres_rig, tmp_path):
    def kill(scene):
        FAULTS["primary-kill"].do(scene)
        FAULTS["postgres-kill"].do(scene)

    plan = Plan(writers=1, seconds=0, calm_turns=3)
    primary = postgres_rig.sentinel.primary()

    rows = run_trial(postgres_rig, Fault("kills", kill, ON_POSTGRES), ON_POSTGRES, plan, tmp_path)

    assert primary in postgres_rig.sentinel.replicas()
    assert [(row.store, row.problems) for row in rows] == [(store, []) for store in ON_POSTGRES]
    assert min(row.counts.acknowledged for row in rows) >= 8 * 6


def test_a_fault_that_did_not_happen_breaks_the_trial_off(postgres_rig, monkeypatch):
    scene = Scene(postgres_rig, [], seconds=0)
    FAULTS["postgres-restart"].do(scene)

    monkeypatch.setattr(postgres_rig.postgres, "kill", postgres_rig.postgres.stop)
    with pytest.raises(CommandError, match="did not start with 'automatic recovery"):
        FAULTS["postgres-kill"].do(scene)

    monkeypatch.setattr("gridctx.cli.local.server.START_TIMEOUT", 0)
    monkeypatch.setattr(scene, "pause", lambda server: None)
    with pytest.raises(CommandError, match="did not choose another primary"):
        FAULTS["primary-pause"].do(scene)


async def test_the_count_on_postgres_alone_sees_only_what_was_flushed(postgres_rig):
    async def ids():
        reader = cold_client("on-postgres", addresses)
        await reader.open()
        content = await reader.read(LOG)
        await reader.close()
        return content.ids

    with postgres_rig.site("on-postgres") as addresses:
        writer = Gridctx(addresses.grid, addresses.archive, flush_interval=600, janitor_interval=600)
        await writer.open()
        await writer.append(LOG, "a", None)
        unflushed = await ids()
        await writer.close()
        assert (unflushed, await ids()) == ([], ["a"])


async def test_the_count_notices_a_loss_and_a_duplicate_in_a_store(tmp_path):
    client = Gridctx(None, "memory://")
    journal = Journal(tmp_path / "journal")
    await client.open()
    for id in "abc":
        journal.end(await attempt(client, journal.begin(id, COUNTER)))
    sound = tally([journal.turns()], {COUNTER: await client.read(COUNTER)})

    journal.end(journal.begin("never sent", COUNTER)._replace(outcome="acknowledged"))
    await client.count(COUNTER, "b", None)
    damaged = tally([journal.turns()], {COUNTER: await client.read(COUNTER)})
    await client.close()

    assert (sound.acknowledged, broken_promises(sound, "archive")) == (3, [])
    assert [lost.id for lost in damaged.lost] == ["never sent"]
    assert broken_promises(damaged, "grid") == ["1 acknowledged turn(s) lost", "1 turn(s) duplicated"]


@pytest.mark.parametrize(
    ("turns", "content", "on_grid", "on_archive"),
    [
        ([turn("a", "unknown"), turn("b", "unknown")], {LOG: Content(["a"])}, None, None),
        ([turn("a", "refused")], {LOG: Content(["a"])}, *["1 refused turn(s) stored"] * 2),
        ([], {LOG: Content(["a"])}, *["1 id(s) stored that nobody sent"] * 2),
        ([turn("a", "failed", error="E")], {}, *["1 turn(s) failed with E"] * 2),
        ([turn("a", context=COUNTER)], {COUNTER: Content(["a"], 0)}, *["1 increment(s) miscounted"] * 2),
        ([turn("a", context=COUNTER)], {COUNTER: Content(["a"], 0, set_aside=1)}, None, "1 turn(s) set aside"),
        ([turn("a", context=COUNTER, counter=2)], {COUNTER: Content(["a"], 1)}, None, "1 turn(s) moved"),
    ],
)
def test_each_durability_is_held_to_its_own_promises(turns, content, on_grid, on_archive):
    counts = tally([turns], content)
    assert broken_promises(counts, "grid") == ([on_grid] if on_grid else [])
    assert broken_promises(counts, "archive") == ([on_archive] if on_archive else [])


def test_a_wipeout_excuses_only_the_loss_of_grid_turns_just_before_it():
    counts = tally([[turn("old", ended=5.0), turn("unflushed", ended=9.5), turn("later", ended=10.5)]], {})
    assert broken_promises(counts, "grid", wipeouts=[10.0]) == ["2 acknowledged turn(s) lost"]
    assert broken_promises(counts, "archive", wipeouts=[10.0]) == ["3 acknowledged turn(s) lost"]


def test_a_stall_is_not_hidden_by_other_writers_contexts_or_errors():
    stalled = [turn("a"), turn("b", "refused", ended=4.0), turn("c", context=COUNTER, ended=5.0), turn("d", ended=8.0)]
    assert tally([stalled, [turn("e", ended=4.0)]], {}).longest_stall == 7.0


def test_a_turn_cut_short_by_a_kill_is_unknown(tmp_path):
    path = tmp_path / "journal"
    killed, reader = Journal(path), Journal(path)
    killed.end(killed.begin("a", LOG)._replace(outcome="acknowledged"))
    path.write_bytes(path.read_bytes()[:-20])
    assert [(each.id, each.outcome) for each in reader.turns()] == [("a", "unknown")]

    successor = Journal(path)
    successor.end(successor.begin("b", LOG)._replace(outcome="refused"))
    assert [(each.id, each.outcome) for each in reader.turns()] == [("a", "unknown"), ("b", "refused")]


@pytest.mark.parametrize(
    ("errors", "outcome", "keys"),
    [
        ([UnavailableError()], "refused", [None]),
        ([CorruptError()], "failed", [None]),
        ([OutcomeUnknownError("")], "unknown", [None]),
        ([OutcomeUnknownError("", key="k")], "acknowledged", [None, "k"]),
        ([OutcomeUnknownError("", key="k"), UnavailableError()], "unknown", [None, "k"]),
        ([OutcomeUnknownError("", key="k")] * 2, "unknown", [None, "k"]),
    ],
)
async def test_a_writer_repeats_an_unknown_turn_once_under_its_key(errors, outcome, keys):
    sent = []

    class Failing:
        async def append(self, context, id, key):
            sent.append(key)
            if len(sent) <= len(errors):
                raise errors[len(sent) - 1]

    assert (await attempt(Failing(), Turn("a", LOG, 0.0))).outcome == outcome
    assert sent == keys


def test_the_table_marks_a_failure_and_adds_up_each_store():
    counts = tally([[turn("a"), turn("b", ended=3.5)]], {LOG: Content(["a"])})
    row = Row("kill", "grid", counts, Counter(rescued=3), None, 0, [], broken_promises(counts, "grid"))
    assert report.table([row, row]).splitlines()[-2:] == [
        "| kill (FAILED) | gridctx, grid | 2 | 1 | 0 | 0 | 0 | 0 | 3 | 2.5 |",
        "| **all** | gridctx, grid | 4 | 2 | 0 | 0 | 0 | 0 | 6 | 2.5 |",
    ]


def test_splitting_without_root_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(network.os, "geteuid", lambda: 1000)
    assert main(["--fault", "split"]) == 2
    assert "cannot split the grid: it needs root" in capsys.readouterr().err


def test_a_fault_that_affects_none_of_the_stores_is_refused(capsys):
    assert main(["--fault", "redis-kill"]) == 2
    assert "--store redis" in capsys.readouterr().err
