"""A few connections to the primary, made when they are needed.

The driver's own pool waits for the server before it lets a cancelled call end, and resets sessions, which costs a
round trip. This one runs no tasks, so it also works after `asyncio.run` has cancelled them all.
"""

import asyncio
import ssl
from typing import Any
from urllib.parse import urlencode

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from gridctx.backends.postgres.failures import CONNECT_ERRORS, refusal
from gridctx.backends.postgres.source import Source

_TIME_TO_CANCEL = 1.0


class Link:
    """A connection that keeps no state on the server, since a pooler may change the server under it."""

    def __init__(self, connection: "asyncpg.Connection[Any]") -> None:
        self.connection = connection
        self._described: dict[str, PreparedStatement[Any]] = {}

    async def statement(self, query: str) -> "PreparedStatement[Any]":
        """Ask for a query's types once. It has no name, so each run sends it again, in a single round trip."""
        if query not in self._described:
            self._described[query] = await self.connection.prepare(query, name="")
        return self._described[query]


class Pool:
    """Whoever holds `room` may `take` a link, and then has to `keep` or `drop` it."""

    def __init__(self, source: Source, timeout: float) -> None:
        self.room = asyncio.Semaphore(source.pool_size)
        self._source = source
        self._hosts = list(source.hosts)  # the one to try first comes first
        self._patience = source.connect_timeout or timeout / len(source.hosts)
        self._authorities: ssl.SSLContext | None = None
        self._idle: list[Link] = []
        self._all: set[Link] = set()

    async def take(self) -> Link:
        while self._idle:
            link = self._idle.pop()
            if not link.connection.is_closed():
                return link
            self.drop(link)
        link = Link(await self._connect())
        self._all.add(link)
        return link

    def keep(self, link: Link) -> None:
        self._idle.append(link)

    def drop(self, link: Link) -> None:
        if link in self._all:
            self._all.remove(link)
            link.connection.terminate()

    def drop_soon(self, link: Link) -> None:
        """Give the driver time to cancel its statement, or those that wait for a lock would pile up on the server."""
        asyncio.get_running_loop().call_later(_TIME_TO_CANCEL, self.drop, link)

    def drop_idle(self) -> None:
        """What broke one connection has most likely broken them all."""
        while self._idle:
            self.drop(self._idle.pop())

    async def close(self) -> None:
        self._idle.clear()
        for link in list(self._all):
            self.drop(link)
        await asyncio.sleep(0)  # for the sockets to close

    async def _connect(self) -> "asyncpg.Connection[Any]":
        failures: list[Exception] = []
        for host in list(self._hosts):
            try:
                return await self._connect_to(*host)
            except BaseException as error:
                self._hosts.remove(host)
                self._hosts.append(host)
                if not isinstance(error, CONNECT_ERRORS):
                    raise
                failures.append(error)
        raise next(filter(refusal, failures), failures[0])

    async def _connect_to(self, host: str | None, port: int | None) -> "asyncpg.Connection[Any]":
        source = self._source
        if source.options.get("sslrootcert") == "system" and self._authorities is None:
            self._authorities = await asyncio.to_thread(_system_authorities, source.options)
        return await asyncpg.connect(
            f"postgresql://?{urlencode(source.options)}&target_session_attrs=read-write",
            host=host,
            port=port,
            user=source.user,
            password=source.password,
            database=source.database,
            ssl=self._authorities,
            timeout=self._patience,
            statement_cache_size=0,
        )


def _system_authorities(options: dict[str, str]) -> ssl.SSLContext:
    """The driver does not know `sslrootcert=system`, and reads no other ssl option once it is given a context."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword", ""))
    if "sslcrl" in options:
        context.load_verify_locations(options["sslcrl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if version := options.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
    if version := options.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    return context
