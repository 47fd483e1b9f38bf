"""Small runs of the whole benchmark, with replica processes."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hazelcast.client import HazelcastClient
from pymongo import MongoClient

from bench.cli import main
from bench.cluster import Cluster
from bench.generator import generate
from bench.report import table
from bench.run import run
from bench.setups import SETUPS
from bench.workload import Conversation, Workload
from gridctx.cli.local import LocalCluster

ROOT = Path(__file__).parent.parent.parent
SMALL = ["--embedded", "--workload", "generated-tools", "--limit", "3"]


@pytest.fixture(autouse=True)
def patient_stores(monkeypatch: pytest.MonkeyPatch) -> None:
    """On a busy machine, sharding a new database can take longer than a call's usual deadline."""
    monkeypatch.setenv("GRIDCTX_TIMEOUT", "45")


def test_the_command_measures_every_setup_on_sqlite() -> None:
    done = subprocess.run([sys.executable, "-m", "bench", *SMALL, "--json"], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr
    results = json.loads(done.stdout)["results"]
    assert [result["setup"] for result in results] == [setup.title for setup in SETUPS.values()]
    for result in results:
        assert result["turns"] == result["counters"]["commits_total"] == generate("generated-tools", 0, 3).turns
        assert result["shards"]["file"]["heads"] == 3
        assert 0 < result["commit_bytes"] < result["sent_per_turn"]
        assert 0 < result["stored_bytes"] < result["json_bytes"]


def test_a_run_on_real_servers_fills_both_shards_and_cleans_up(cluster: LocalCluster) -> None:
    coding = generate("generated-coding", 1, 1).conversations[0]
    conversations = [*generate("generated-short", 1, 30).conversations, coding._replace(turns=coding.turns[:30])]
    workload = Workload("mixed", conversations)

    sites = []

    class Remembering(Cluster):
        @contextmanager
        def site(self):
            with super().site() as site:
                sites.append(site.name)
                yield site

    results, problems = run([workload], list(SETUPS.values()), Remembering(cluster), users=8, warm_up=2)

    assert problems == []
    assert [result.setup for result in results] == [setup.title for setup in SETUPS.values()]
    for result in results:
        assert result.turns == workload.turns
        assert len(result.shards) == 2
        assert all(shard.heads for shard in result.shards.values())
        assert sum(shard.heads for shard in result.shards.values()) == len(conversations)
        assert 0 < result.commit_bytes < min(result.sent_per_turn, result.received_per_turn)
    heading = "\n".join(table(results).splitlines()[:2])
    assert heading in (ROOT / "docs/performance.md").read_text()

    with MongoClient(cluster.archive) as mongodb:
        assert [name for name in mongodb.list_database_names() if name.startswith("bench_")] == []
    members = [member.address for member in cluster.hazelcast.members]
    hazelcast = HazelcastClient(cluster_members=members, cluster_name=cluster.hazelcast.name)
    try:
        # Sizes, not names: members can go on listing a map that was destroyed just after it was first named.
        maps = [hazelcast.get_map(f"gridctx.{kind}.{name}") for name in sites for kind in ("heads", "blocks")]
        assert {each.size().result() for each in maps} == {0}
    finally:
        hazelcast.shutdown()


def test_a_refused_request_fails_the_run(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    monkeypatch.setenv("GRIDCTX_MAX_CONTEXT_BYTES", "1000")

    assert main([*SMALL, "--setup", "all"]) == 1
    output = capsys.readouterr()
    assert "| generated-tools | all three tiers (FAILED) |" in output.out
    assert "generated-tools/0, turn 1: HTTP 413" in output.err


def test_a_difference_fails_the_run(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    """Every request succeeds, but the source ends with a state that no turn sent."""
    final = Conversation.final
    monkeypatch.setattr(Conversation, "final", lambda self: final(self) | {"state": {"paid": True}})

    assert main([*SMALL, "--setup", "all", "--json"]) == 1
    assert sorted(json.loads(capsys.readouterr().out)["problems"]) == [
        f"generated-tools, all three tiers: generated-tools/{n}: context['state']['paid'] is missing" for n in range(3)
    ]
