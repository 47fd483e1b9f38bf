"""What the middleware of every web framework shares. This package uses only the public API."""

from gridctx.web._exchange import next_turn
from gridctx.web._http import Reply, problem
from gridctx.web._metrics import metrics

__all__ = ["Reply", "metrics", "next_turn", "problem"]
