"""`python -m bench.scale`: what a store costs once it holds a great many contexts."""
