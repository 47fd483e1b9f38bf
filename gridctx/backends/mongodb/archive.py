"""Heads and blocks in MongoDB. Every filter on a context names its shard key, so it reaches one shard."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pymongo import DeleteOne, InsertOne, ReplaceOne
from pymongo.errors import BulkWriteError

from gridctx.backends.checks import as_bytes, as_row
from gridctx.backends.interfaces import Archive, BlockId, Row
from gridctx.backends.mongodb.layout import BLOCKS, HEADS, Layout
from gridctx.backends.mongodb.server import Server

T = TypeVar("T")
Document = dict[str, Any]

_DUPLICATE_KEY = 11000
_FIELDS = ("_id", *Row._fields[1:])
_BATCH = 1000  # keys in one query, which keeps it far below the 16 MB of a command


class MongoArchive(Archive):
    """A head is a document with the fields of `Row`, less those that are None. Its key is the `_id`."""

    def __init__(self, server: Server) -> None:
        self.address = server.address
        self._server = server

    async def open(self) -> None:
        await self._server.open(HEADS)
        await self._server.open(BLOCKS)

    async def close(self) -> None:
        await self._server.close(HEADS)
        await self._server.close(BLOCKS)

    async def read_heads(self, keys: Sequence[str]) -> dict[str, Row]:
        found: list[Document] = []
        for batch in _batches(keys):
            found += await self._find(HEADS, {"_id": {"$in": batch}})
        return {document["_id"]: self._row(document) for document in found}

    async def write_heads(self, rows: Sequence[Row]) -> list[bool]:
        # A row of another revision does not match, so the upsert inserts, and its `_id` is refused.
        writes = [
            ReplaceOne({"_id": row.key, "revision": row.revision - 1}, _document(row), upsert=True) for row in rows
        ]
        refused = await self._write(HEADS, writes)
        return [index not in refused for index in range(len(rows))]

    async def remove_head(self, key: str, revision: int) -> None:
        await self._write(HEADS, [DeleteOne({"_id": key, "revision": revision})])

    async def list_heads(
        self, namespace: str, owner: str | None, after: tuple[int, str] | None, limit: int
    ) -> list[Row]:
        if limit <= 0:  # MongoDB takes 0 for "no limit"
            return []
        scope = {"namespace": namespace} if owner is None else {"namespace": namespace, "owner": owner}
        query: Document
        if after is None:
            query = {**scope, "updated_at": {"$exists": True}}
        else:
            same_time = {**scope, "updated_at": after[0], "_id": {"$lt": after[1]}}
            query = {"$or": [same_time, {**scope, "updated_at": {"$lt": after[0]}}]}
        order = [("updated_at", -1), ("_id", -1)]
        index = "by_namespace" if owner is None else "by_owner"
        found = await self._find(HEADS, query, sort=order, limit=limit, hint=index)
        return [self._row(document) for document in found]

    async def list_keys(self, after: str, limit: int) -> list[str]:
        if limit <= 0:
            return []
        found = await self._find(HEADS, {"_id": {"$gt": after}}, projection=["_id"], sort=[("_id", 1)], limit=limit)
        return [document["_id"] for document in found]

    async def due_keys(self, now: int, limit: int) -> list[str]:
        if limit <= 0:
            return []
        query = {"due_at": {"$lte": now}}
        found = await self._find(HEADS, query, projection=["_id"], sort=[("due_at", 1)], limit=limit)
        return [document["_id"] for document in found]

    async def read_blocks(self, ids: Sequence[BlockId]) -> dict[BlockId, bytes]:
        blocks = {}
        for batch in _batches(ids):
            query = {
                "_id.key": {"$in": list({block.key for block in batch})},
                "_id": {"$in": [block._asdict() for block in batch]},
            }
            for document in await self._find(BLOCKS, query, hint="_id_"):
                block = BlockId(**document["_id"])
                blocks[block] = as_bytes(document.get("data"), block.key, self.address)
        return blocks

    async def write_blocks(self, blocks: Mapping[BlockId, bytes]) -> None:
        writes = [InsertOne({"_id": block._asdict(), "data": data}) for block, data in blocks.items()]
        await self._write(BLOCKS, writes)

    async def remove_blocks(self, ids: Sequence[BlockId]) -> None:
        writes = [DeleteOne({"_id.key": key, "_id.name": name}, hint="by_key") for key, name in ids]
        await self._write(BLOCKS, writes)

    async def list_blocks(self, keys: Sequence[str]) -> list[BlockId]:
        found: list[Document] = []
        for batch in _batches(keys):
            query = {"_id.key": {"$in": batch}, "_id.name": {"$gte": ""}}  # any name that is text
            found += await self._find(BLOCKS, query, projection={"_id.key": 1, "_id.name": 1}, hint="by_key")
        return [BlockId(**document["_id"]) for document in found]

    async def _find(self, layout: Layout, query: Document, **options: Any) -> list[Document]:
        with self._server.reading():
            # With room for one more than a batch, the first reply also says that it is the last.
            cursor = self._server.collection(layout).find(query, batch_size=_BATCH + 1, **options)
            found: list[Document] = await cursor.to_list(None)
        return found

    async def _write(self, layout: Layout, writes: Sequence[object]) -> set[int]:
        """Send writes together, and return the positions of those whose `_id` was taken."""
        if not writes:
            return set()
        with self._server.writing():
            try:
                await self._server.collection(layout).bulk_write(writes, ordered=False)
            except BulkWriteError as error:
                failures = error.details["writeErrors"]
                if error.details["writeConcernErrors"] or {f["code"] for f in failures} != {_DUPLICATE_KEY}:
                    raise
                return {failure["index"] for failure in failures}
        return set()

    def _row(self, document: Document) -> Row:
        fields = map(document.get, _FIELDS)
        # Large numbers come back as bson's own subclass of int.
        return as_row([int(field) if isinstance(field, int) else field for field in fields], self.address)


def _document(row: Row) -> Document:
    return {name: value for name, value in zip(_FIELDS, row, strict=True) if value is not None}


def _batches(items: Sequence[T]) -> Iterator[list[T]]:
    return (list(items[start : start + _BATCH]) for start in range(0, len(items), _BATCH))
