"""`on_miss`: fetching a context from the store that it is moving from, when it is first used.

The loader is called under a reservation, and only if the archive then has no row. What it returns is in the archive
before anyone uses it, and a delete leaves a tombstone there. So a context is fetched once, and never after a delete.

That it is absent is believed only for a second, since the old store may still be taking new conversations. That is
long enough for those who waited for the answer. The time of it is the `created_at` of the empty head.
"""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any

from gridctx.admin.building import Chain, build_chain
from gridctx.admin.import_forms import normalise, overrule
from gridctx.admin.restoring import Reservation
from gridctx.chain.head import Head
from gridctx.chain.keys import describe, names_within, split_key, split_reserved
from gridctx.errors import CorruptError, InvalidError, UnavailableError
from gridctx.runtime.blocking import settled
from gridctx.runtime.shielding import shielded
from gridctx.turns.replica import FetchError, Replica
from gridctx.values.times import MICROSECONDS


class OldStore:
    """The application's loader. A plain function runs in a thread."""

    def __init__(self, loader: Callable[..., Any]) -> None:
        self._loader = loader
        self._takes_namespace = _can_be_called(loader, "id", namespace="")
        if not (self._takes_namespace or _can_be_called(loader, "id")):
            raise InvalidError("on_miss must be a function that takes a context's id")

    def check_serves(self, key: str) -> None:
        """To ask by the id alone would copy one conversation into every tenant's namespace."""
        if split_key(key)[0] and not self._takes_namespace:
            raise InvalidError(f"to look for {describe(key)}, on_miss needs a parameter `namespace`")

    async def ask(self, key: str) -> Any:
        namespace, id = split_key(key)
        keywords = {"namespace": "/".join(names_within("", namespace))} if self._takes_namespace else {}
        if inspect.iscoroutinefunction(self._loader):
            return await self._loader(id, **keywords)
        return await settled(await asyncio.to_thread(self._loader, id, **keywords))


class Fetcher:
    def __init__(self, old_store: OldStore, replica: Replica) -> None:
        self._old_store, self._replica = old_store, replica
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def fetch(self, key: str, head: Head) -> bool:
        """Look in the old store if this head calls for that, and say whether it did. Callers share the work."""
        if not _is_unknown(head, self._replica.runtime.now()) or split_reserved(split_key(key)[0])[1]:
            return False
        self._old_store.check_serves(key)
        if key not in self._under_way:
            self._under_way[key] = self._replica.saves.spawn(self._fetch(key))
        await shielded(self._under_way[key])
        return True

    async def _fetch(self, key: str) -> None:
        tiers = self._replica.tiers
        answers: list[Chain | None] = []  # so that a tier's failure does not ask again

        async def attempt() -> None:
            if await reserved.take(_is_unknown) is None and await tiers.read_rows.one(key) is None:
                if not answers:
                    answers.append(await self._ask(key))
                if answers[0] is None:
                    await reserved.release(Head(created_at=(now := tiers.runtime.now()), used_at=now))
                elif await reserved.fill(answers[0], None):
                    tiers.metrics.fetched.inc()
            await reserved.release()

        try:
            with Reservation(self._replica, key) as reserved:
                await self._replica.patiently(None, attempt)
        except UnavailableError as error:
            raise FetchError(f"{describe(key)}: {error}") from error.__cause__
        finally:
            del self._under_way[key]

    async def _ask(self, key: str) -> Chain | None:
        replica = self._replica
        patience = replica.settings.timeout / 2  # the other half is for storing it
        try:
            async with asyncio.timeout(patience) as deadline:
                answer = await self._old_store.ask(key)
        except Exception as error:  # its message may quote a password or a conversation
            fault = f"did not answer in {patience:g} s" if deadline.expired() else f"raised {type(error).__name__}"
            raise FetchError(f"on_miss {fault}") from error
        if answer is None:
            return None
        try:
            record = normalise(_parsed(answer))
            if "gridctx" not in record:  # as an import does, which must find the same content later
                record = overrule(record, "id", split_key(key)[1])
            chain = build_chain(record, replica.settings, replica.runtime)
        except InvalidError as error:
            raise CorruptError(f"what on_miss returned cannot be stored: {error}") from None
        return None if chain.facts.is_doomed(replica.runtime.now()) else chain


def _is_unknown(head: Head, now: int) -> bool:
    return head.is_vacant(now) and not head.generation and abs(now - head.created_at) > MICROSECONDS


def _parsed(answer: Any) -> Any:
    try:
        return json.loads(answer) if isinstance(answer, str | bytes) else answer
    except (ValueError, RecursionError):
        raise InvalidError("it is text or bytes, but not JSON") from None


def _can_be_called(function: Any, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        return not keywords
    return True
