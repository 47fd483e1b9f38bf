"""Heads and blocks in PostgreSQL. Every write takes its rows in the order of their keys, so none can deadlock."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from gridctx.backends.checks import as_bytes, as_row
from gridctx.backends.interfaces import Archive, BlockId, Grid, Row
from gridctx.backends.postgres.database import Database
from gridctx.chain.keys import make_key
from gridctx.errors import InvalidError, OutcomeUnknownError, UnavailableError

_COLUMNS = ", ".join(Row._fields)
_STATEMENT_BYTES = 64 << 20  # the server takes no message over 1 GB, and makes several copies of one
_Item = tuple[Sequence[str | int | None], bytes]


class PostgresArchive(Archive):
    def __init__(self, database: Database) -> None:
        self.address = database.address
        self._database = database
        self._heads, self._blocks = f"{database.schema}.gridctx_heads", f"{database.schema}.gridctx_blocks"
        self._may_read, self._may_write = database.admits("$1"), database.admits("$1", writing=True)

    async def open(self) -> None:
        await self._database.open(self)
        # Another grid would acknowledge a new context that cannot be flushed, and its janitor would meet others' heads.
        if self._database.tenant and not any(isinstance(tier, Grid) for tier in self._database.tiers):
            raise InvalidError(
                f"This role has only some namespaces of {self.address}, which another grid cannot keep it to. "
                "Leave the grid's address out, or use a role that has all namespaces."
            )

    async def close(self) -> None:
        await self._database.close(self)

    async def read_heads(self, keys: Sequence[str]) -> dict[str, Row]:
        found = await self._read(f"SELECT {_COLUMNS} FROM {self._heads} WHERE key = ANY ($1)", keys)
        return {fields[0]: as_row(fields, self.address) for fields in found}

    async def write_heads(self, rows: Sequence[Row]) -> list[bool]:
        query = f"""
            INSERT INTO {self._heads} AS old ({_COLUMNS})
            SELECT key, revision::bigint, generation::bigint, substr($10::bytea, start::integer, size::integer),
                namespace, owner, updated_at::bigint, due_at::bigint
            FROM unnest({_arrays(9)})
                AS _ (key, revision, generation, namespace, owner, updated_at, due_at, start, size)
            WHERE {self._may_write}
            ON CONFLICT (key) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in Row._fields[1:])}
            WHERE old.revision = excluded.revision - 1 RETURNING key"""
        stored = {key for (key,) in await self._insert(query, [(row[:3] + row[4:], row.data) for row in sorted(rows)])}
        return [row.key in stored for row in rows]

    async def remove_head(self, key: str, revision: int) -> None:
        query = f"DELETE FROM {self._heads} WHERE key = ANY ($1) AND revision = $2 AND {self._may_write}"
        await self._database.write(query, [key], revision, about=[key])

    async def list_heads(
        self, namespace: str, owner: str | None, after: tuple[int, str] | None, limit: int
    ) -> list[Row]:
        query = f"SELECT {_COLUMNS} FROM {self._heads} WHERE {self._may_read} AND updated_at IS NOT NULL"
        about = [make_key(namespace, "any")]
        arguments: list[object] = [about, max(limit, 0)]
        for column, value in ("namespace", namespace), ("owner", owner):
            if value is not None:
                arguments.append(value)
                query += f" AND {column}_hash = hashtextextended(${len(arguments)}, 0)"
                # Given a plain `=` as well, the planner would expect next to no rows, and read and sort them all.
                query += f" AND nullif({column} = ${len(arguments)}, false) IS NOT NULL"
        if after is not None:
            arguments += after
            query += f" AND (updated_at, key) < (${len(arguments) - 1}, ${len(arguments)})"
        found = await self._database.read(
            f"{query} ORDER BY updated_at DESC, key DESC LIMIT $2", *arguments, about=about
        )
        return [as_row(fields, self.address) for fields in found]

    async def list_keys(self, after: str, limit: int) -> list[str]:
        query = f"SELECT key FROM {self._heads} WHERE {self._may_read} AND key > $2 ORDER BY key LIMIT $3"
        return [key for (key,) in await self._database.read(query, [], after, max(limit, 0))]

    async def due_keys(self, now: int, limit: int) -> list[str]:
        query = f"SELECT key FROM {self._heads} WHERE {self._may_read} AND due_at <= $2 ORDER BY due_at LIMIT $3"
        return [key for (key,) in await self._database.read(query, [], now, max(limit, 0))]

    async def read_blocks(self, ids: Sequence[BlockId]) -> dict[BlockId, bytes]:
        query = f"SELECT key, name, data FROM {self._blocks} WHERE (key, name) IN (SELECT * FROM unnest({_arrays(2)}))"
        found = await self._read(query, [key for key, _ in ids], [name for _, name in ids])
        return {BlockId(key, name): as_bytes(data, key, self.address) for key, name, data in found}

    async def write_blocks(self, blocks: Mapping[BlockId, bytes]) -> None:
        query = f"""
            INSERT INTO {self._blocks} (key, name, data)
            SELECT key, name, substr($5::bytea, start::integer, size::integer)
            FROM unnest({_arrays(4)}) AS _ (key, name, start, size) WHERE {self._may_write} ON CONFLICT DO NOTHING"""
        await self._insert(query, sorted(blocks.items()))

    async def remove_blocks(self, ids: Sequence[BlockId]) -> None:
        query = f"""
            DELETE FROM {self._blocks} WHERE {self._may_write} AND (key, name) IN (
                SELECT key, name FROM {self._blocks} WHERE (key, name) IN (SELECT * FROM unnest({_arrays(2)}))
                ORDER BY key, name FOR UPDATE)"""
        if keys := [key for key, _ in ids]:
            await self._database.write(query, keys, [name for _, name in ids], about=keys)

    async def list_blocks(self, keys: Sequence[str]) -> list[BlockId]:
        found = await self._read(f"SELECT key, name FROM {self._blocks} WHERE key = ANY ($1)", keys)
        return [BlockId(key, name) for key, name in found]

    async def _read(self, query: str, keys: Sequence[str], *more: object) -> list[Any]:
        return await self._database.read(f"{query} AND {self._may_read}", keys, *more, about=keys) if keys else []

    async def _insert(self, query: str, items: Sequence[_Item]) -> list[Any]:
        """Send each field as an array of text, then where each item's data start, their sizes, and all the data."""
        returned = []
        for number, batch in enumerate(_batches(items)):
            sizes = [len(data) for _, data in batch]
            columns = [*zip(*(fields for fields, _ in batch), strict=True), accumulate(sizes[:-1], initial=1), sizes]
            arrays: list[Any] = [[None if value is None else str(value) for value in column] for column in columns]
            try:
                joined = b"".join(data for _, data in batch)
                returned += await self._database.write(query, *arrays, joined, about=arrays[0])
            except UnavailableError as error:
                if number:
                    raise OutcomeUnknownError(f"A batch was written in part: {error}") from None
                raise
        return returned


def _arrays(count: int) -> str:
    return ", ".join(f"${number + 1}::text[]" for number in range(count))


def _batches(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    start = size = 0
    for end, (_, data) in enumerate(items, 1):
        size += len(data)
        if size >= _STATEMENT_BYTES or end == len(items):
            yield items[start:end]
            start, size = end, 0
