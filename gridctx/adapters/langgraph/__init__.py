"""For LangGraph: a checkpoint saver."""

from gridctx.lazy import extra

with extra("langgraph"):
    from gridctx.adapters.langgraph.saver import GridctxSaver

__all__ = ["GridctxSaver"]
