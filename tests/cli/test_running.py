import asyncio
import signal
import subprocess
import sys

import pytest

import gridctx
from tests.cli.transfers import lines


@pytest.fixture(params=[signal.default_int_handler, signal.SIG_IGN], ids=["foreground", "background"])
def job(request):
    before = signal.signal(signal.SIGINT, request.param)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("job")
def test_sigterm_cancels_a_command_at_its_next_wait_and_not_in_the_middle_of_a_step(cli, monkeypatch):
    steps = []

    async def restore(store, record, **options):
        signal.raise_signal(signal.SIGTERM)
        steps.append("went on")
        try:
            await asyncio.Event().wait()
        finally:
            await store.append("last words", "bye")

    monkeypatch.setattr(gridctx.Store, "restore", restore)
    status, _, err = cli.load(lines({"id": "a", "messages": []}))
    assert (status, "gridctx: interrupted" in err, steps) == (130, True, ["went on"])
    assert cli.stored()["last words"]["messages"] == ["bye"]


def test_a_second_sigterm_ends_a_command_that_is_stuck():
    program = """
import signal
from gridctx.cli.running import run_async

async def stuck():
    for count in 1, 2:
        signal.raise_signal(signal.SIGTERM)
        print("outlived", count, flush=True)

run_async(stuck())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "outlived 1\n")
