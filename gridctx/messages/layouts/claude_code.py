"""Claude Code's log of a session, as the Claude Agent SDK stores it. Its messages are in Anthropic's form.

Each block of a reply has a line of its own, and so has each result, whose parent is the line of its call. Read as they
stand, parallel calls would be branches. So the lines of one reply are joined, and so are the results that answer it.
"""

from collections.abc import Hashable
from typing import Any

from gridctx.messages.layouts.conversation import Conversation, unreadable

KIND = "claude-agent-sdk/1"

Json = dict[str, Any]

_OUTPUT_TAGS = ("<local-command-stdout>", "<local-command-stderr>")


def conversation(lines: list[Any]) -> Conversation:
    """Return the branch that ends with the newest message, less Claude Code's own instructions to the model."""
    try:
        said = [group for group in _newest_branch(lines) if group and not group[0].get("isMeta")]
        places = {id(line): place for place, line in enumerate(lines)}
        messages = [{"role": role_of(group[0]), "content": content_of(group)} for group in said]
    except (AttributeError, KeyError, TypeError):
        return unreadable("an entry of this session is not in Claude Code's form")
    return Conversation(messages, [places[id(group[0])] for group in said])


def _newest_branch(lines: list[Json]) -> list[list[Json]]:
    groups, parents, homes = join(lines)
    ends = (line for line in reversed(lines) if is_message(line) and not line.get("isSidechain"))
    id = next((homes[line["uuid"]] for line in ends), None)
    branch = []
    while id in groups:
        branch.append(groups.pop(id))  # so that a circle of parents ends
        id = parents[id]
    return branch[::-1]


def join(lines: list[Json]) -> tuple[dict[Hashable, list[Json]], dict[Hashable, Hashable], dict[Any, Hashable]]:
    """Return the lines of each message, each message's parent, and the message that each line's uuid is in."""
    groups: dict[Hashable, list[Json]] = {}
    parents: dict[Hashable, Hashable] = {}
    homes: dict[Any, Hashable] = {}
    callers: dict[str, Hashable] = {}
    id: Hashable = None
    names_parents = any(line.get("parentUuid") for line in lines)
    for line in lines:
        if "uuid" not in line or line["uuid"] in homes:
            continue
        named = line.get("parentUuid") or line.get("logicalParentUuid")
        parent = homes.get(named, id) if named or not names_parents else None
        id = line["uuid"]
        if line.get("type") == "assistant":
            id = line["message"].get("id") or id
        for block in blocks_of(line):
            if block.get("type") == "tool_use":
                callers[block["id"]] = id
            elif block.get("type") == "tool_result" and block["tool_use_id"] in callers:
                parent = callers[block["tool_use_id"]]
                id = ("results", parent)
        homes[line["uuid"]] = id
        parents.setdefault(id, parent)
        groups.setdefault(id, []).extend([line] if is_message(line) else [])
    for id, parent in parents.items():
        if (results := ("results", parent)) in parents and id != results:
            parents[id] = results
    return groups, parents, homes


def is_message(line: Json) -> bool:
    return line.get("type") in ("user", "assistant")


def role_of(line: Json) -> str:
    """Claude Code logs its summary of a session, and a command's output, as the user's. A prompt names its source."""
    content = line["message"]["content"]
    is_output = isinstance(content, str) and content.startswith(_OUTPUT_TAGS) and "promptSource" not in line
    return "system" if is_output or line.get("isCompactSummary") else str(line["type"])


def blocks_of(line: Json) -> list[Json]:
    content = line["message"]["content"] if is_message(line) else []
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def content_of(group: list[Json]) -> Any:
    return group[0]["message"]["content"] if len(group) == 1 else [block for line in group for block in blocks_of(line)]
