"""A burst of returning users, with and without `prewarm`."""
