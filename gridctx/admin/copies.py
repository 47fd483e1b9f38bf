"""Finding the other contexts in which a redacted text may live on.

For a context with an owner, those are all that the owner has in its namespace and those inside it: forks, documents,
and whatever an adapter or the application has copied.

Among the other contexts that the caller may see, only its forks, its source and the source's other forks count. They
share a **family**, which is named after the first of them.
"""

from collections.abc import AsyncIterator
from contextlib import suppress

from gridctx.admin import catalogue
from gridctx.attachments.rewriting import holding_text
from gridctx.backends.interfaces import Row
from gridctx.chain.family import Family
from gridctx.chain.head import NOBODY, Head
from gridctx.chain.keys import split_key
from gridctx.chain.redaction import holds
from gridctx.errors import CorruptError
from gridctx.names import DOCUMENTS, split_reserved
from gridctx.tiers.archive import ArchivedHead
from gridctx.turns.replica import Replica

_AT_ONCE = 8  # each holds a whole history in memory


async def copies_with(replica: Replica, key: str, head: Head, caller: str | None, text: str) -> dict[str, str]:
    """Return the owners, by key, of those that hold the text in any version, or that are damaged and so may."""
    owners = {row.key: row.owner or NOBODY async for row in _related(replica, key, head, caller) if row.key != key}
    found = []

    async def look(other: str) -> int:
        try:
            if await replica.with_retries(other, lambda: _holds(replica, other, text)) or (
                await holding_text(replica, other, text)
            ):
                found.append(other)
        except CorruptError:
            found.append(other)
        return 0

    await catalogue.count(owners, look, _AT_ONCE)
    return {other: owners[other] for other in sorted(found)}


async def _related(replica: Replica, key: str, head: Head, caller: str | None) -> AsyncIterator[Row]:
    """`caller` is the owner whose view asks, if any. A row may come twice."""
    namespace, families = split_key(key)[0], _families(key, head)
    if head.owner:
        async for inner in catalogue.namespaces(replica, namespace):
            if inner == namespace or split_reserved(inner)[1] in ([], [DOCUMENTS]):
                async for row in catalogue.all_rows(replica, inner, head.owner):
                    yield row
        if caller is not None:  # an owner's view sees no others
            return
    since = min(family.created_at for family in families)
    async for row in catalogue.all_rows(replica, namespace, caller, since=since):
        with suppress(CorruptError):  # nothing says that it is of the family
            if families & _families(row.key, ArchivedHead.of(row).head):
                yield row


def _families(key: str, head: Head) -> set[Family]:
    """A context that is forked, then emptied, and then made a fork itself has relatives in two."""
    return {Family.of(key, head), Family.founded_by(key, head)}


async def _holds(replica: Replica, key: str, text: str) -> bool:
    head, is_cold = await replica.heads.peek(key)
    if not head.version or head.has_ended(replica.runtime.now()):
        return False
    return holds(await replica.passing_reader(key, head, is_cold=is_cold).history(), text)
