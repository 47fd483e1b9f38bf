"""Ending a reply whose writer has died. Any number of replicas may do so at once."""

from contextlib import suppress

from gridctx.chain.bounds import LIMIT
from gridctx.chain.head import Head
from gridctx.errors import InvalidError, NotFoundError, OutcomeUnknownError, UnavailableError
from gridctx.replies.last_commit import store_text
from gridctx.replies.logs import Log, Logs
from gridctx.replies.pages import text_in
from gridctx.turns.replica import Replica


async def recover(replica: Replica, key: str, reply: bytes, head: Head, owner: str | None = None) -> None:
    """Close the log, store its text, and free the lock. `head` is one on which the reply was seen.

    `owner` is that of a turn that wants the lock. If the reply has left neither a log nor a context, nothing is stored
    for such a turn, because the reply's end would create the context without an owner.
    """
    logs = Logs(replica.tiers, key)
    log = next((log for log in await logs.directory() if log.reply == reply and log.is_of(head)), None)
    if owner is not None and not (log or head.version):
        await replica.writes.change(key, lambda now: now._replace(lock=None) if now.lock == head.lock else now)
        return
    pages = await logs.close(log.name) if log else []
    with suppress(NotFoundError, InvalidError):  # then nothing can ever be stored, and the lock must not stay
        await store_text(replica, key, log or _lost_log(reply, head), "interrupted", text_in(pages))

    def free(head: Head) -> Head:
        return head._replace(lock=None) if head.lock and head.lock.reply == reply else head

    await replica.writes.change(key, free)
    if log:
        replica.tiers.signals.announce(logs.signal(log.name))
        with suppress(UnavailableError, OutcomeUnknownError):
            await logs.note_end(log._replace(pages=len(pages)))


def _lost_log(reply: bytes, head: Head) -> Log:
    return Log(reply, head.generation, head.past.redactions, 0, b"", None, [], LIMIT, LIMIT, "", None, False)
