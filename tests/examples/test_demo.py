"""`scripts/demo`, run from another folder on a copy of the checkout that has no .venv yet."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from examples.demo import story
from examples.demo.__main__ import run
from examples.demo.replica import ROOT
from examples.refund.provider import Provider
from tests.cli.support import is_alive

pytestmark = pytest.mark.timeout(900)  # a first run installs packages and servers


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("demo") / "a checkout"
    for folder in ("gridctx", "examples", "scripts", "deploy", "grafana"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture
def demo(checkout, tmp_path):
    """Start the demo as a terminal would. Afterwards it must have left no file anywhere but in .venv."""

    def files():
        return {path for top in checkout.iterdir() if top.name != ".venv" for path in (top, *top.rglob("*"))}

    @contextmanager
    def start(*arguments):
        meant_for_another_store = {
            "GRIDCTX_ARCHIVE": f"sqlite:///{tmp_path}/other.db",
            "GRIDCTX_GRID": "nonsense",
            "GRIDCTX_TIMEOUT": "nonsense",
            "PROMETHEUS_MULTIPROC_DIR": str(tmp_path),
        }
        before = files()
        with subprocess.Popen(
            [checkout / "scripts/demo", *arguments],
            cwd=tmp_path,
            env=os.environ | meant_for_another_store | {"TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
        assert files() == before
        assert not list(tmp_path.iterdir())

    return start


def pids(output):
    return [int(pid) for pid in re.findall(r"pid (\d+)", output)]


@pytest.mark.parametrize(
    ("arguments", "processes", "dead"),
    [
        pytest.param([], 5, [], id="sqlite"),
        pytest.param(
            ["--cluster"], 11, ["member-1", "member-2", "member-3"], id="cluster", marks=pytest.mark.cluster(own=True)
        ),
    ],
)
def test_nothing_is_forgotten(demo, arguments, processes, dead):
    with demo(*arguments) as process:
        output, errors = process.communicate()
        assert process.returncode == 0, output + errors
    assert "Nothing was forgotten." in output
    assert "That is the blue teapot. | We have it back. |" in output
    before_the_last_turn, _ = output.split("Idempotent-Replayed")
    assert re.findall(r"^  (\S+) +\S+  dead$", before_the_last_turn, re.MULTILINE) == dead
    assert re.findall(r"^  [0-9a-f]{8}(\.\d) +(\w+)", output, re.MULTILINE) == [(".1", "refunds"), (".2", "orders")]
    assert "Traceback" not in errors
    assert len(set(pids(output))) == processes
    assert not any(map(is_alive, pids(output)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_an_interruption_leaves_nothing(demo, number):
    with demo("--pause=3600") as process:
        output = ""
        while len(pids(output)) < 4:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            output += line
        os.killpg(process.pid, number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 128 + number
    assert not any(map(is_alive, pids(output)))


def test_it_fails_if_something_was_forgotten(monkeypatch, capsys):
    verify = story.verify

    def damage_then_verify(customer, store, ledger):
        with store.open(customer.context_id) as ctx:
            del ctx.messages[-2], ctx.messages[0], ctx.slots["reason"]
        Provider(ledger).pay("again", "A17", "34.50", "card")
        return verify(customer, store, ledger)

    monkeypatch.setattr(story, "verify", damage_then_verify)
    assert run(cluster=False, pause=0) == 1
    output = capsys.readouterr().out
    assert re.findall(r"WRONG +(\w+)", output) == ["messages", "tools", "slots", "ledger"]
    assert "Nothing was forgotten" not in output
