"""The chat store of `Memory`. A message that has left its queue stays in place, with `"archived": True`."""

from collections.abc import Iterable
from typing import Unpack

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus

from gridctx import InvalidError, Store, SyncStore
from gridctx.adapters._arguments import Keeping
from gridctx.adapters.llamaindex._messages import Entry, to_entries, to_messages
from gridctx.adapters.llamaindex._sessions import Bridge, Session, Sessions

_ARCHIVED = "archived"


class GridctxChatStore(AsyncDBChatStore):
    """For `Memory.from_defaults(session_id=..., chat_store=...)`. Each call that writes is one commit."""

    _bridge: Bridge

    def __init__(self, store: Store | SyncStore, **keeping: Unpack[Keeping]) -> None:
        super().__init__()
        self._bridge = Bridge(store, keeping)

    @classmethod
    def class_name(cls) -> str:
        return "GridctxChatStore"

    async def get_messages(
        self,
        key: str,
        status: MessageStatus | None = MessageStatus.ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        """Return up to `limit` messages, oldest first, after skipping `offset`."""
        for name, count in (("limit", limit), ("offset", offset)):
            if count is not None:
                _check_count(count, name)
        session = await self._bridge.run(lambda sessions: sessions.read(key))
        return to_messages(having(status, session)[offset:][:limit], key)

    async def count_messages(self, key: str, status: MessageStatus | None = MessageStatus.ACTIVE) -> int:
        return len(having(status, await self._bridge.run(lambda sessions: sessions.read(key))))

    async def add_message(self, key: str, message: ChatMessage, status: MessageStatus = MessageStatus.ACTIVE) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = MessageStatus.ACTIVE
    ) -> None:
        if entries := _with_status(messages, status):
            await self._bridge.run(lambda sessions: add(sessions, key, entries))

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = MessageStatus.ACTIVE
    ) -> None:
        """Replace the messages of both statuses."""
        entries = _with_status(messages, status)
        await self._bridge.run(lambda sessions: replace(sessions, key, entries))

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Remove the message at a position among those of both statuses."""
        return await self._bridge.run(lambda sessions: pop(sessions, key, idx))

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        await self._bridge.run(lambda sessions: sessions.edit(key, lambda s: _remove(s, having(status, s))))

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        _check_count(n, "n")

        def delete(session: Session) -> list[ChatMessage]:
            oldest = having(MessageStatus.ACTIVE, session)[:n]
            _remove(session, oldest)
            return to_messages(oldest, key)

        return await self._bridge.run(lambda sessions: sessions.edit(key, delete)) or []

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        _check_count(n, "n")
        return await self._bridge.run(lambda sessions: sessions.edit(key, lambda s: archive(s, n))) or []

    async def get_keys(self) -> list[str]:
        return await self._bridge.run(Sessions.keys)


def having(status: MessageStatus | None, session: Session | None) -> list[Entry]:
    """Return the session's own entries of one status, or of both."""
    entries = session.messages if session else []
    if status is None:
        return entries
    archived = _is_archived(status)
    return [entry for entry in entries if (isinstance(entry, dict) and _ARCHIVED in entry) == archived]


def archive(session: Session, n: int) -> list[ChatMessage]:
    oldest = having(MessageStatus.ACTIVE, session)[:n]
    messages = to_messages(oldest, session.id)
    for entry in oldest:
        entry[_ARCHIVED] = True
    return messages


async def add(sessions: Sessions, key: str, entries: list[Entry]) -> None:
    await sessions.write(key, lambda session: session.messages.extend(entries))


async def replace(sessions: Sessions, key: str, entries: list[Entry]) -> None:
    def change(session: Session) -> None:
        session.messages = entries.copy()

    await (sessions.write if entries else sessions.edit)(key, change)


async def pop(sessions: Sessions, key: str, index: int) -> ChatMessage | None:
    if type(index) is not int:
        raise InvalidError(f"idx must be a whole number, not a {type(index).__name__}")

    def change(session: Session) -> ChatMessage | None:
        entries = session.messages
        return to_messages([entries.pop(index)], key)[0] if -len(entries) <= index < len(entries) else None

    return await sessions.edit(key, change)


def _remove(session: Session, entries: list[Entry]) -> None:
    doomed = set(map(id, entries))
    session.messages = [entry for entry in session.messages if id(entry) not in doomed]


def _with_status(messages: Iterable[ChatMessage], status: MessageStatus) -> list[Entry]:
    mark = {_ARCHIVED: True} if _is_archived(status) else {}
    return [entry | mark for entry in to_entries(messages)]


def _is_archived(status: MessageStatus) -> bool:
    if status not in (MessageStatus.ACTIVE, MessageStatus.ARCHIVED):
        raise InvalidError("status must be MessageStatus.ACTIVE or MessageStatus.ARCHIVED")
    return status == MessageStatus.ARCHIVED


def _check_count(value: object, argument: str) -> None:
    if type(value) is not int or value < 0:
        raise InvalidError(f"{argument} must be a whole number, 0 or more")
