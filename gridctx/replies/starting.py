"""Beginning a reply: taking the lock, after seeing to whatever reply came before."""

import asyncio
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from gridctx.chain.commit import KEY_SIZE, Commit
from gridctx.chain.head import Head
from gridctx.chain.reply_endings import ReplyEnding
from gridctx.chat.ids import next_serial
from gridctx.errors import InvalidError, LockedError, OutcomeUnknownError, UnavailableError
from gridctx.replies.last_commit import ReplyTurn
from gridctx.replies.logs import Log, Logs
from gridctx.replies.recovery import recover
from gridctx.replies.reply_finder import head_with_its_lock
from gridctx.replies.stopping import stop
from gridctx.replies.text import read_message
from gridctx.replies.writer import Source, Writer
from gridctx.runtime.cancellation import shielded
from gridctx.settings import TurnOptions
from gridctx.tiers.heads import StoredHead
from gridctx.tiers.signals import LOCK_POLL
from gridctx.turns.call_chain import segment_for
from gridctx.turns.replica import Replica
from gridctx.turns.turn_key import TurnKey, hash_of, key_for

IfBusy = Literal["refuse", "wait", "stop"]

_MOST_TRIES = 5  # at the lock, which others may take in between


class StartedReply(NamedTuple):
    reply: bytes
    is_repeat: bool


async def begin(
    replica: Replica, key: str, owner: str | None, options: TurnOptions, source: Source, message: Any, if_busy: IfBusy
) -> StartedReply:
    """Once the reply has the lock, it begins even if the caller is cancelled. Otherwise:

    A takes the lock;  A's retry sees the lock, and is told that the reply has begun;  A is cancelled.
    """
    if options.key:
        reply = hash_of(options.key, segment_for(key, options.caller), replica.settings.service)
    else:
        reply = replica.runtime.random(KEY_SIZE)
    starting = asyncio.create_task(_begin(replica, key, owner, options, reply, source, message, if_busy))
    try:
        return await shielded(starting)
    except asyncio.CancelledError:
        if not any(locked == key and token.startswith(reply) for locked, token in replica.held_locks):
            starting.cancel()
        replica.tiers.background.spawn(asyncio.wait([starting]))  # or nothing would refer to the task
        raise


async def _begin(
    replica: Replica,
    key: str,
    owner: str | None,
    options: TurnOptions,
    reply: bytes,
    source: Source,
    message: Any,
    if_busy: IfBusy,
) -> StartedReply:
    form, text_path = read_message(message)
    options = options._replace(lock=True if if_busy == "wait" else "unless_replying")
    await replica.with_retries(key, replica.tiers.trust.declare_replies)
    turn = await _open(replica, key, owner, options, reply, if_busy)
    if turn is None:
        return StartedReply(reply, is_repeat=True)
    try:
        if turn.finished_before:
            if not options.key:
                raise UnavailableError("the reply's lock ran out before it could begin")
            _check_is_reply(turn.finished_before)
            await turn.end()
            return StartedReply(reply, is_repeat=True)
        await turn.settle_in()
        if (key, reply) in replica.replies:  # a grid fault has let two requests with one key take the lock
            await turn.end()
            return StartedReply(reply, is_repeat=True)
        if not (replica.takes_replies and replica.is_open):
            raise UnavailableError("the store is closing")
    except BaseException as error:
        await turn.abandon(error, may_save=False)
        raise
    head = turn.head
    entry = Log(
        reply=reply,
        generation=head.generation,
        redactions=head.past.redactions,
        version=head.version,
        writer=replica.tiers.trust.name,
        message=form,
        text_path=text_path,
        first_place=turn.conversation_length,
        first_serial=next_serial(turn.state.document),
        service=options.service,
        ttl=options.ttl,
        has_kind=options.kind is not None,
        floor=head.sealed,
    )
    await Writer(replica, turn, entry, saves_on_error=options.on_error == "save").start(source)
    return StartedReply(reply, is_repeat=False)


async def _open(
    replica: Replica, key: str, owner: str | None, options: TurnOptions, reply: bytes, if_busy: IfBusy
) -> ReplyTurn | None:
    """Return None if this very reply has begun already."""
    refusal: LockedError | None = None
    turn_key = options.key
    for _ in range(_MOST_TRIES):
        head = await replica.with_retries(key, lambda: _head_before(replica, key, owner, options, reply, if_busy))
        if head is None:
            return None
        if if_busy == "stop" and head.lock and head.lock.reply:
            await stop(replica, key, owner, head.lock.reply)
        elif refusal and head.lock:
            break
        # The key's floor is from before the lock: the reply may be ended, and that sealed, while the opening stalls.
        turn_key = turn_key or key_for(reply, head.sealed)
        keyed = options._replace(key=turn_key)
        try:
            return await ReplyTurn.begin(replica, key, owner, keyed, reads=True, minted=False, reply=reply)
        except LockedError as error:
            refusal = error  # the next look shows whose the lock is: it may be this very reply's
    assert refusal
    raise refusal


async def _head_before(
    replica: Replica, key: str, owner: str | None, options: TurnOptions, reply: bytes, if_busy: IfBusy
) -> Head | None:
    """Return the head that the reply would begin on, or None if it has begun. End the replies that lost their lock."""
    # The logs first. Otherwise:  we find no lock;  a reply begins;  we find its log, and take it for dead.
    logs = await _directory(replica, key)
    stored = await head_with_its_lock(replica, key, owner)
    while _must_wait_for_context(stored.head, reply, if_busy):
        if not stored.head.is_locked(replica.runtime.now()):  # its writer has died, so it never began
            return stored.head
        await asyncio.sleep(LOCK_POLL)
        stored = await head_with_its_lock(replica, key, owner)
    head = stored.head
    if await _has_ended(replica, key, stored, options, reply):
        return None
    unended = [log.reply for log in logs if log.is_of(head) and not log.has_ended]
    holder = head.lock.reply if head.lock else b""
    if reply in (holder, *unended) or (key, reply) in replica.replies:
        return head if head.has_ended(replica.runtime.now()) else None
    for earlier in unended:
        if earlier != holder:  # its lock has gone with its head, or has been taken over by a lease
            await recover(replica, key, earlier, head)
    return head


def _must_wait_for_context(head: Head, reply: bytes, if_busy: IfBusy) -> bool:
    """Until an owner's first reply has created the context, nothing shows who may join that reply or stop it."""
    return head.awaits_owner and head.lock is not None and (head.lock.reply == reply or if_busy == "stop")


async def _has_ended(replica: Replica, key: str, stored: StoredHead, options: TurnOptions, reply: bytes) -> bool:
    """A late retry must not stop a later reply, wait for it, or take the lock and so look like the newest."""
    head = stored.head
    if not options.key or head.has_ended(replica.runtime.now()):
        return False
    turn_key = TurnKey.given_as(options.key, reply, head, await replica.state(key, stored))
    reader = replica.reader(key, stored)
    version = await reader.version_of(turn_key.finishing_id, turn_key.floor)
    if version is None or not await replica.flusher.is_archived(key, head, version):
        return False
    _check_is_reply((await reader.entry(version)).decode())
    return True


def _check_is_reply(last: Commit) -> None:
    if last.meta and not ReplyEnding.read(last.meta):
        raise InvalidError("this key has been used for a turn that was not a reply")


async def _directory(replica: Replica, key: str) -> list[Log]:
    with suppress(UnavailableError, OutcomeUnknownError):
        return await Logs(replica.tiers, key).directory()
    return []
