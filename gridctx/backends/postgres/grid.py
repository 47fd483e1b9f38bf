"""Active heads in PostgreSQL, for a store that has no other grid.

A janitor flushes and evicts only what its role can see. So a role with only some namespaces gets a roster of its
own, and with it a janitor: its name is added to every key that is not a context's.
"""

from collections.abc import AsyncIterator, Sequence

from gridctx.backends.checks import as_bytes
from gridctx.backends.interfaces import Grid
from gridctx.backends.postgres.database import Database
from gridctx.chain.keys import is_context_key
from gridctx.errors import CorruptError

_PAGE = 1000
_BEFORE_ROLE = "\x1d"


class PostgresGrid(Grid):
    """A row for each key. It counts until `expires_at` by the server's clock, and the next scan then removes it."""

    def __init__(self, database: Database) -> None:
        self.address = database.address
        self._database = database
        table = f"{database.schema}.gridctx_grid"
        may_read, may_write = database.admits("$1"), database.admits("$1", writing=True)
        holding = f"{may_write} AND key = $2 AND value = $3 AND expires_at > now() RETURNING true"
        self._get = f"SELECT value FROM {table} WHERE {may_read} AND key = $2 AND expires_at > now()"
        self._get_many = f"SELECT key, value FROM {table} WHERE {may_read} AND key = ANY ($2) AND expires_at > now()"
        self._put = f"""
            WITH put AS (
                INSERT INTO {table} AS old SELECT $2::text, $3::bytea, now() + make_interval(secs => $4)
                WHERE {may_write}
                ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
                WHERE old.expires_at <= now() RETURNING true)
            SELECT EXISTS (TABLE put), (SELECT value FROM {table} WHERE key = $2 AND expires_at > now())"""
        self._replace = f"UPDATE {table} SET value = $4, expires_at = 'infinity' WHERE {holding}"
        self._remove = f"DELETE FROM {table} WHERE {holding}"
        self._page = f"SELECT key FROM {table} WHERE {may_read} AND key >= $2 ORDER BY key LIMIT {_PAGE}"
        self._clean = f"""
            DELETE FROM {table} WHERE {may_write}
            AND key = ANY (ARRAY(SELECT key FROM {table} WHERE expires_at <= now() FOR UPDATE SKIP LOCKED))"""

    async def open(self) -> None:
        await self._database.open(self)

    async def close(self) -> None:
        await self._database.close(self)

    async def get(self, key: str) -> bytes | None:
        about, stored = self._place(key)
        found = await self._database.read(self._get, about, stored, about=about)
        return as_bytes(found[0][0], key, self.address) if found else None

    async def get_many(self, keys: Sequence[str]) -> list[bytes | CorruptError | None]:
        places = list(map(self._place, keys))
        about, stored = [key for each, _ in places for key in each], [key for _, key in places]
        found = dict(await self._database.read(self._get_many, about, stored, about=about)) if keys else {}
        return list(map(found.get, stored))

    async def put_if_absent(self, key: str, value: bytes, ttl: float) -> bytes | None:
        about, stored = self._place(key)
        while True:
            [(is_put, standing)] = await self._database.write(self._put, about, stored, value, ttl, about=about)
            if is_put:
                return None
            if standing is not None:  # otherwise it came after the statement began, and only the next can read it
                return as_bytes(standing, key, self.address)

    async def replace_if_same(self, key: str, old: bytes, new: bytes) -> bool:
        about, stored = self._place(key)
        return bool(await self._database.write(self._replace, about, stored, old, new, about=about))

    async def remove_if_same(self, key: str, old: bytes) -> bool:
        about, stored = self._place(key)
        return bool(await self._database.write(self._remove, about, stored, old, about=about))

    async def scan(self) -> AsyncIterator[Sequence[str]]:
        await self._database.read(self._clean, [])  # as a read, since no caller can tell whether it was applied
        start = ""
        while page := [key for (key,) in await self._database.read(self._page, [], start)]:
            start = page[-1] + "\x01"  # the next text there is, with no NUL
            yield [key.removesuffix(f"{_BEFORE_ROLE}{self._database.tenant}") for key in page]
            if len(page) < _PAGE:
                return

    def _place(self, key: str) -> tuple[list[str], str]:
        """Return the keys whose namespaces have to be granted, and the key of the row."""
        tenant = self._database.tenant
        return ([key], key) if tenant is None or is_context_key(key) else ([], f"{key}{_BEFORE_ROLE}{tenant}")
