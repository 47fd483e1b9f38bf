"""The HTTP service: the store for programs in any language, behind tokens and an audit log."""

from gridctx.server.app import make_app
from gridctx.server.limits import Limits
from gridctx.server.tokens import Token, create_token, list_tokens, revoke_token

__all__ = ["Limits", "Token", "create_token", "list_tokens", "make_app", "revoke_token"]
