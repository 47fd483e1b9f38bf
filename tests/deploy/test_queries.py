"""Every query of the dashboard and of the alerts, on a Prometheus that has scraped two replicas of the example."""

import json
import math
import re
from itertools import cycle

import pytest

import gridctx
from examples.demo.replica import Replica
from tests.cli.support import eventually
from tests.deploy.prometheus import Prometheus
from tests.deploy.support import ALERTS, DASHBOARD, QUERIES, with_a_grid
from tests.examples.support import CONVERSATION

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Only commits of grid durability have a flush lag to show."""
    return with_a_grid(tmp_path_factory.mktemp("store")) | {"GRIDCTX_DURABILITY": "grid"}


@pytest.fixture(scope="module")
def prometheus(variables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    with (
        Replica(folder / "a", variables) as a,
        Replica(folder / "b", variables) as b,
        Prometheus(folder / "prometheus", [a.address, b.address]) as server,
    ):
        # A rate needs a sample from before the turns, and one from after their flush.
        assert eventually(lambda: server.values("gridctx_commits_total") == [0, 0])
        for replica, text in zip(cycle([a, b]), CONVERSATION):
            replica.say(text, "chat")
        version = json.loads(a.request("GET", "/chat", "chat").text)["version"]
        assert eventually(lambda: server.values("sum(gridctx_commits_total)") == [version])
        assert eventually(lambda: server.values("sum(gridctx_flush_lag_seconds_count) > 0"))
        yield server


def assert_has_numbers(prometheus, query):
    def has_numbers():
        values = prometheus.values(query)
        return values and all(map(math.isfinite, values))

    # On a busy machine a scrape can time out, which hides a replica's series until the next.
    assert eventually(has_numbers), prometheus.values(query)


@pytest.mark.parametrize("query", [pytest.param(query, id=title) for title, query in QUERIES])
def test_a_panel_has_data(prometheus, query):
    assert_has_numbers(prometheus, query.replace("$job", "refund").replace("$__rate_interval", "5m"))


def test_the_dashboard_can_list_the_jobs(prometheus):
    [variable] = [each for each in DASHBOARD["templating"]["list"] if each["name"] == "job"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert prometheus.api(f"label/{label}/values", **{"match[]": metric}) == ["refund"]


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_has_data_to_compare(prometheus, alert):
    assert_has_numbers(prometheus, ALERTS[alert]["expr"].rpartition(">")[0])


def test_the_server_evaluates_every_alert(prometheus):
    def health():
        return {rule["name"]: rule["health"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]}

    assert eventually(lambda: health() == dict.fromkeys(ALERTS, "ok")), health()


def test_the_persist_threshold_is_a_buckets_bound(prometheus):
    threshold = ALERTS["GridctxPersistSlow"]["expr"].rpartition(">")[2].strip()
    assert_has_numbers(prometheus, f'gridctx_persist_seconds_bucket{{le="{threshold}"}}')


def test_a_process_without_the_grid_shows_on_every_replica(prometheus, variables):
    def both_report(value):
        return eventually(lambda: prometheus.values("gridctx_without_grid") == [value, value])

    assert both_report(0)
    with gridctx.connect_sync(archive=variables["GRIDCTX_ARCHIVE"], handle_sigterm=False):
        assert both_report(1)
    assert both_report(0)
