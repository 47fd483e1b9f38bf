"""What the adapters that search have in common. `gridctx.recall` is an extra, so it is imported only once given."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gridctx import GridctxError, InvalidError, OutcomeUnknownError

if TYPE_CHECKING:
    from gridctx.recall import Recall

MOST_RANKED = 500
"""Results of one search: half of what a filter can name, so that a choice among more takes few rounds."""
_FIRST_DEPTH = 40  # up to which a search's order does not depend on its limit


def check_recall(recall: object) -> "Recall":
    """Return the async view. Its `as_sync()` serves a framework's plain calls."""
    from gridctx.recall import Recall, SyncRecall

    if not isinstance(recall, Recall | SyncRecall):
        raise InvalidError(f"recall must come from `gridctx.recall.connect`, not be a {type(recall).__name__}")
    return recall if isinstance(recall, Recall) else recall.as_async()


def read_query(query: object) -> str:
    """Agents pass a user's whole message, so one that is blank or too long is no error."""
    from gridctx.recall import MOST_QUERY

    if not isinstance(query, str | None):
        raise InvalidError(f"query must be a str, not {type(query).__name__}")
    return (query or "").strip()[:MOST_QUERY]


def depths(wanted: int) -> Iterator[int]:
    """Yield ever larger limits to search with. Several hits can be of one result, and some of none."""
    from gridctx.recall import MOST_HITS

    depth = max(_FIRST_DEPTH, 2 * wanted)
    while depth < MOST_HITS:
        yield depth
        depth *= 4
    yield MOST_HITS


def not_indexed(what: str, error: GridctxError) -> GridctxError:
    """Return the error for a failure to index what has been stored."""
    if isinstance(error, InvalidError):  # a repeat would not help
        return InvalidError(f"{what} are stored, but cannot be indexed ({error})")
    return OutcomeUnknownError(f"{what} are stored, but may not be indexed; repeat the call ({error})")
