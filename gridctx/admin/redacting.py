"""`redact`: masking a text in one context, and then seeing to its copies."""

from gridctx.admin import catalogue
from gridctx.admin.copies import copies_with
from gridctx.attachments.rewriting import redact_bytes
from gridctx.chain.keys import absent, describe, split_key
from gridctx.chain.redaction import SHORTEST
from gridctx.errors import IncompleteError, InvalidError, OutcomeUnknownError, UnavailableError
from gridctx.lifecycle.notices import announce
from gridctx.lifecycle.remover import remove_ended
from gridctx.lifecycle.rewrite import Rewrite
from gridctx.names import DOCUMENTS, names_within, nested
from gridctx.replies.logs import Logs
from gridctx.replies.stopping import stop
from gridctx.turns.replica import Replica

_AT_ONCE = 8  # each holds a whole history in memory


async def redact(replica: Replica, key: str, owner: str | None, text: object, copies: object) -> int:
    """The context itself comes first, so that nothing about its copies can keep the text in it."""
    if not isinstance(text, str) or len(text) < SHORTEST:
        raise InvalidError(f"the text to redact must be a str of {SHORTEST} characters or more")
    if copies not in (None, "redact", "leave"):
        raise InvalidError('copies must be "redact" or "leave"')
    namespace = split_key(key)[0]
    head = (await replica.with_retries(key, lambda: replica.head(key))).head
    if replica.tiers.denies_access(head, owner):
        raise absent(key)
    if head.has_ended(replica.runtime.now()):
        await replica.with_retries(key, lambda: remove_ended(replica, key))

    async def redact_copy(other: str) -> int:
        return await _redact_one(replica, other, owners[other], text) or 0

    try:
        count = await _redact_one(replica, key, owner, text)
        if count is None:
            raise absent(key)
        if copies == "leave":
            return count
        owners = await copies_with(replica, key, head, owner, text)
        others = list(owners)
        if copies == "redact":  # but not in an inner namespace, where that name may be someone else's
            ours = [other for other in others if split_key(other)[0] in (namespace, nested(namespace, DOCUMENTS))]
            count += await catalogue.count(ours, redact_copy, _AT_ONCE)
            others = [other for other in others if other not in ours]
    except UnavailableError as error:
        raise OutcomeUnknownError(f"a redaction has begun but not finished; repeat it ({error})") from error
    if not others:
        return count
    raise IncompleteError(
        f"{describe(key)} is redacted, but the text is also in {len(others)} of its related contexts: its source and "
        "forks, whoever owns them, and its owner's other contexts. "
        'Repeat the call with copies="redact" or copies="leave", and redact any in inner namespaces there',
        count=count,
        left=[(*names_within(namespace, inner), id) for inner, id in map(split_key, others)],
    )


async def _redact_one(replica: Replica, key: str, owner: str | None, text: str) -> int | None:
    """A reply under way is stopped first, so that its text is in the history, and its writer has no more to add."""
    await stop(replica, key, owner, None)
    rewrite = Rewrite(replica, key)
    count = await replica.with_retries(key, lambda: rewrite.redact(text, lambda head: not head.is_foreign_to(owner)))
    if count is not None:
        await replica.with_retries(key, lambda: _remove_logs(replica, key))
        count += await redact_bytes(replica, key, text)
    await replica.with_retries(key, lambda: announce(replica, key))  # even if it found nothing: it may be a repeat
    return count


async def _remove_logs(replica: Replica, key: str) -> None:
    await Logs(replica.tiers, key).remove_all(lambda _: True)
    await replica.tiers.scrub()
