"""What model APIs refuse in a list of messages. It shares no code with `gridctx.dialog`, which it is there to check.

Each function returns the first reason to refuse, or None.
"""

import json
from itertools import pairwise
from typing import Any


def openai_chat_refusal(messages: list[Any]) -> str | None:
    unanswered: list[str] = []
    for message in messages:
        match message:
            case {"role": "tool"}:
                if message.get("tool_call_id") not in unanswered:
                    return "a tool message must answer a call of the assistant's message before it"
                unanswered.remove(message["tool_call_id"])
            case _ if unanswered:
                break
            case {"role": "assistant", "tool_calls": [_, *_] as calls}:
                unanswered = [call["id"] for call in calls]
            case {"role": "system" | "developer" | "user" | "assistant", "content": str() | list()}:
                if _blocks(message, "tool_use") or _blocks(message, "tool_result"):
                    return "unknown type of content"
            case _:
                return "a message needs a known role, and content"
    if unanswered:
        return "each tool call must be followed by a tool message"
    return None if messages else "messages must not be empty"


def openai_responses_refusal(items: list[Any]) -> str | None:
    unanswered: list[str] = []
    for item, following in pairwise([*items, {"type": "end"}]):
        match item:
            case {"type": "function_call", "call_id": id}:
                unanswered.append(id)
            case {"type": "function_call_output", "call_id": id}:
                if id not in unanswered:
                    return "no tool call found for a function call output"
                unanswered.remove(id)
            case {"type": "reasoning"}:
                if following.get("type") not in ("reasoning", "function_call") and following.get("role") != "assistant":
                    return "a reasoning item must be followed by the item that it led to"
            case {"role": "system" | "developer" | "user" | "assistant", "content": str() | list()}:
                continue
            case _:
                return "unknown item"
    return "no output found for a function call" if unanswered else None


def anthropic_refusal(messages: list[Any]) -> str | None:
    calls: list[str] = []
    for message in messages:
        if not isinstance(message, dict) or message.keys() != {"role", "content"} or not message["content"]:
            return "a message has a role and content that is not empty, and nothing else"
        if message["role"] not in ("user", "assistant"):
            return "a role is user or assistant; system is a parameter of its own"
        results = _blocks(message, "tool_result")
        if sorted(block["tool_use_id"] for block in results) != sorted(calls):
            return "tool_result blocks must answer exactly the tool_use blocks of the message before"
        if results and message["content"][: len(results)] != results:
            return "tool_result blocks must come first"
        calls = [block["id"] for block in _blocks(message, "tool_use")]
    if calls:
        return "each tool_use block needs a tool_result block"
    return None if messages and messages[0]["role"] == "user" else "the first message must be a user's"


def in_anthropic_form(messages: list[Any]) -> list[Any]:
    """Return OpenAI chat messages as an application on Anthropic's API would have stored them."""
    converted: list[Any] = []
    start: dict[str, Any] = {}
    for earlier, message in pairwise([start, *messages]):
        role, content = message["role"], message.get("content")
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": content}
            others = converted.pop()["content"] if earlier.get("role") == "tool" else []
            converted.append({"role": "user", "content": [*others, result]})
        elif calls := message.get("tool_calls"):
            blocks = [{"type": "text", "text": content}] if content else []
            for call in calls:
                name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
                blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
            converted.append({"role": role, "content": blocks})
        else:
            converted.append({"role": role, "content": content})
    return converted


def _blocks(message: dict[str, Any], kind: str) -> list[Any]:
    content = message["content"]
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []
