"""Whole contexts on their way in and out: restoring, exporting, and fetching from an old store."""
