"""gridctx beside its peers, on real servers: `python -m bench.speed`."""
