"""The sample that a store is filled from: conversations written through the public API, and what that stored."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

import gridctx
from bench.scale.place import TIMEOUT, Place
from bench.scale.pool import for_each
from bench.speed.contestants.store import change
from bench.speed.errors import RunError
from bench.workload import Conversation, Turn
from gridctx.backends.interfaces import Archive, Grid, Row
from gridctx.chain.keys import make_key

_NEVER_IDLE = 86400


class Original(NamedTuple):
    conversation: Conversation
    """The turns that it has taken."""
    next_turn: Turn
    row: Row
    blocks: dict[str, bytes]
    head: bytes | None
    """The grid's, if it is active."""
    cached_blocks: dict[str, bytes]

    def continued(self) -> Conversation:
        return self.conversation._replace(turns=[*self.conversation.turns, self.next_turn])


class Originals(NamedTuple):
    active: list[Original]
    """Each conversation, stopped after any of its turns with equal chance."""
    archived: list[Original]
    """Each conversation, whole and evicted."""


async def write_originals(place: Place, conversations: Sequence[Conversation]) -> Originals:
    random = Random(0)
    active = {f"active-{n}": (each, random.randint(1, len(each.turns))) for n, each in enumerate(conversations)}
    archived = {f"archived-{n}": (each, len(each.turns)) for n, each in enumerate(conversations)}
    scripts = active | archived

    async with gridctx.connect(*place, idle_after=_NEVER_IDLE, timeout=TIMEOUT, handle_sigterm=False) as store:

        async def write(id: str) -> None:
            conversation, depth = scripts[id]
            for turn in conversation.turns[:depth]:
                async with store.open(id) as context:
                    change(context, turn)

        async def evict(id: str) -> None:
            if not await store.evict(id):
                raise RunError(f"{id} could not be evicted")

        await for_each(scripts, write)
        await store.flush()
        await for_each(archived, evict)

    async with place.tiers() as (grid, archive):
        return Originals(await _read(grid, archive, active), await _read(grid, archive, archived))


async def _read(grid: Grid, archive: Archive, scripts: Mapping[str, tuple[Conversation, int]]) -> list[Original]:
    keys = [make_key("", id) for id in scripts]
    rows = await archive.read_heads(keys)
    blocks: dict[str, dict[str, bytes]] = {key: {} for key in keys}
    for (key, name), data in (await archive.read_blocks(await archive.list_blocks(keys))).items():
        blocks[key][name] = data

    originals = []
    for key, (conversation, depth) in zip(keys, scripts.values(), strict=True):
        head = await grid.get(key)
        cached = await grid.get_blocks(key, list(blocks[key])) if head and blocks[key] else {}
        turns = conversation.turns
        next_turn = turns[depth % len(turns)]  # one that is over begins again
        originals.append(
            Original(conversation._replace(turns=turns[:depth]), next_turn, rows[key], blocks[key], head, cached)
        )
    return originals
