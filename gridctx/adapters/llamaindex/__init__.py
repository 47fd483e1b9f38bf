"""Storage for LlamaIndex: chat messages, memory blocks and workflow contexts, one context for each session."""

from gridctx.lazy import extra

with extra("llamaindex"):
    from gridctx.adapters.llamaindex._buffer_store import GridctxBufferStore
    from gridctx.adapters.llamaindex._chat_store import GridctxChatStore
    from gridctx.adapters.llamaindex._memory import GridctxMemory
    from gridctx.adapters.llamaindex._workflows import load_context, save_context

__all__ = ["GridctxBufferStore", "GridctxChatStore", "GridctxMemory", "load_context", "save_context"]
