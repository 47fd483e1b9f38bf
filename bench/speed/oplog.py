"""How many documents were written to a database, by MongoDB's own record of them.

The counters of `serverStatus` would not do: they leave out upserts that insert, and take in other databases.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient


class WriteCounter:
    """Counts from its making on. It holds no connection in between."""

    def __init__(self, shards: Sequence[str], database: str) -> None:
        self._database = database
        self._starts = {}
        for shard in shards:
            with _oplog(shard) as oplog:
                self._starts[shard] = oplog.find_one(projection=["ts"], sort=[("$natural", -1)])["ts"]

    def read(self) -> int:
        """Return the documents that were inserted, changed or deleted."""
        total = 0
        for shard, start in self._starts.items():
            pipeline = [
                {"$match": {"ts": {"$gt": start}}},
                {"$project": {"write": {"$ifNull": ["$o.applyOps", "$$ROOT"]}}},  # a batch is one entry
                {"$unwind": "$write"},
                {"$match": {"write.op": {"$in": ["i", "u", "d"]}, "write.ns": {"$regex": f"^{self._database}\\."}}},
                {"$count": "writes"},
            ]
            with _oplog(shard) as oplog:
                total += sum(answer["writes"] for answer in oplog.aggregate(pipeline))
        return total


@contextmanager
def _oplog(shard: str) -> Iterator[Any]:
    client: MongoClient[dict[str, Any]]
    with MongoClient(shard, directConnection=True, timeoutMS=60_000) as client:
        yield client.local["oplog.rs"]
