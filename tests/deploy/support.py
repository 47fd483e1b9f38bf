"""The shipped files that several of these tests read."""

import json
from pathlib import Path

import yaml

from examples.demo.replica import ROOT

PROMETHEUS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/gridctx.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def read_yaml(path: Path) -> dict:
    return yaml.safe_load(path.read_text())


ALERTS = {rule["alert"]: rule for group in read_yaml(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]}
