"""Staying connected to whichever server is the primary."""

import asyncio
import contextvars
import logging
import secrets
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeVar

from gridctx.backends.redis.address import NO_CLUSTER, Address, Place
from gridctx.backends.redis.link import Link
from gridctx.backends.redis.sentinels import Sentinels
from gridctx.errors import GridctxError, InvalidError, UnavailableError

T = TypeVar("T")

log = logging.getLogger("gridctx")

_LOOK_EVERY = 0.5
_CONNECT_WITHIN = 3


class Links(NamedTuple):
    """Connections to one server. They are the same one if no replica is waited for."""

    direct: Link
    replicated: Link

    def close(self) -> None:
        self.direct.close()
        self.replicated.close()


class Primary:
    def __init__(self, address: Address, timeout: float) -> None:
        self.info: dict[str, str] = {}
        """What INFO said last."""
        self.incarnation = ""
        """The server's ids. They are learned before a connection is used, and a restart or a failover changes them."""
        self._address = address
        self._patience = min(max(timeout / 2, 2), 5)  # longer than any WAIT
        self._sentinels = Sentinels(address, address.service) if address.service else None
        self._links: Links | None = None
        self._connecting: asyncio.Task[Links | GridctxError] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._finding = asyncio.Lock()
        self._is_closed = False

    async def links(self) -> Links:
        """Return open connections. Callers share an attempt to make them, and its failure."""
        if self._is_closed:
            raise UnavailableError("it is closed")
        if self._watcher is None or self._watcher.done():  # `asyncio.run` cancels it before the last flush
            self._watcher = _spawn(self._watch())
        links = self._links
        if links and links.direct.is_open and links.replicated.is_open:
            return links
        if self._connecting is None or self._connecting.done():
            self._connecting = _spawn(self._reconnect())
        connecting = self._connecting
        await asyncio.wait([connecting])
        outcome = UnavailableError("connecting was cancelled") if connecting.cancelled() else connecting.result()
        if isinstance(outcome, GridctxError):
            raise (InvalidError if isinstance(outcome, InvalidError) else UnavailableError)(str(outcome))
        return outcome

    async def close(self) -> None:
        self._is_closed = True
        tasks = [task for task in (self._watcher, self._connecting) if task]
        for task in tasks:
            task.cancel()
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            if self._links:
                self._links.close()
            if self._sentinels:
                self._sentinels.close()
        await asyncio.sleep(0)  # in which the sockets are closed

    async def _find(self) -> Place:
        if self._sentinels is None:
            return self._address.places[0]
        async with self._finding:
            return await self._sentinels.primary()

    async def _reconnect(self) -> Links | GridctxError:
        if self._links:
            self._links.close()
        try:
            place = await self._find()
            async with asyncio.timeout(_CONNECT_WITHIN):
                links, self.info = await self._connect(place)
        except TimeoutError:
            return UnavailableError(f"{place} did not answer")
        except GridctxError as error:
            return error
        if self._links and self._links.direct.place != place:
            log.warning("The primary of %s is now %s", self._address.text, place)
        # A server that tells no id may have restarted whenever a connection is new.
        self.incarnation = _ids(self.info) or secrets.token_hex(16)
        self._links = links
        return links

    async def _connect(self, place: Place) -> tuple[Links, dict[str, str]]:
        address = self._address
        links, runs = [], set()
        with ExitStack() as undo:
            for _ in range(2 if address.replicas else 1):
                links.append(link := Link(place, self._patience))
                undo.callback(link.close)
                await link.connect(address.tls, address.login)
                info = _fields(await link.require("INFO"))
                self._require_primary(place, info)
                runs.add(info.get("run_id"))
                if address.database:
                    await link.require("SELECT", address.database)
            if len(runs) > 1:
                raise UnavailableError(f"{place} leads to more than one server")
            undo.pop_all()
        link.wait_for(address.replicas or 0)
        return Links(links[0], link), info

    def _require_primary(self, place: Place, info: dict[str, str]) -> None:
        if info.get("cluster_enabled") == "1":
            raise InvalidError(f"{place} is a node of a cluster, and {NO_CLUSTER}")
        if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
            raise InvalidError(f"{place} is a sentinel; write redis+sentinel://{place}/NAME, with the primary's name")
        if info.get("role") != "master":
            kind = UnavailableError if self._sentinels else InvalidError
            raise kind(f"{place} is a replica, and gridctx reads and writes only on a primary")

    async def _watch(self) -> None:
        """Leave a server that is no longer the primary. It may not know, and would go on answering reads."""
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            with suppress(GridctxError, TimeoutError):
                links = await self.links()
                with suppress(GridctxError):
                    if await self._find() != links.direct.place:
                        links.close()
                async with asyncio.timeout(_LOOK_EVERY * 2):
                    info = _fields(await links.direct.require("INFO", "replication"))
                if info.get("role") == "master":
                    self.info |= info
                    self.incarnation = _ids(self.info) or self.incarnation
                else:
                    links.close()


def _ids(info: dict[str, str]) -> str:
    """The first id changes with the process, and the second whenever a replica is promoted."""
    return ",".join(info[name] for name in ("run_id", "master_replid") if info.get(name))


def _fields(info: object) -> dict[str, str]:
    lines = info.decode(errors="replace").splitlines() if isinstance(info, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


def _spawn(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """In an empty context, or the task and its connections would keep some caller's turn in memory."""
    return asyncio.create_task(work, name="gridctx-redis", context=contextvars.Context())
