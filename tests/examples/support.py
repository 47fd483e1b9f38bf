"""A conversation with the refund example, and its replicas' settings and metrics."""

from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from examples.demo.replica import Replica

CONVERSATION = ["Why has my refund not arrived?", "ada@example.com", "246810", "A17", "yes", "It leaks", "card", "yes"]
PAID = ("paid", "A17", "34.50", "card")


def on_sqlite(folder: Path) -> dict[str, str]:
    return {"GRIDCTX_ARCHIVE": f"sqlite:///{folder / 'contexts.db'}"}


def reading(replica: Replica, name: str) -> float:
    """The value of a sample that `/metrics` has exactly once."""
    families = text_string_to_metric_families(replica.request("GET", "/metrics").text)
    [value] = [sample.value for family in families for sample in family.samples if sample.name == name]
    return value
