"""A pytest plugin with real Postgres servers."""

CONTRACT = []
"""The fixtures that give an address for the contract suites to run on."""
