"""Filling the store, and the room that a context takes in each tier."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pymongo import MongoClient

from bench.command import say
from bench.gauges import jcmd, live_heap_bytes
from bench.scale.checks import CHECKED, check_active, check_content, check_epoch
from bench.scale.copies import NONCE_BYTES, Copy, Population, put, put_in_archive, put_in_grid, remove
from bench.scale.originals import Original
from bench.scale.place import TIMEOUT
from bench.scale.stage import Stage
from bench.speed.report import Report, Row, Table
from bench.workload import to_json
from gridctx.chain.head_format import encode_head

_PROGRESS = 100_000


class Stored(NamedTuple):
    """What the shards hold together. Sizes on disk leave out the space that a file has free for reuse."""

    documents: int
    bson: int
    documents_on_disk: int
    indexes_on_disk: int
    free_on_disk: int

    def since(self, before: "Stored") -> "Stored":
        return Stored(*(now - then for now, then in zip(self, before, strict=True)))


def run(stage: Stage) -> Report:
    place, active, archived = stage.place, stage.active, stage.archived
    start = time.monotonic()
    at_first = _stored(stage)
    asyncio.run(put_in_archive(place, _announced(archived, "archived contexts to the archive")))
    with_archived = _stored(stage)
    asyncio.run(put_in_archive(place, _announced(active, "active contexts to the archive")))
    with_both = _stored(stage)
    heap_before = _heap(stage)
    asyncio.run(put_in_grid(place, _announced(active, "active contexts to the grid")))
    heap_after = _heap(stage)
    seconds = time.monotonic() - start

    asyncio.run(_check(stage))

    heap = None if heap_before is None or heap_after is None else round((heap_after - heap_before) / len(active))
    grid = {
        "Active contexts": len(active),
        "As JSON": _mean(active, _json_bytes),
        "Head": _mean(active, _head_bytes),
        "Cached blocks": _mean(active, lambda each: sum(map(len, each.cached_blocks.values()))),
        "Members' heaps, all copies": heap,
    }
    archive = [
        _archive_row("archived", archived, with_archived.since(at_first)),
        _archive_row("active", active, with_both.since(with_archived)),
    ]
    return Report(
        [Table("Bytes per context in the grid", [grid]), Table("Bytes per context in the archive", archive)],
        data={
            "seconds": seconds,
            "grid": grid,
            "archive": archive,
            "heap_bytes": {"before": heap_before, "after": heap_after},
            "archive_totals": with_both._asdict(),
        },
    )


async def _check(stage: Stage) -> None:
    place = stage.place
    await check_active(place, len(stage.active))
    sample = stage.active.sample(CHECKED, "check") + stage.archived.sample(CHECKED, "check")
    await check_content(place, {copy.id: copy.original.conversation for copy in sample})
    await remove(place, [copy.key for copy in sample])  # to undo what reading them did
    await put(place, sample)
    await check_epoch(place, stage.active.originals)


def _announced(population: Population, what: str) -> Iterator[Copy]:
    for number, copy in enumerate(population):
        if number % _PROGRESS == 0:
            say(f"Copying {what}: {number:,} of {len(population):,}")
        yield copy


def _archive_row(name: str, population: Population, stored: Stored) -> Row:
    size = len(population)
    return {
        "Kind": name,
        "Contexts": size,
        "Documents each": stored.documents / size,
        "As JSON": _mean(population, _json_bytes),
        "As BSON": round(stored.bson / size),
        "Documents on disk": round(stored.documents_on_disk / size),
        "Indexes on disk": round(stored.indexes_on_disk / size),
        "Free in the files": round(stored.free_on_disk / size),
    }


def _mean(population: Population, size: Callable[[Original], int]) -> int:
    sizes = [size(each) for each in population.originals]
    laps, rest = divmod(len(population), len(sizes))
    return round((laps * sum(sizes) + sum(sizes[:rest])) / len(population))


def _head_bytes(original: Original) -> int:
    return len(encode_head(original.head, bytes(NONCE_BYTES))) if original.head else 0


def _json_bytes(original: Original) -> int:
    return len(to_json(original.conversation.final()))


def _heap(stage: Stage) -> int | None:
    if not jcmd().exists():
        say(f"The members' heaps are not measured, because {jcmd()} is missing. Put a full JDK on PATH.")
        return None
    return sum(map(live_heap_bytes, stage.cluster.hazelcast.members))


def _stored(stage: Stage) -> Stored:
    client: MongoClient[dict[str, Any]] = MongoClient(stage.place.archive, timeoutMS=int(1000 * TIMEOUT))
    with client:
        client.admin.command("fsync")  # the files are up to date only after a checkpoint
        shards = client.get_database().command("dbStats", freeStorage=1)["raw"].values()

    def total(name: str) -> int:
        return sum(int(shard[name]) for shard in shards)

    return Stored(
        documents=total("objects"),
        bson=total("dataSize"),
        documents_on_disk=total("storageSize") - total("freeStorageSize"),
        indexes_on_disk=total("indexSize") - total("indexFreeStorageSize"),
        free_on_disk=total("freeStorageSize") + total("indexFreeStorageSize"),
    )
