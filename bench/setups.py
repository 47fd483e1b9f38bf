"""The set-ups that are compared, and the sites that they run on."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol


class Stored(NamedTuple):
    """What one shard, or one file, holds of the archive."""

    heads: int
    """Of contexts. The store record is not counted here."""
    blocks: int
    bytes: int


class Site(Protocol):
    """An empty grid and an empty archive, for one replay."""

    grid: str
    archive: str

    def stored(self) -> dict[str, Stored]:
        """Return what the archive holds, by shard."""


class Servers(Protocol):
    def site(self) -> AbstractContextManager[Site]:
        """Make a site, and remove its data afterwards."""


class Setup(NamedTuple):
    title: str
    has_local: bool
    has_grid: bool

    def keywords(self, site: Site) -> dict[str, Any]:
        """Return the arguments of `gridctx.connect`."""
        keywords: dict[str, Any] = {"archive": site.archive}
        if self.has_grid:
            keywords["grid"] = site.grid
        if not self.has_local:
            keywords["local_entries"] = 0
        return keywords


SETUPS = {
    "archive": Setup("archive only", has_local=False, has_grid=False),
    "local": Setup("local cache and archive", has_local=True, has_grid=False),
    "all": Setup("all three tiers", has_local=True, has_grid=True),
}
