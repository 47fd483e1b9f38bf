"""Helpers for dialogs, built on the store's public calls."""

from gridctx.dialog.flows.flow import Flow
from gridctx.dialog.flows.states import BACK, Ask, Do, End, Go, Once, State
from gridctx.dialog.flows.step import Intent, Reply, Step

__all__ = ["BACK", "Ask", "Do", "End", "Flow", "Go", "Intent", "Once", "Reply", "State", "Step"]
