"""From the shapes in which people keep conversations to one plain shape."""

from datetime import datetime, tzinfo
from typing import Any


def normalise(data: Any, *, zone: tzinfo | None = None) -> dict[str, Any]:
    plain: dict[str, Any] = {"id": None, "namespace": [], "owner": None, "messages": []}
    plain |= {"slots": {}, "user": {}, "state": {}}
    plain |= {"messages": data} if isinstance(data, list) else data
    for name in ("created_at", "updated_at", "expires_at"):
        value = plain.get(name)
        plain[name] = datetime.fromisoformat(value) if isinstance(value, str) else value
    return plain
