"""The older kind of chat store, which the buffer memories take. It knows no statuses, and sees every message."""

from typing import Unpack

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store import BaseChatStore

from gridctx import Store, SyncStore
from gridctx.adapters._arguments import Keeping
from gridctx.adapters.llamaindex._chat_store import add, having, pop, replace
from gridctx.adapters.llamaindex._messages import to_entries, to_messages
from gridctx.adapters.llamaindex._sessions import Bridge, Session, Sessions


class GridctxBufferStore(BaseChatStore):
    """For `ChatMemoryBuffer.from_defaults(chat_store=..., chat_store_key=...)`. Each call that writes is one commit."""

    _bridge: Bridge

    def __init__(self, store: Store | SyncStore, **keeping: Unpack[Keeping]) -> None:
        super().__init__()
        self._bridge = Bridge(store, keeping)

    @classmethod
    def class_name(cls) -> str:
        return "GridctxBufferStore"

    def get_messages(self, key: str) -> list[ChatMessage]:
        return to_messages(having(None, self._bridge.block_on(lambda sessions: sessions.read(key))), key)

    def set_messages(self, key: str, messages: list[ChatMessage]) -> None:
        self._bridge.block_on(lambda sessions: replace(sessions, key, to_entries(messages)))

    def add_message(self, key: str, message: ChatMessage) -> None:
        self._bridge.block_on(lambda sessions: add(sessions, key, to_entries([message])))

    def delete_messages(self, key: str) -> list[ChatMessage] | None:
        def clear(session: Session) -> list[ChatMessage]:
            entries, session.messages = session.messages, []
            return to_messages(entries, key)

        return self._bridge.block_on(lambda sessions: sessions.edit(key, clear)) or None

    def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        return self._bridge.block_on(lambda sessions: pop(sessions, key, idx))

    def delete_last_message(self, key: str) -> ChatMessage | None:
        return self.delete_message(key, -1)

    def get_keys(self) -> list[str]:
        return self._bridge.block_on(Sessions.keys)
