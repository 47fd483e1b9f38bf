"""Calls that span contexts or look beneath them: list, inspect, verify, erase, prewarm, import and export."""
