"""The shared index: Postgres, with pgvector's HNSW, and row-level security under the statements' own conditions.

Every setting lasts for one transaction, and no statement has a name, so a pooler may stand in between.
"""

import asyncio
import itertools
import json
import logging
import re
import secrets
from collections.abc import Callable, Coroutine, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from cachetools import TTLCache

from gridctx import CorruptError, GridctxError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.backends.postgres import failures
from gridctx.backends.postgres.pool import Link, Pool
from gridctx.backends.postgres.source import Source
from gridctx.recall.index import tables
from gridctx.recall.index.database import Database, Numbers, Scope, Scored, Session, T, Work, numbers
from gridctx.recall.models.bert import Matrix

EXACT_UP_TO = 5000
"""Among so few chunks, reading all their vectors is quicker than walking the graph past everyone else's."""
_STEP_COST = 35
"""How many vectors can be read in the time of one step of that walk."""

_TYPES = {
    "text": 'TEXT COLLATE "C"',
    "blob": "BYTEA",
    "integer": "BIGINT",
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
}
# A setting that was never made is NULL, and one whose transaction has ended is ''. Neither admits any row.
_ADMITTED = """(SELECT current_setting('gridctx.namespace', true)) IN ('*', '=' || namespace) AND (
    (SELECT current_setting('gridctx.owners', true)) = '*' OR owner = ANY((SELECT
        nullif(nullif(current_setting('gridctx.owners', true), '*'), '')::text[])::text[]))"""
# The planner cannot guess how many rows the policy admits, and every statement is written for an index.
_PLANS = "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off"
_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL hnsw.iterative_scan = relaxed_order"
_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on"
_VECTORS_SCHEMA = "SELECT extnamespace::regnamespace::text, extversion FROM pg_extension WHERE extname = 'vector'"

log = logging.getLogger("gridctx")


class Postgres(Database):
    def __init__(self, source: Source, timeout: float) -> None:
        self.address, self.schema = source.address, f'"{source.schema}"'
        self.lock = f"hashtextextended('gridctx.recall {source.schema}', 0)"
        self.search_path = f"{self.schema}, public"  # where pgvector goes, if it is not installed yet
        self.sizes: TTLCache[str, float] = TTLCache(1, ttl=60)
        self._pool, self._name, self._is_open = Pool(source, timeout), source.schema, False

    async def open(self) -> None:
        await self._run(f"{_WRITING}; SELECT pg_advisory_xact_lock({self.lock} + 1)", Scope(), self._set_up)
        self._is_open = True

    async def close(self) -> None:
        await self._pool.close()

    async def read(self, scope: Scope, work: Work[T]) -> T:
        return await self._run(_READING, scope, work)

    async def write(self, scope: Scope, work: Work[T], *, removes: bool = False) -> T:
        # A change of model takes the lock alone. It has no namespace, and must not hold the lock shared first.
        lock = "pg_advisory_xact_lock" + "_shared" * (scope.namespace is not None)
        return await self._run(f"{_WRITING}; SELECT {lock}({self.lock})", scope, work)

    async def _set_up(self, session: Session) -> None:
        [(encoding, has_schema, has_tables)] = await session.fetch(
            """SELECT current_setting('server_encoding'), EXISTS (SELECT FROM pg_namespace WHERE nspname = ?),
            EXISTS (SELECT FROM pg_tables WHERE schemaname = ? AND tablename = 'recall_state')""",
            *[self._name] * 2,
        )
        if encoding != "UTF8":
            raise InvalidError(f"{self.address} has the encoding {encoding}; gridctx needs a database in UTF8")
        if not has_tables:
            statements = [f"CREATE SCHEMA {self.schema}"] * (not has_schema)
            statements += tables.creation(name=secrets.token_hex(8), **_TYPES)
            statements += ["ALTER TABLE recall_postings ALTER postings SET STORAGE EXTERNAL"]  # they do not compress
            for statement in itertools.chain(statements, *map(_guards, tables.GUARDED)):
                await session.fetch(statement)
        [(version, is_guarded)] = await session.fetch(
            "SELECT version, row_security_active('recall_chunks') FROM recall_state"
        )
        if version != tables.VERSION:
            raise CorruptError(f"The index at {self.address} is of version {version}. Upgrade gridctx.")
        if not is_guarded:
            log.warning("Row-level security does not bind this role at %s; connect as a plain one", self.address)
        for schema, _ in await session.fetch(_VECTORS_SCHEMA):
            self.search_path = f"{self.schema}, {schema}"

    async def _run(self, begin: str, scope: Scope, work: Work[T]) -> T:
        async with self._pool.room:
            link, is_committing = await self._take(), False
            try:
                await link.connection.execute(f"{begin}; SET LOCAL search_path = {self.search_path}; {_setting(scope)}")
                result = await work(_Session(self, link, scope))
                is_committing = begin != _READING
                await link.connection.execute("COMMIT")
            except BaseException as error:
                self._pool.drop_soon(link) if begin == _READING else self._pool.drop(link)
                if not isinstance(error, failures.DRIVER_ERRORS):
                    raise
                self._pool.drop_idle()
                raise self._failure(error, is_committing) from None
            self._pool.keep(link)
            return result

    async def _take(self) -> Link:
        try:
            return await self._pool.take()
        except (*failures.DRIVER_ERRORS, ValueError) as error:
            if (reason := failures.refusal(error)) and not self._is_open:
                raise InvalidError(f"{self.address} {reason}") from None
            raise UnavailableError(f"Cannot connect to {self.address} ({reason or failures.describe(error)})") from None

    def _failure(self, error: BaseException, is_committing: bool) -> GridctxError:
        code, cause = failures.code_of(error), failures.describe(error)
        if is_committing:
            return OutcomeUnknownError(f"A write was not confirmed by {self.address} ({cause})")
        if code == failures.NO_PRIVILEGE:
            return InvalidError(
                f"This role lacks a right at {self.address}. It has to own the schema {self.schema}, or be allowed to "
                "create it; and for vectors, a superuser has to run CREATE EXTENSION vector once."
            )
        if code in failures.DAMAGED:
            return CorruptError(f"The tables of {self.address} are not as gridctx made them ({cause})")
        return UnavailableError(f"A statement failed at {self.address} ({cause})")


