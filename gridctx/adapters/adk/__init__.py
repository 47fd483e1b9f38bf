"""A session service and a memory service for Google's Agent Development Kit."""

from gridctx.lazy import extra

with extra("adk"):
    from gridctx.adapters.adk._memory import GridctxMemoryService
    from gridctx.adapters.adk._service import GridctxSessionService
    from gridctx.adapters.adk._uri import from_uri, memory_from_uri

__all__ = ["GridctxMemoryService", "GridctxSessionService", "from_uri", "memory_from_uri"]
