"""The two interfaces that a back end implements, and the back ends. Only the interfaces are public."""

from gridctx.backends.interfaces import Append, Archive, BlockId, Grid, Row, Shortening

__all__ = ["Append", "Archive", "BlockId", "Grid", "Row", "Shortening"]
