"""A context as one JSON value, which is how both peers keep it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence

from bench.chaos.clients.interface import Content


class DocumentClient(ABC):
    """To a peer, both kinds of turn are one change of the document. It has no use for an idempotency key."""

    async def append(self, context: str, id: str, key: str | None) -> None:
        await self._change(context, id, 0)

    async def count(self, context: str, id: str, key: str | None) -> int:
        return await self._change(context, id, 1)

    async def ids(self, context: str) -> Sequence[str]:
        return (await self.content(context)).ids

    @abstractmethod
    async def content(self, context: str) -> Content: ...

    @abstractmethod
    async def _change(self, context: str, id: str, increment: int) -> int:
        """Store the document that `extend` gives, and return its counter."""


def parse(document: str | None) -> Content:
    return Content(**json.loads(document)) if document else Content([])


def extend(document: str | None, id: str, increment: int) -> tuple[str, int]:
    """Return the document after one more turn, and its counter."""
    content = parse(document)
    counter = content.counter + increment
    return json.dumps({"ids": [*content.ids, id], "counter": counter}), counter
