"""A session for the OpenAI Agents SDK."""

from gridctx.adapters.openai_agents.session import GridctxSession

__all__ = ["GridctxSession"]
