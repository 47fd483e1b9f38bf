"""The check after a replay: the archive alone gives every conversation back, exactly."""

import asyncio
import reprlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry

import gridctx
from bench.setups import Stored
from bench.workload import Conversation

ENOUGH_TO_SPREAD = 24
"""Fewer contexts can all hash to one of two shards by chance. This many do once in eight million."""

_AT_ONCE = 32

Check = Callable[[gridctx.Store, str, Conversation], Awaitable[str | None]]


async def evict_all(keywords: Mapping[str, Any], contexts: Mapping[str, Conversation]) -> list[str]:
    """Evict every context, and return the problems."""

    async def evict(store: gridctx.Store, id: str, _: Conversation) -> str | None:
        return None if await store.evict(id) else "it could not be evicted"

    return await _check_each(keywords, CollectorRegistry(), contexts, evict)


async def read_back(keywords: Mapping[str, Any], contexts: Mapping[str, Conversation]) -> list[str]:
    """Read every context through a new store, and return the problems. A read that is not cold is one."""

    async def read(store: gridctx.Store, id: str, conversation: Conversation) -> str | None:
        context = await store.get(id)
        if context is None:
            return "it is missing"
        expected = conversation.final() | {"slots": {}, "user": {}, "version": len(conversation.turns)}
        return difference(expected, {name: getattr(context, name) for name in expected}, "context")

    registry = CollectorRegistry()
    problems = await _check_each(keywords, registry, contexts, read)
    cold = registry.get_sample_value("gridctx_reads_total", {"tier": "archive"}) or 0
    if cold != len(contexts):
        problems.append(f"the archive answered {cold:.0f} of {len(contexts)} reads")
    return problems


def difference(expected: Any, found: Any, path: str) -> str | None:
    """Describe the first difference in value or type. `==` alone would take 1, 1.0 and True for the same."""
    if type(expected) is type(found) is dict:
        if odd := expected.keys() ^ found.keys():
            key = min(odd, key=repr)
            return f"{path}[{key!r}] is {'missing' if key in expected else 'extra'}"
        inner = (difference(value, found[key], f"{path}[{key!r}]") for key, value in expected.items())
    elif type(expected) is type(found) is list:
        if len(expected) != len(found):
            return f"{path} has {len(found)} items, not {len(expected)}"
        inner = (difference(value, found[index], f"{path}[{index}]") for index, value in enumerate(expected))
    elif type(expected) is type(found) and repr(expected) == repr(found):
        return None
    else:
        return f"{path} is {_show(found)}, not {_show(expected)}"
    return next(filter(None, inner), None)


def check_spread(archives: Sequence[Mapping[str, Stored]], contexts: int) -> list[str]:
    """Return a problem for each shard that has no heads in any of the archives."""
    if contexts < ENOUGH_TO_SPREAD:
        return []
    return [
        f"the shard {shard} holds no heads"
        for shard in sorted({shard for archive in archives for shard in archive})
        if not any(archive[shard].heads for archive in archives if shard in archive)
    ]


async def _check_each(
    keywords: Mapping[str, Any], registry: CollectorRegistry, contexts: Mapping[str, Conversation], check: Check
) -> list[str]:
    waiting = iter(contexts.items())
    problems: list[str] = []

    async def work(store: gridctx.Store) -> None:
        for id, conversation in waiting:
            try:
                if problem := await check(store, id, conversation):
                    problems.append(f"{conversation.id}: {problem}")
            except gridctx.GridctxError as error:
                problems.append(f"{conversation.id}: {error!r}")
                if isinstance(error, gridctx.UnavailableError | gridctx.OutcomeUnknownError):
                    return  # or every remaining context would wait out its deadline

    async with gridctx.connect(**keywords, registry=registry) as store:
        await asyncio.gather(*(work(store) for _ in range(_AT_ONCE)))
    return problems


def _show(value: object) -> str:
    return f"the {type(value).__name__} {reprlib.repr(value)}"
