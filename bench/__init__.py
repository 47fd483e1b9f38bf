"""The benchmark: `python -m bench`. The method is in docs/benchmarks.md."""
