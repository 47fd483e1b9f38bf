"""This saver's versions are numbers, and LangGraph cannot compare those with the text that others use."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint

from gridctx import InvalidError


def numbered_versions(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the two parts of a checkpoint that have versions."""
    return {
        "channel_versions": _numbered(checkpoint["channel_versions"]),
        "versions_seen": {node: _numbered(seen) for node, seen in checkpoint["versions_seen"].items()},
    }


def _numbered(versions: Mapping[str, str | int | float]) -> dict[str, int | float]:
    """Most savers' versions are text: a number, a dot, and a random part that keeps forks apart in their tables."""
    try:
        return {name: int(v.partition(".")[0] or 0) if isinstance(v, str) else v for name, v in versions.items()}
    except ValueError:
        raise InvalidError("a channel's version does not begin with a number") from None
