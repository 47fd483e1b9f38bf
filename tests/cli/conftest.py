import pytest

from tests.cli.transfers import Commands


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRIDCTX_GRID", raising=False)
    monkeypatch.setenv("GRIDCTX_ARCHIVE", "sqlite:///store.db")
    return Commands(capfd, caplog)


@pytest.fixture
def no_index(monkeypatch):
    for name in "INDEX", "EMBEDDER", "RERANKER":
        monkeypatch.delenv(f"GRIDCTX_{name}", raising=False)
