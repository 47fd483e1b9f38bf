"""Copies of a long message list, and finding out that a turn has left it alone, without recursion.

Every turn copies the whole list, and nearly every turn only appends. So the containers inside the messages
are listed once, with the links between them, and each copy is flat loops over those lists.
"""

import gc
from bisect import bisect_left
from operator import is_
from typing import Any

from gridctx.values.align import shared_prefix
from gridctx.values.copy import ATOMS, Copier
from gridctx.values.ops import MESSAGES

_BLANK: dict[Any, Any] = {}


class MessagePlan:
    """The containers of a context's messages. It is kept from version to version, and follows the list."""

    def __init__(self) -> None:
        self._idle: list[_Containers] = []

    def copy(self, messages: list[Any], copier: Copier) -> "MessageCopy":
        """Return a live copy of stored messages.

        With `connect_sync`, turns copy in their own threads. Each takes the listing away meanwhile, and one that finds
        none makes another. A lock would not do: Ctrl-C or a fork could leave it taken.
        """
        try:
            containers = self._idle.pop()
        except IndexError:
            containers = _Containers()
        copy = containers.copy(messages, copier)
        self._idle = [containers]
        return copy


class _Containers:
    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._tops: list[dict[Any, Any]] = []  # each message, if it is a dict of dicts, lists and atoms; else a blank
        self._atoms: list[int] = []  # the places of the blanks that stand for atoms
        self._irregular: list[int] = []  # and of the other blanks
        self._inner: list[Any] = []  # the containers inside the tops
        self._top_links: list[tuple[int, Any, int]] = []  # a top, a key, and the inner container there
        self._inner_links: list[tuple[int, Any, int]] = []

    def copy(self, messages: list[Any], copier: Copier) -> "MessageCopy":
        self._follow(messages)
        has_blanks = self._atoms or self._irregular
        originals = self._tops.copy() if has_blanks else messages
        tops = list(map(dict.copy, originals))
        inner = [container.copy() for container in self._inner]
        for top, key, child in self._top_links:
            tops[top][key] = inner[child]
        for parent, key, child in self._inner_links:
            inner[parent][key] = inner[child]
        handed = tops.copy() if has_blanks else tops
        for index in self._atoms:
            handed[index] = messages[index]
        irregular = self._irregular.copy()
        for index in irregular:
            handed[index] = copier.thaw(messages[index])
        return MessageCopy(handed, messages, originals, tops, inner, irregular)

    def _follow(self, messages: list[Any]) -> None:
        kept = shared_prefix(self._messages, messages)
        if kept < len(self._tops):
            self._cut(kept)
        for message in messages[kept:]:
            # The collector does not track a dict that holds no container.
            if type(message) is dict and not gc.is_tracked(message):
                self._tops.append(message)
                continue
            index, inner = len(self._tops), len(self._inner)
            if type(message) is dict and self._add(message, index, self._top_links):
                self._tops.append(message)
            else:
                self._cut_inner(inner)
                self._tops.append(_BLANK)
                (self._atoms if type(message) in ATOMS else self._irregular).append(index)
        self._messages = messages

    def _add(self, container: Any, place: int, links: list[tuple[int, Any, int]]) -> bool:
        """List the containers inside one, and say whether they are all plain."""
        is_dict = type(container) is dict
        for key, item in container.items() if is_dict else enumerate(container):
            kind = type(item)
            if is_dict and type(key) is not str:
                return False
            if kind is dict or kind is list:
                child = len(self._inner)
                links.append((place, key, child))
                self._inner.append(item)
                if gc.is_tracked(item) and not self._add(item, child, self._inner_links):
                    return False
            elif kind not in ATOMS:
                return False
        return True

    def _cut(self, kept: int) -> None:
        del self._tops[kept:]
        del self._atoms[bisect_left(self._atoms, kept) :]
        del self._irregular[bisect_left(self._irregular, kept) :]
        self._cut_inner(next((child for top, _, child in self._top_links if top >= kept), len(self._inner)))

    def _cut_inner(self, kept: int) -> None:
        del self._inner[kept:]
        for links in (self._top_links, self._inner_links):
            while links and links[-1][2] >= kept:
                links.pop()


class MessageCopy:
    """A live message list, and what is needed to see whether the messages that it began with are edited."""

    __slots__ = ("_handed", "_inner", "_irregular", "_items", "_originals", "_stored", "_tops", "live")

    def __init__(
        self,
        handed: list[Any],
        stored: list[Any],
        originals: list[Any],
        tops: list[Any],
        inner: list[Any],
        irregular: list[int],
    ) -> None:
        self.live = handed.copy()
        self._handed, self._stored, self._originals = handed, stored, originals
        self._tops, self._inner, self._irregular = tops, inner, irregular
        self._items = gc.get_referents(*tops, *inner)  # the items of every container, gathered in one C call

    def appended(self, live: list[Any], base: list[Any], copier: Copier) -> list[Any] | None:
        """Return the stored form of what `live` has after `base`, or None unless that is plainly all that changed."""
        if base is not self._stored or self._irregular or not self._untouched(live):
            return None
        new: list[Any] = copier.freeze(live[len(base) :], MESSAGES, len(base))
        return new

    def freeze(self, live: list[Any], copier: Copier) -> list[Any]:
        """Return the stored form of `live`, which shares the old messages if they are untouched."""
        if not self._untouched(live):
            return list(copier.freeze(live, MESSAGES))
        frozen = self._stored.copy()
        for index in self._irregular:
            frozen[index] = copier.freeze(live[index], ("messages", index))
        frozen += copier.freeze(live[len(frozen) :], MESSAGES, len(frozen))
        return frozen

    def _untouched(self, live: list[Any]) -> bool:
        # Identity sees a 1 that became True, which `==` does not; `==` sees a renamed key.
        return (
            len(live) >= len(self._handed)
            and all(map(is_, live, self._handed))
            and all(map(is_, gc.get_referents(*self._tops, *self._inner), self._items))
            and self._tops == self._originals
        )
