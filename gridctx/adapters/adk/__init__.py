"""A session service for Google's Agent Development Kit."""

from gridctx.lazy import extra

with extra("adk"):
    from gridctx.adapters.adk._service import GridctxSessionService
    from gridctx.adapters.adk._uri import from_uri

__all__ = ["GridctxSessionService", "from_uri"]
