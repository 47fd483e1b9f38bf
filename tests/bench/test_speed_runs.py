"""Every section of the speed benchmark, tiny, on real servers. No test looks at how fast anything was."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

from bench.generator import generate
from bench.speed.cli import main
from bench.speed.contestants import CONTESTANTS, PAIRS
from gridctx.cli.local import LocalCluster

NAME = "generated-short"
TINY = f"--workload {NAME} --limit 2 --users 2 --repeats 1 --seconds 0.01 --warm-up 0 --json".split()

Run = Callable[..., dict[str, Any]]

pytestmark = pytest.mark.timeout(600)  # the first run may install Redis and PostgreSQL


@pytest.fixture
def run(cluster: LocalCluster, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Run:
    monkeypatch.setenv("GRIDCTX_TIMEOUT", "45")  # sharding a new database is slow on a busy machine
    monkeypatch.setenv("GRIDCTX_LOCK_WAIT", "30")

    def run(sections: str, contestants: str, *more: str) -> dict[str, Any]:
        chosen = [f"--section={name}" for name in sections.split()]
        chosen += [f"--contestant={name}" for name in contestants.split()]
        status = main([*TINY, "--cluster", str(cluster.directory), *chosen, *more])
        output = capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out)

    return run


def test_every_contestant_stores_the_conversations(run: Run) -> None:
    result = run("throughput size latency cold", "", "--tail-messages=100")

    turns = generate(NAME, 0, 2).turns
    throughput, size, latency, cold = result["sections"].values()
    runs = throughput[NAME]["runs"]
    assert list(runs) == list(latency[NAME]) == [each.name for each in CONTESTANTS]
    for (sample,) in runs.values():
        assert sample["turns"] >= turns
        assert min(sample["sent"], sample["received"], sample["cpu_seconds"]) > 0
    assert runs["mongodb"][0]["documents"] == runs["mongodb"][0]["turns"]
    assert runs["gridctx"][0]["documents"] >= 2  # the last flush counts
    assert 0 < size[NAME]["archive_bytes"] < 2 * size[NAME]["json_bytes"]
    assert all(sample["turns"] % turns == 0 for (sample,) in latency[NAME].values())
    assert cold[NAME]["round_trips"] == [1, 1]  # a short conversation is all in its row
    assert list(cold["tail_bytes"]) == ["10", "100"]
    assert [(each["measure"], each["bound"]) for each in result["targets"] if "turns/s" in each["measure"]] == [
        (f"{NAME}: turns/s of gridctx ÷ MongoDB alone", 1),
        (f"{NAME}: turns/s of gridctx on Redis + Postgres ÷ Postgres", 1),
    ]


def test_every_pair_stores_the_conversations_on_its_own_servers(run: Run) -> None:
    result = run("pairs", "")

    rates, times = (result["sections"]["pairs"][NAME][kind] for kind in ("throughput", "latency"))
    assert list(rates) == list(times) == [*(each.name for each in PAIRS), "safe-redis", "postgres"]
    for pair in PAIRS:
        (sample,) = rates[pair.name]
        assert sample["turns"] >= generate(NAME, 0, 2).turns
        assert bool(sample["documents"]) == ("mongodb" in pair.name)
        assert bool(sample["sent"]) == ("sqlite" not in pair.name)
    assert result["markdown"].count("| gridctx on Postgres alone |") == 2
    assert result["markdown"].count("| Postgres, without gridctx |") == 2


def test_the_other_sections(run: Run, tmp_path: Path) -> None:
    chart = tmp_path / "growth.svg"
    options = ["--warm-up=1", "--hot-writes=70", f"--chart={chart}", "--loop=asyncio", "--json-library=orjson"]
    sections = run("paced delay growth middleware hot imports", "gridctx safe-redis", *options)["sections"]

    steady = sections["paced"][NAME]["steady"]
    assert steady["gridctx"][0]["sample"]["turns"] == steady["safe-redis"][0]["sample"]["turns"] == 4
    for (sample,) in sections["delay"][NAME]["throughput"].values():
        assert sample["proxied"] > 0.9 * (sample["sent"] + sample["received"])
    assert len(sections["growth"]["gridctx"]["median_ms"]) == len(sections["growth"]["kilobytes"])
    assert {"gridctx", "safe Redis"} <= set(ElementTree.parse(chart).getroot().itertext())
    assert list(sections["middleware"][NAME]) == ["gridctx", "empty-handler", "idle-handler", "turn-handler"]
    assert [sample["turns"] + sample["refused"] for (sample,) in sections["hot"].values()] == [70] * 4
    assert sections["imports"] == {"drivers": []}


def test_a_store_that_fails_fails_the_run(
    cluster: LocalCluster, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("GRIDCTX_TIMEOUT", "45")
    monkeypatch.setenv("GRIDCTX_MAX_CONTEXT_BYTES", "1000")

    assert main([*TINY, f"--cluster={cluster.directory}", "--section=latency", "--contestant=gridctx"]) == 1
    output = capsys.readouterr()
    assert output.out == ""
    assert "TooLargeError" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workload=absent"], "there is no workload 'absent'"),
        (["--section=hot", "--chart=growth.svg"], "--chart needs the growth section"),
        (["--cluster=absent"], "not the folder of a local cluster"),
    ],
)
def test_bad_input_is_refused(arguments: list[str], message: str, capsys: pytest.CaptureFixture[str]) -> None:
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