class _Session(Session):
    def __init__(self, database: Postgres, link: Link, scope: Scope) -> None:
        self._database, self._link, self.scope = database, link, scope

    async def fetch(self, statement: str, *arguments: object) -> list[Any]:
        return await (await self._link.statement(_translate(statement))).fetch(*map(_argument, arguments))

    async def repeat(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            await self._link.connection.executemany(_translate(statement), rows)

    async def renew_vectors(self, dimensions: int) -> None:
        database = self._database
        if not await self.fetch("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            raise InvalidError(f"{database.address} lacks pgvector, which vectors need")
        await self.fetch("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        [(schema, version)] = await self.fetch(_VECTORS_SCHEMA)
        if [int(part) for part in re.findall("[0-9]+", version)] < [0, 8]:
            raise InvalidError(f"{database.address} has pgvector {version}; gridctx needs 0.8 or later")
        database.search_path = f"{database.schema}, {schema}"
        for statement in (
            f"SET LOCAL search_path = {database.search_path}",
            f"DROP TABLE IF EXISTS {database.schema}.recall_vectors",
            f"""CREATE TABLE recall_vectors (address BIGINT PRIMARY KEY, namespace {_TYPES["text"]} NOT NULL,
                owner {_TYPES["text"]} NOT NULL, vector halfvec({dimensions}) NOT NULL)""",
            "ALTER TABLE recall_vectors ALTER vector SET STORAGE MAIN",
            "CREATE INDEX recall_owners_vectors ON recall_vectors (namespace, owner)",
            "CREATE INDEX recall_graph ON recall_vectors USING hnsw (vector halfvec_ip_ops)",
            *_guards("recall_vectors"),
        ):
            await self.fetch(statement)

    def encode(self, vector: Matrix) -> object:
        """Whole numbers are written several times faster than fractions."""
        return json.dumps(np.rint(vector * 1e5).astype(int).tolist(), separators=("e-5,", ""))[:-1] + "e-5]"

    async def beside(self, reading: Coroutine[Any, Any, Scored], compute: Callable[[], T]) -> tuple[Scored, T]:
        task = asyncio.create_task(reading)
        try:
            await asyncio.sleep(0)  # for its statement to be sent
            computed = compute()
            return await task, computed
        finally:
            task.cancel()

    async def nearest(self, vector: Matrix, least: int, count: int, allowed: Numbers | None, among: int) -> Scored:
        """The graph is asked for half of `count`, so that one walk will do even if the filters drop some."""

        async def fetch(order: str, test: str, passing: Callable[[Numbers], object], most: int) -> list[Any]:
            filters = {} if allowed is None else {f"AND address {test}": passing(allowed)}
            query = f"""SELECT address, (vector <#> VECTOR(?)) {order} AS far FROM recall_vectors
                WHERE {self.scope.condition} {"".join(filters)} ORDER BY far LIMIT ?"""
            return await self.fetch(query, self.encode(vector), *self.scope.arguments, *filters.values(), most)

        rows, enough = [], max(least, count // 2)
        if among > EXACT_UP_TO and among > _STEP_COST * enough * await self._vectors_in_all() / among:
            rows = await fetch("", "<@ (SELECT ?::text::int8multirange)", _ranges, enough)
        if len(rows) < min(enough, among):  # a walk of the graph gives up after `hnsw.max_scan_tuples`
            rows = await fetch("+ 0", "IN NUMBERS(?)", _argument, count)  # which the graph cannot order
        return Scored.best(numbers(row[0] for row in rows), -np.array([row[1] for row in rows], np.float32), count)

    async def _vectors_in_all(self) -> float:
        """By the last analysis, and of every tenant."""
        if (count := self._database.sizes.get("vectors")) is None:
            [(count,)] = await self.fetch("SELECT reltuples FROM pg_class WHERE oid = 'recall_vectors'::regclass")
            self._database.sizes["vectors"] = count
        return float(count)


def _ranges(ordered: Numbers) -> str:
    """A conversation's addresses are a run, and Postgres searches ranges by halving, but an array from end to end."""
    gaps = np.flatnonzero(np.diff(ordered) > 1)
    firsts, lasts = ordered[np.append(0, gaps + 1)].tolist(), ordered[np.append(gaps, -1)].tolist()
    return f"{{{','.join(map('[{},{}]'.format, firsts, lasts))}}}"


def _guards(table: str) -> list[str]:
    return [
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        f"CREATE POLICY gridctx_scope ON {table} USING ({_ADMITTED})",
    ]


def _setting(scope: Scope) -> str:
    """A script takes no parameters, so the names go in hexadecimal. That saves a round trip."""
    namespace = "'*'" if scope.namespace is None else _text(f"={scope.namespace}")
    owners = "'*'" if scope.owners is None else f"ARRAY[{', '.join(map(_text, scope.owners))}]::text[]::text"
    rights = f"set_config('gridctx.namespace', {namespace}, true), set_config('gridctx.owners', {owners}, true)"
    return f"{_PLANS}; SELECT {rights}"


def _text(text: str) -> str:
    return f"convert_from(decode('{text.encode().hex()}', 'hex'), 'UTF8')"


@lru_cache(256)
def _translate(statement: str) -> str:
    """The driver would have to ask about any array but one of text. A subquery is cast once, and not for each row."""
    for ours, theirs in {
        "IN NUMBERS(?)": "= ANY((SELECT ?::text::bigint[])::bigint[])",
        "IN TEXTS(?)": "= ANY(?::text[])",
        "VECTOR(?)": "?::text::halfvec",
        "STORED(vector)": "vector::text",
        "AS BYTES": "AS BYTEA",
    }.items():
        statement = statement.replace(ours, theirs)
    counter = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(counter)}", statement)


def _argument(value: object) -> object:
    return f"{{{json.dumps(value.tolist())[1:-1]}}}" if isinstance(value, np.ndarray) else value
