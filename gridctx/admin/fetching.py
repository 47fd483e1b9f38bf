"""`on_miss`: fetching a context from the store that it is moving from, when it is first used.

The loader is called under the lock of the absent context, which all other calls on that id wait for. What it returns
is in the archive before anyone uses it, and a delete leaves a tombstone there. So a context is fetched once, and never
after a delete.

That it is absent is believed only for a second, since the old store may still be taking new conversations. That is
long enough for those who waited for the answer. The time of it is the `created_at` of the empty head.

The store record says that a move is under way, from the first connect with a loader until `finish_move`. A process
with no loader then refuses an id that it does not know, and no janitor removes a tombstone.
"""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gridctx.admin.chain_building import Chain, build_chain
from gridctx.admin.erased_owners import is_erased
from gridctx.admin.import_forms import normalise, overrule
from gridctx.admin.restoring import FETCH_MARK, is_being_fetched, store_chain
from gridctx.attachments.contents import Holder
from gridctx.attachments.exporting import stored_contents
from gridctx.chain.head import Head, HeldLock
from gridctx.chain.keys import describe, split_key
from gridctx.chain.store_record import MOVING_ALL, MOVING_ROOT, NO_MOVE
from gridctx.errors import CorruptError, GridctxError, InvalidError, UnavailableError
from gridctx.names import names_within, split_reserved
from gridctx.runtime.blocking import settled
from gridctx.runtime.cancellation import shielded
from gridctx.turns.replica import FetchError, Replica
from gridctx.values.times import MICROSECONDS

_LONGEST_POLL = 0.05


class OldStore:
    """The application's loader. A plain function runs in a thread."""

    def __init__(self, loader: Callable[..., Any]) -> None:
        self._loader = loader
        self._takes_namespace = _can_be_called(loader, "id", namespace="")
        if not (self._takes_namespace or _can_be_called(loader, "id")):
            raise InvalidError("on_miss must be a function that takes a context's id")
        self.move = MOVING_ALL if self._takes_namespace else MOVING_ROOT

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
    def __init__(self, old_store: OldStore | None, replica: Replica) -> None:
        self._old_store, self._replica = old_store, replica
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def fetch(self, key: str, head: Head) -> bool:
        """Look in the old store if this head calls for that, and say whether it did. Callers share the work."""
        now = self._replica.runtime.now()
        if not (_is_unknown(head, now) or is_being_fetched(head, now)) or split_reserved(split_key(key)[0])[1]:
            return False
        if self._old_store is None:
            self._refuse_without_loader(key, head)
            return False
        self._old_store.check_serves(key)
        if key not in self._under_way:
            self._under_way[key] = self._replica.saves.spawn(self._fetch(key))
        await shielded(self._under_way[key])
        return True

    def _refuse_without_loader(self, key: str, head: Head) -> None:
        if is_being_fetched(head, self._replica.runtime.now()):
            raise UnavailableError("another process is fetching it with on_miss")
        if self._replica.tiers.trust.move == MOVING_ALL or not split_key(key)[0]:
            raise FetchError(
                f"{describe(key)} may be in the store that is being moved here, and this process has no on_miss. "
                "Use it through one that has, or run `gridctx finish-move` if everything has been imported"
            )

    async def _fetch(self, key: str) -> None:
        replica = self._replica
        token = FETCH_MARK + replica.runtime.nonce()
        answers: list[Chain | None] = []  # so that a tier's failure does not ask again

        def release(head: Head) -> Head:
            if not (head.lock and head.lock.token == token):
                return head
            is_absent = answers == [None] and not head.version
            return head._replace(lock=None, created_at=replica.runtime.now() if is_absent else head.created_at)

        async def attempt() -> None:
            while await self._lock(key, token):
                if not answers:
                    answers.append(await self._ask(key))
                if answers[0] is None:
                    break
                archived = await replica.heads.read_archived(key)
                if archived.head.version or archived.head.generation or archived.head.deleting:
                    break
                chain = answers[0]
                async with stored_contents(replica, Holder(key, chain.facts.owner), chain.attachments, chain.document):
                    is_stored = await store_chain(replica, key, chain, archived)
                if is_stored:
                    replica.metrics.fetched.inc()
                    break
            await replica.writes.change(key, release)

        async def release_quietly() -> None:
            with suppress(GridctxError):  # then the lock runs out
                await replica.with_retries(key, lambda: replica.writes.change(key, release))

        try:
            await replica.with_retries(None, attempt)
        except GridctxError as error:
            replica.saves.spawn(release_quietly())
            if isinstance(error, UnavailableError):
                raise FetchError(f"{describe(key)}: {error}") from error.__cause__
            raise
        finally:
            del self._under_way[key]

    async def _lock(self, key: str, token: bytes) -> bool:
        """Wait for any other fetch. Return whether the context is still unknown, and is now locked by us."""
        replica, polls = self._replica, 0

        def take(head: Head) -> Head:
            now = replica.runtime.now()
            if not _is_unknown(head, now):
                return head
            return head._replace(lock=HeldLock(token, now + int(replica.settings.timeout * MICROSECONDS), "on_miss"))

        while is_being_fetched(head := (await replica.writes.change(key, take)).head, replica.runtime.now()):
            if head.lock and head.lock.token == token:
                return True
            await replica.runtime.back_off(polls, _LONGEST_POLL)
            polls += 1
        return False

    async def _ask(self, key: str) -> Chain | None:
        replica = self._replica
        assert self._old_store
        timeout = replica.settings.timeout / 2  # the other half is for storing it
        try:
            async with asyncio.timeout(timeout) as deadline:
                answer = await self._old_store.ask(key)
        except Exception as error:  # its message may quote a password or a conversation
            fault = f"did not answer in {timeout:g} s" if deadline.expired() else f"raised {type(error).__name__}"
            raise FetchError(f"on_miss {fault}") from error
        if answer is None:
            return None
        try:
            record = normalise(_parsed(answer))
            if "gridctx" not in record:  # as an import does, which must find the same content later
                record = overrule(record, "id", split_key(key)[1])
            chain = build_chain(record, replica.settings, replica.runtime)
            if chain.attachments.goes_on:
                raise InvalidError("it has only some pieces of attachments; copy that context with an import")
        except InvalidError as error:
            raise CorruptError(f"what on_miss returned cannot be stored: {error}") from None
        is_gone = chain.facts.has_ended(replica.runtime.now()) or await is_erased(replica, key, chain.facts.owner)
        return None if is_gone else chain


async def finish_move(replica: Replica) -> None:
    trust = replica.tiers.trust
    await replica.with_retries(None, lambda: trust.change(lambda record: record._replace(move=NO_MOVE)))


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
