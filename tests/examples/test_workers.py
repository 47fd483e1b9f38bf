"""Metrics of several processes that share a PROMETHEUS_MULTIPROC_DIR."""

import pytest

from examples.demo.replica import Replica
from tests.cli.support import eventually
from tests.examples.support import on_sqlite, reading

GAUGE = "gridctx_oldest_unflushed_seconds"


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "metrics").mkdir()
    shared = on_sqlite(tmp_path) | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "metrics")}
    return lambda name, **variables: Replica(tmp_path / name, shared | variables)


def test_any_worker_serves_the_totals_of_all_even_of_the_dead(worker):
    def totals(replica):
        return [reading(replica, f"gridctx_{name}") for name in ("commits_total", "commit_size_bytes_count")]

    with worker("a") as a, worker("b") as b, worker("idle") as idle:
        for replica in (a, b, a):
            replica.say("Hello", "chat")  # two commits: the question, and the reply
        assert totals(a) == totals(b) == totals(idle) == [6, 6]

        a.kill()
        assert totals(b) == [6, 6]
        a.start()
        a.say("Hello", "chat")
        assert totals(a) == totals(b) == totals(idle) == [8, 8]


def test_a_killed_workers_gauge_does_not_stick(worker):
    never = {
        "GRIDCTX_GRID": "memory://grid",
        "GRIDCTX_ARCHIVE": "memory://archive",
        "GRIDCTX_DURABILITY": "grid",
        "GRIDCTX_FLUSH_INTERVAL": "3600",
        "GRIDCTX_JANITOR_INTERVAL": "3600",
    }
    with worker("healthy") as healthy, worker("stalled", **never) as stalled:
        assert reading(healthy, GAUGE) == 0
        stalled.say("Hello")
        assert eventually(lambda: reading(healthy, GAUGE) > 0)

        stalled.kill()
        assert reading(healthy, GAUGE) == 0
