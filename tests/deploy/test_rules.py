"""Prometheus's files, checked by its own promtool."""

import subprocess

import pytest

from tests.deploy.support import ALERTS, PROMETHEUS, read_yaml
from tests.programs import prometheus_program


@pytest.fixture(scope="module")
def promtool():
    return prometheus_program("promtool")


@pytest.mark.parametrize(
    "command", ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"]
)
def test_promtool_passes(promtool, command):
    result = subprocess.run([promtool, *command.split()], cwd=PROMETHEUS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    tests = read_yaml(PROMETHEUS / "alerts_test.yml")["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(ALERTS)
