"""For LangGraph: a checkpoint saver, a store of items, and a way to copy threads in."""

from gridctx.lazy import extra

with extra("langgraph"):
    from gridctx.adapters.langgraph.base_store import GridctxStore
    from gridctx.adapters.langgraph.migrate import Copied, copy_threads
    from gridctx.adapters.langgraph.saver import GridctxSaver

__all__ = ["Copied", "GridctxSaver", "GridctxStore", "copy_threads"]
