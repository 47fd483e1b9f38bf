import pytest

from tests.cli.transfers import Commands


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRIDCTX_GRID", raising=False)
    monkeypatch.setenv("GRIDCTX_ARCHIVE", "sqlite:///store.db")
    return Commands(capfd, caplog)


@pytest.fixture
def with_grid(cli, monkeypatch):
    """Another file is the store's grid."""
    monkeypatch.setenv("GRIDCTX_GRID", "sqlite:///grid.db")


@pytest.fixture
def no_index(monkeypatch):
    for name in "INDEX", "EMBEDDER", "RERANKER":
        monkeypatch.delenv(f"GRIDCTX_{name}", raising=False)
