"""A pytest plugin with real Redis servers."""

import pytest

from gridctx.cli.local.redis import Redis, SentinelRedis

CONTRACT = []
"""The fixtures that give an address for the contract suites to run on."""


@pytest.fixture(scope="session")
def plain_redis(tmp_path_factory):
    """One server, shared by the whole run: keep to a store or to keys of your own."""
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def sentinel_redis(tmp_path_factory):
    with SentinelRedis(tmp_path_factory.mktemp("sentinel")) as group:
        yield group
