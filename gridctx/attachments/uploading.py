"""Storing bytes as a content."""

import logging
from collections.abc import AsyncIterable, Sequence
from hashlib import sha256

from gridctx.attachments import duplicates
from gridctx.attachments.claims import Claim
from gridctx.attachments.contents import Content, Holder, change_content, for_each
from gridctx.attachments.pieces import Pieces
from gridctx.chain.keys import describe
from gridctx.errors import GridctxError, NotFoundError
from gridctx.runtime.cancellation import shielded
from gridctx.turns.replica import Replica

log = logging.getLogger("gridctx")


async def upload(replica: Replica, holder: Holder, data: AsyncIterable[bytes]) -> tuple[Claim, int]:
    """Return a claim on the content that has these pieces, and its size. After a failure, what was stored goes."""
    claim = Claim(replica, holder, replica.runtime.random(16).hex())
    try:
        content = await _store(claim, data)
        twin = await _find_twin(claim, content)
    except BaseException:
        await settle_quietly(replica, [claim])
        raise
    if twin is not claim:
        await settle_quietly(replica, [claim])
    return twin, content.size


async def _store(claim: Claim, data: AsyncIterable[bytes]) -> Content:
    """The claim is checked before each piece. So after an erase, no piece comes later than the second sweep."""
    pieces = Pieces(claim.replica)
    generation, _ = await claim.begin(pieces.edition)
    digest, size, index = sha256(), 0, 0
    async for piece in data:
        if not await claim.stands():
            raise _erased(claim)
        await pieces.write(claim.key, generation, index, piece)
        digest.update(piece)
        size, index = size + len(piece), index + 1
    return await finish(claim, generation, size, digest.digest())


async def finish(claim: Claim, generation: int, size: int, digest: bytes) -> Content:
    """Record that a content has all its pieces."""

    async def edit(content: Content) -> None:
        if content.is_used and not content.digest:
            content.edition, content.size, content.digest = Pieces(claim.replica).edition, size, digest
            content.twins = duplicates.list_key(claim.holder, size)

    now, content = await change_content(claim.replica, claim.key, claim.holder.owner, edit, generation=generation)
    if now != generation or not content.is_used:
        raise _erased(claim)
    return content


async def _find_twin(claim: Claim, content: Content) -> Claim:
    """Return a claim on an earlier content with the same bytes. If there is none, list this one and return `claim`."""
    replica, holder, gone = claim.replica, claim.holder, None
    while (name := await duplicates.enter(replica, holder, claim.content, content, gone)) != claim.content:
        twin = Claim(replica, holder, name)
        if (made := await twin.make()) and made.digest == content.digest:
            return twin
        await twin.settle()
        gone = name
    if not await claim.stands():  # an erase may have passed the list before we were in it
        await duplicates.leave(replica, claim.key, holder.owner, content)
        raise _erased(claim)
    return claim


async def settle_quietly(replica: Replica, claims: Sequence[Claim]) -> None:
    """It goes on if the caller is cancelled, and the janitor does what it fails to."""

    async def settle() -> None:
        try:
            await for_each(claims, Claim.settle)
        except GridctxError as error:
            replica.metrics.upkeep_failures.inc()
            log.warning("The janitor will see to an attachment that could not be seen to now: %s", error)

    if claims and replica.is_open:
        await shielded(replica.saves.spawn(settle()))


def _erased(claim: Claim) -> NotFoundError:
    return NotFoundError(f"an upload to {describe(claim.holder.key)} was erased, or stalled for two hours")
