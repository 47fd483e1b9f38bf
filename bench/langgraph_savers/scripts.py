"""Conversations as LangChain's messages."""

from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_messages, message_to_dict

from bench.corpus import CorpusError
from bench.text import Text
from bench.workload import Conversation, Turn, Workload

_CHAT_TURNS = 100
_CHAT_MESSAGE_BYTES = 500


class Script(NamedTuple):
    name: str
    conversations: list[Conversation]
    """Their messages are as `dumped` gives them, and they have no state."""
    text_bytes: int

    @property
    def turns(self) -> int:
        return sum(len(conversation.turns) for conversation in self.conversations)


def script_of(workload: Workload, turns: int) -> Script:
    """Take the first `turns` of each conversation."""
    conversations, text_bytes = [], 0
    for id, all_turns in workload.conversations:
        taken = all_turns[:turns]
        try:
            conversations.append(Conversation(id, [Turn(dumped(convert_to_messages(t.messages))) for t in taken]))
            text_bytes += sum(_text_bytes(message) for turn in taken for message in turn.messages)
        except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError):
            raise CorpusError(f"{workload.name}: {id!r} has a message that is not text in OpenAI's form") from None
    return Script(workload.name, conversations, text_bytes)


def plain_chat(seed: int) -> Workload:
    """Return one conversation of 100 turns, which hold 100 kB of text."""
    text = Text(Random(seed))

    def says(role: str) -> dict[str, str]:
        content = ""
        while len(content) < _CHAT_MESSAGE_BYTES:
            content += text.prose(100) + " "
        return {"role": role, "content": content[:_CHAT_MESSAGE_BYTES]}

    turns = [Turn([says("user"), says("assistant")]) for _ in range(_CHAT_TURNS)]
    return Workload("plain-chat", [Conversation("plain-chat", turns)])


def dumped(messages: Iterable[BaseMessage]) -> list[dict[str, Any]]:
    """Return every field but the id, which `add_messages` makes up."""
    return [message_to_dict(message.model_copy(update={"id": None})) for message in messages]


def _text_bytes(message: dict[str, Any]) -> int:
    content = message["content"]
    texts = [part["text"] for part in content] if isinstance(content, list) else [content]
    texts += [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    return sum(len(text.encode()) for text in [*texts, message.get("reasoning_content")] if text)
