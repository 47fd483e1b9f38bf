"""Ending a reply whose writer has died. Any number of replicas may do so at once."""

from contextlib import suppress

from gridctx.chain.bounds import LIMIT
from gridctx.chain.head import Head
from gridctx.errors import InvalidError, NotFoundError, OutcomeUnknownError, UnavailableError
from gridctx.replies.last_commit import store_text
from gridctx.replies.logs import Log, Logs
from gridctx.replies.pages import text_in
from gridctx.turns.replica import Replica


async def recover(replica: Replica, key: str, reply: bytes, head: Head) -> None:
    """Close the log, store its text, and free the lock. `head` is one on which the reply was seen."""
    if head.awaits_owner:  # the reply never began, and its end would create the context without its owner
        await replica.writes.change(key, lambda now: now._replace(lock=None) if now.lock == head.lock else now)
        return
    logs = Logs(replica.tiers, key)
    log = next((log for log in await logs.directory() if log.reply == reply and log.is_of(head)), None)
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
