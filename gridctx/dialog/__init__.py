"""Help with the dialog itself: flows, token windows and summaries. It uses only the public API."""

from gridctx.dialog.flows.flow import Flow
from gridctx.dialog.flows.states import BACK, Ask, Do, End, Go, Once, State
from gridctx.dialog.flows.step import Intent, Reply, Step
from gridctx.dialog.summarisers import Summariser, SyncSummariser
from gridctx.dialog.tokens import estimate_tokens
from gridctx.dialog.windows import for_anthropic, window

__all__ = [
    "BACK",
    "Ask",
    "Do",
    "End",
    "Flow",
    "Go",
    "Intent",
    "Once",
    "Reply",
    "State",
    "Step",
    "Summariser",
    "SyncSummariser",
    "estimate_tokens",
    "for_anthropic",
    "window",
]
