"""What a handler is given: the replica's state, and one request that has been admitted and checked."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry

from gridctx import GridctxError, NotFoundError, Store
from gridctx.chain.keys import inner_namespace, make_key
from gridctx.server.audit import AuditLog, Entry
from gridctx.server.limits import Limits, Rates, Seats
from gridctx.server.shared import Shared
from gridctx.server.tokens import Token, Tokens
from gridctx.turns.replica import absent

NOBODY = Token(name=None, role="reader", namespace=("gridctx.nobody",))
"""A request's token until it is known. It covers nothing."""


class Service:
    """One replica. All that replicas have to agree on is in the store."""

    def __init__(
        self, store: Store, registry: CollectorRegistry | None, limits: Limits, require_tokens: bool, audit_days: float
    ) -> None:
        self.store, self.registry = store, registry
        self.tokens = Tokens(store, required=require_tokens)
        self.audit = AuditLog(store, audit_days)
        self.health = Shared(store.health)
        self.rates, self.strangers = Rates(limits.rate), Rates(limits.rate)
        self.seats = Seats(limits.feeds)
        self.stopping = asyncio.Event()


@dataclass(slots=True)
class Call:
    service: Service
    request: web.Request
    entry: Entry
    """For the audit log, should it be a change or be refused."""
    secret: str | None = field(default=None, repr=False)
    token: Token = NOBODY
    given: dict[str, Any] = field(default_factory=dict)
    """The parameters, by name."""
    body: dict[str, Any] = field(default_factory=dict, repr=False)
    key: str | None = None
    """A change's idempotency key: its client's, or else a random one."""
    seed: str = ""
    """It is the same for every attempt at one change, and for nothing else."""
    is_entered: bool = False
    """The audit log has it as a change."""

    @property
    def id(self) -> str:
        return str(self.given["id"])

    @property
    def namespace(self) -> tuple[str, ...]:
        return tuple(self.given.get("namespace", self.token.namespace))

    @property
    def owner(self) -> str | None:
        owner: str | None = self.given.get("owner") or self.body.get("owner") or self.token.owner
        return owner

    @property
    def is_in_scope(self) -> bool:
        return self.token.covers(self.namespace, self.owner)

    @property
    def store(self) -> Store:
        """The view that the request names. It is a handler's only way to contexts."""
        if not self.is_in_scope:
            raise self.absent()
        view = reduce(Store.namespace, self.namespace, self.service.store)
        return view if self.owner is None else view.as_owner(self.owner)

    def absent(self) -> NotFoundError:
        """The store's own words, so that nothing tells a context outside the scope from one that does not exist."""
        if "id" not in self.given:
            return NotFoundError("the namespace or the owner does not exist")
        return absent(make_key(reduce(inner_namespace, self.namespace, ""), self.id))

    async def note_if_foreign(self) -> None:
        """The context looked absent. If that is because it is another owner's, the audit log is to say so."""
        if self.owner is not None and "id" in self.given and self.is_in_scope:
            with suppress(GridctxError):
                await reduce(Store.namespace, self.namespace, self.service.store).history(self.id, limit=0)
                self.entry.outcome = "foreign"
