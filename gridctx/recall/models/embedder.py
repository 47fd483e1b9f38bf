"""An embedder: its functions, and how long a text it takes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gridctx import InvalidError
from gridctx.dialog import estimate_tokens

_FEWEST_TOKENS = 16

Function = Callable[..., Any]


def estimate(text: str) -> int:
    return estimate_tokens(text) - estimate_tokens("")


@dataclass(frozen=True, slots=True)
class Embedder:
    """`embed(texts)` returns a vector for each text. It is async, or else is run in threads."""

    embed: Function
    _: KW_ONLY
    embed_queries: Function | None = None
    """For a model that embeds a question in another way."""
    name: str = "the application's function"
    """For messages. Models are told apart by their vectors."""
    max_tokens: int = 256
    count: Callable[[str], int] = estimate
    """The tokens in a text."""

    def __post_init__(self) -> None:
        if not (callable(self.embed) and callable(self.embed_queries or self.embed) and callable(self.count)):
            raise InvalidError("an embedder's embed, embed_queries and count must be functions")
        if type(self.max_tokens) is not int or self.max_tokens < _FEWEST_TOKENS:
            raise InvalidError(f"an embedder's max_tokens must be a whole number, {_FEWEST_TOKENS} or more")
        if not (isinstance(self.name, str) and self.name.isprintable()):
            raise InvalidError("an embedder's name must be printable text")
