"""Copies of a long message list, and finding out that a turn has left it alone, without recursion.

Every turn copies the whole list, and nearly every turn only appends. So the containers inside the messages
are listed once, with the links between them, and each copy is two flat loops over those lists.
"""

import gc
import threading
from operator import is_
from typing import Any

from gridctx.values.align import shared_prefix
from gridctx.values.copy import ATOMS, Copier
from gridctx.values.ops import MESSAGES


class MessagePlan:
    """The containers of a context's messages. It is kept from version to version, and follows the list."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()  # with `connect_sync`, turns copy in their own threads
        self._messages: list[Any] = []
        self._containers: list[Any] = [[]]  # the first stands for the message list
        self._links: list[tuple[int, Any, int]] = []  # parent, key, child; link i leads to container i + 1
        self._starts: list[int] = []  # where each message's containers start
        self._irregular: list[int] = []  # messages that hold more than dicts, lists and atoms

    def copy(self, messages: list[Any], copier: Copier) -> "MessageCopy":
        """Return a live copy of stored messages."""
        with self._mutex:
            self._follow(messages)
            originals = self._containers[1:]
            copies = [messages.copy(), *[container.copy() for container in originals]]
            for parent, key, child in self._links:
                copies[parent][key] = copies[child]
            irregular = self._irregular.copy()
        live = copies.pop(0)
        for index in irregular:
            live[index] = copier.thaw(messages[index])
        return MessageCopy(live, messages, originals, copies, irregular)

    def _follow(self, messages: list[Any]) -> None:
        kept = shared_prefix(self._messages, messages)
        if kept < len(self._starts):
            self._cut(self._starts[kept])
            del self._starts[kept:]
            self._irregular = [index for index in self._irregular if index < kept]
        for index in range(kept, len(messages)):
            self._starts.append(len(self._containers))
            if type(messages[index]) not in ATOMS and not self._add(0, index, messages[index]):
                self._cut(self._starts[index])
                self._irregular.append(index)
        self._messages = messages

    def _add(self, parent: int, key: Any, value: Any) -> bool:
        kind = type(value)
        if kind is not dict and kind is not list:
            return False
        child = len(self._containers)
        self._containers.append(value)
        self._links.append((parent, key, child))
        for step, item in value.items() if kind is dict else enumerate(value):
            if kind is dict and type(step) is not str:
                return False
            if type(item) not in ATOMS and not self._add(child, step, item):
                return False
        return True

    def _cut(self, start: int) -> None:
        del self._containers[start:]
        del self._links[start - 1 :]


class MessageCopy:
    """A live message list, and what is needed to see whether the messages that it began with are edited."""

    def __init__(
        self,
        live: list[Any],
        stored: list[Any],
        originals: list[Any],
        copies: list[Any],
        irregular: list[int],
    ) -> None:
        self.live = live
        self._handed = live.copy()
        self._stored = stored
        self._originals = originals
        self._copies = copies
        self._irregular = irregular
        self._items = gc.get_referents(*copies)  # the items of every container, gathered in one C call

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
            and all(map(is_, gc.get_referents(*self._copies), self._items))
            and self._copies == self._originals
        )
