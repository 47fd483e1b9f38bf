"""The MCP server: long-term memory as tools for a model. `gridctx mcp` runs it."""

from gridctx.lazy import extra

with extra("mcp"):
    from gridctx.server.mcp.app import make_app
    from gridctx.server.mcp.gate import Caller, Gate
    from gridctx.server.mcp.server import make_server

__all__ = ["Caller", "Gate", "make_app", "make_server"]
