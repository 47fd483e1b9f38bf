"""Long-term memory: search across conversations and documents. The store has the texts, and an index finds them."""

from gridctx.lazy import extra

with extra("recall"):
    from gridctx.recall.arguments import MOST_HITS, MOST_QUERY
    from gridctx.recall.models.embedder import Embedder
    from gridctx.recall.records import Document, Hit, Status
    from gridctx.recall.views import Recall, SyncRecall, connect

__all__ = ["MOST_HITS", "MOST_QUERY", "Document", "Embedder", "Hit", "Recall", "Status", "SyncRecall", "connect"]
