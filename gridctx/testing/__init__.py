"""Replay tests: save a context as a fixture, load it into a store, and run inputs through a flow."""

from gridctx.testing.fixtures import save_fixture
from gridctx.testing.replays import load_fixture, replay

__all__ = ["load_fixture", "replay", "save_fixture"]
