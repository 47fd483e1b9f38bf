"""The two interfaces that a back end implements, and the back ends. Only the interfaces are public."""

from gridctx.backends.interfaces import Archive, BlockId, Grid, Row

__all__ = ["Archive", "BlockId", "Grid", "Row"]
