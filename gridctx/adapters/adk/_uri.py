"""The factory behind `adk --session_service_uri gridctx://`."""

from typing import cast
from urllib.parse import parse_qsl, unquote, urlsplit

from gridctx import InvalidError, connect
from gridctx.adapters._arguments import Keeping
from gridctx.adapters.adk._service import GridctxSessionService

_FORM = "gridctx://[NAMESPACE][?ttl=SECONDS&durability=grid|archive]"


def from_uri(uri: str, *, agents_dir: str | None = None) -> GridctxSessionService:
    """Return the service for `gridctx://[NAMESPACE][?ttl=SECONDS&durability=archive]`.

    Addresses and settings come from the `GRIDCTX_*` variables, which keeps passwords off the command line.
    ADK passes `agents_dir` to every factory; this one has no use for it.
    """
    try:
        parts = urlsplit(uri)
        pairs = parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True)
        keeping = {name: float(value) if name == "ttl" else value for name, value in pairs}
    except ValueError:
        raise InvalidError(f"the URI must be {_FORM}") from None
    is_address = parts.path.strip("/") or ":" in parts.netloc or "@" in parts.netloc
    if is_address or parts.fragment or len(keeping) < len(pairs) or keeping.keys() - Keeping.__annotations__.keys():
        raise InvalidError(f"the URI must be {_FORM}; addresses go in GRIDCTX_GRID and GRIDCTX_ARCHIVE")
    store = connect()
    view = store.namespace(unquote(parts.netloc)) if parts.netloc else store
    return GridctxSessionService(view, **cast(Keeping, keeping))
