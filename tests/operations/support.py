"""What several of these tests read: the shipped files, and a replica's metrics."""

import json
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from examples.demo.replica import ROOT, Replica

PROMETHEUS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/gridctx.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]

CONVERSATION = ["Why has my refund not arrived?", "ada@example.com", "246810", "A17", "yes", "It leaks", "card", "yes"]
PAID = ("paid", "A17", "34.50", "card")


def read_yaml(path: Path) -> dict:
    return yaml.safe_load(path.read_text())


ALERTS = {rule["alert"]: rule for group in read_yaml(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]}


def on_sqlite(folder: Path) -> dict[str, str]:
    return {"GRIDCTX_ARCHIVE": f"sqlite:///{folder / 'contexts.db'}"}


def reading(replica: Replica, name: str) -> float:
    """The value of a sample that `/metrics` has exactly once."""
    families = text_string_to_metric_families(replica.request("GET", "/metrics").text)
    [value] = [sample.value for family in families for sample in family.samples if sample.name == name]
    return value
