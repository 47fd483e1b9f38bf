"""The pytest plugin: stores in memory, and a loader of fixture files.

pytest imports it in every run, so it lies outside `gridctx` and imports that only for a test that asks for it.
Its fixtures are plain functions, so they need no async plugin and suit any.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from gridctx import Store, SyncStore


class Loader(Protocol):
    def __call__(self, path: str | os.PathLike[str], *, id: str | None = None) -> str: ...


@pytest.fixture
def _gridctx_arguments() -> dict[str, Any]:
    """Both tiers are named, so that no `GRIDCTX_GRID` or `GRIDCTX_ARCHIVE` can lead a test to real data."""
    address = f"memory://pytest-{os.urandom(8).hex()}"
    return {"grid": address, "archive": address, "handle_sigterm": False}


@pytest.fixture
def gridctx_store(_gridctx_arguments: dict[str, Any]) -> "Store":
    """An async store, empty in each test. It connects in the event loop that uses it, and disconnects with it."""
    import gridctx

    return gridctx.connect(**_gridctx_arguments)


@pytest.fixture
def gridctx_sync_store(_gridctx_arguments: dict[str, Any]) -> Iterator["SyncStore"]:
    """A store without `await`, on the same data as `gridctx_store`."""
    import gridctx

    with gridctx.connect_sync(**_gridctx_arguments) as store:
        yield store


@pytest.fixture
def gridctx_load(gridctx_sync_store: "SyncStore", request: pytest.FixtureRequest) -> Loader:
    """`gridctx_load(path, id=None)` loads a fixture for both stores, and returns its id. Paths start at the test."""
    from gridctx.testing import load_fixture

    def load(path: str | os.PathLike[str], *, id: str | None = None) -> str:
        return load_fixture(gridctx_sync_store, request.path.parent / path, id=id)

    return load
