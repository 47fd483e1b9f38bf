"""Claude Code's log of a session, with all its branches. `gridctx.messages.layouts.claude_code` joins its lines."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from gridctx.importing.formats.chat import Chat, Json, parents_first, title_from, without
from gridctx.messages.layouts.claude_code import blocks_of, content_of, is_message, join, role_of

NAME = "Claude Code's log"

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}
_OF_THE_SESSION = ("cwd", "gitBranch", "version", "userType")
_TAKEN = ("type", "message", "parentUuid", "sessionId", "timestamp", "toolUseResult")


def claims(first_line: Json) -> bool:
    match first_line:
        case {"type": _, "uuid": _, "parentUuid": _} | {"type": "summary", "leafUuid": _}:
            return True
        case {"type": "file-history-snapshot"}:
            return True
        case {"type": str(kind), "sessionId": _}:  # such as queue-operation and permission-mode
            return ("-" in kind or kind == "mode") and not first_line.keys() & {"messages", "history", "role", "state"}
    return False


def begins_another(line: Json, before: list[Json]) -> bool:
    if "uuid" not in line or line.get("parentUuid") or line.get("logicalParentUuid"):
        return False
    last = next((each for each in reversed(before) if "uuid" in each), line)
    return last.get("sessionId") != line.get("sessionId")


def read(lines: list[Json], left_out: Counter[str]) -> list[Json]:
    said = [line for line in lines if is_message(line)]
    others = [line for line in lines if not is_message(line) and line.get("type") not in _TITLES]
    left_out["Claude Code's lines that are no messages"] += len(others)
    left_out["Claude Code's second copies of results"] += sum("toolUseResult" in line for line in said)
    if not said:
        return []
    last = next((line for line in reversed(said) if not line.get("isSidechain")), said[-1])
    session = {name: last.get(name) for name in _OF_THE_SESSION}
    groups, parents, homes = join(lines)
    chat = Chat()
    for id in parents_first(parents):
        if not (group := groups[id]):
            chat.add(id, parents[id], [], {})
            continue
        message = group[-1]["message"]
        content = content_of(group)
        messages = [{"role": group[0]["type"], "content": content}] if content else []
        rest = {name: value for line in group for name, value in line.items() if value != session.get(name)}
        rest = without(rest, *_TAKEN) | {"message": without(message, "role", "content", "model", "usage")}
        facts = {name: message.get(name) for name in ("model", "usage")}
        chat.add(id, parents[id], messages, rest, time=group[0].get("timestamp"), **facts)
    id = last.get("sessionId")
    if last.get("isSidechain"):  # a subagent's log names the session that started it
        id = f"{id}-{last.get('agentId') or said[0]['uuid']}"
    head = {"id": id, "title": _title(lines, homes) or title_from([_text(line) for line in said])}
    return [chat.record(head, session, current=homes[last["uuid"]], application="claude-code")]


def _text(line: Json) -> str:
    if line.get("isMeta") or role_of(line) == "system":
        return ""
    return next((block["text"] for block in blocks_of(line) if "text" in block), "")


def _title(lines: list[Json], homes: dict[Any, Hashable]) -> str | None:
    """A log can begin with the summaries of other sessions."""
    for kind, field in _TITLES.items():
        for line in reversed(lines):
            if line.get("type") == kind and (kind != "summary" or line.get("leafUuid") in homes):
                return str(line[field])
    return None
