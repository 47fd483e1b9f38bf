"""A pytest plugin with real Postgres servers."""

import pytest

from gridctx.cli.local.postgres import Postgres

CONTRACT = []
"""The fixtures that give an address for the contract suites to run on."""


@pytest.fixture(scope="session")
def plain_postgres(tmp_path_factory):
    """Shared by the whole run. Add `?schema=NAME` to its `url` for a store of your own."""
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    try:
        server.start()
        yield server
    finally:
        server.discard()
