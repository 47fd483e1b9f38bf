"""The shipped files that several of these tests read, and a store for them."""

import json
from pathlib import Path

import yaml

from examples.demo.replica import ROOT
from tests.examples.support import on_sqlite

PROMETHEUS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "grafana/dashboards/gridctx.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def with_a_grid(folder: Path) -> dict[str, str]:
    """The variables of a store with two tiers, which processes can share without a server."""
    return on_sqlite(folder) | {"GRIDCTX_GRID": f"sqlite:///{folder / 'grid.db'}"}


def read_yaml(path: Path) -> dict:
    return yaml.safe_load(path.read_text())


ALERTS = {rule["alert"]: rule for group in read_yaml(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]}
