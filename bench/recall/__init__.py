"""Long-term memory: what a search finds, and how long it takes among many chunks."""
