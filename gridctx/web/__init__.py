"""What the middleware of every web framework shares. This package uses only the public API."""

from typing import TYPE_CHECKING

from gridctx.lazy import submodules
from gridctx.web._exchange import next_turn
from gridctx.web._http import Reply, problem
from gridctx.web._metrics import metrics

__all__ = ["Reply", "metrics", "next_turn", "problem"]

if not TYPE_CHECKING:  # or a checker would pass any misspelt name
    __getattr__ = submodules(__name__, "aiohttp", "asgi", "httpx", "sse", "wsgi")
