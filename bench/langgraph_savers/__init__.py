"""gridctx beside LangGraph's own checkpoint savers: `python -m bench.langgraph_savers`."""
