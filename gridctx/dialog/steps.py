"""Messages as steps: the runs that a model's API takes only whole, such as a message's tool calls and their results.

    Form              A call                                  Its result
    OpenAI chat       in `tool_calls`, or `function_call`     a `tool` or `function` message
    OpenAI Responses  an item of type `*_call`                an item of type `*_call_output`
    Anthropic         a `tool_use` block                      a `tool_result` block in a user message

The list is read from its end, so the cost follows what is taken. A result waits until its call comes by, which is
the nearest earlier one of that id, since models do use ids again. So a result that a concurrent turn has parted
from its call goes back beside it, and one with no call is never taken.
"""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

NO_RESULT = "This call has no result."

_Id = tuple[str, str]  # the form of the result, and the id of the call


class Step(NamedTuple):
    start: int
    end: int
    """Its messages come from this range of the list."""
    messages: list[Any]
    """Copies."""
    opens_turn: bool


class _Result(NamedTuple):
    place: int
    block: int
    value: Any


def prompt_length(messages: list[Any]) -> int:
    """Return how many messages the system prompt has."""
    return next((place for place, message in enumerate(messages) if not is_system(plain(message))), len(messages))


def is_system(message: Any) -> bool:
    return _field(message, "role") in ("system", "developer")


def plain(value: Any) -> Any:
    """Return a copy in which pydantic objects, such as a model SDK's replies, are dicts."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return copy.deepcopy(value)


def steps_from_end(messages: list[Any], floor: int) -> Iterator[Step]:
    """Yield the steps of `messages[floor:]`, newest first. In each, every call is followed by one result."""
    waiting: dict[_Id, list[_Result]] = {}
    remark: list[Any] = []  # what a user wrote after the results in one Anthropic message
    start = len(messages)
    while start > floor:
        start, end = start - 1, start
        message = plain(messages[start])
        if results := _results(message):
            for block, (id, value) in reversed(list(enumerate(results))):
                waiting.setdefault(id, []).append(_Result(start, block, value))
            if rest := _beside_results(message):
                if start > floor and _blocks(plain(messages[start - 1]), "tool_use"):
                    remark = rest
                else:
                    yield Step(start, end, [message | {"content": rest}], opens_turn=True)
        elif _is_from_model(message):
            reply = [message]
            while start > floor and _belong_together(earlier := plain(messages[start - 1]), reply[0]):
                reply.insert(0, earlier)
                start -= 1
            step = _answered(Step(start, end + bool(remark), reply, opens_turn=False), waiting, remark)
            remark = []
            if step.messages:
                yield step
        else:
            yield Step(start, end, [message], opens_turn=not is_system(message))


def _answered(reply: Step, waiting: dict[_Id, list[_Result]], remark: list[Any]) -> Step:
    """Return a model's reply with the results of its calls, and stand-ins for those that have none."""
    kept: list[Any] = []
    found: list[_Result] = []
    stand_ins: list[Any] = []
    for message in reply.messages:
        kept.append(message)
        for id in _calls(message):
            if waiting.get(id):
                found.append(waiting[id].pop())
            elif stand_in := _stand_in(*id):
                stand_ins.append(stand_in)
            else:
                kept.pop()
    for message in reply.messages:
        for id in _calls(message):
            waiting.pop(id, None)  # a second result is not that of an older call
    while kept and _field(kept[-1], "type") == "reasoning":  # refused without the item that it led to
        kept.pop()
    results = [result.value for result in sorted(found, key=lambda result: result[:2])] + stand_ins
    blocks = [result for result in results if _field(result, "type") == "tool_result"] + remark
    kept += [result for result in results if _field(result, "type") != "tool_result"]
    if blocks:
        kept.append({"role": "user", "content": blocks})
    return reply._replace(end=max([reply.end, *(result.place + 1 for result in found)]), messages=kept)


def _calls(message: dict[Any, Any]) -> list[_Id]:
    if (kind := _field(message, "type")).endswith("_call"):
        call_id = _field(message, "call_id")  # a tool that the provider runs has none, and needs no result
        return [(f"{kind}_output", call_id)] if call_id else []
    calls = [("tool", _field(call, "id")) for call in _list(message, "tool_calls")]
    if not calls and (name := _field(message.get("function_call"), "name")):
        calls.append(("function", name))
    return calls + [("tool_result", _field(block, "id")) for block in _blocks(message, "tool_use")]


def _results(message: Any) -> list[tuple[_Id, Any]]:
    role, kind = _field(message, "role"), _field(message, "type")
    if role in ("tool", "function"):
        return [((role, _field(message, "tool_call_id" if role == "tool" else "name")), message)]
    if kind.endswith("_call_output"):
        return [((kind, _field(message, "call_id") or _field(message, "id")), message)]
    return [(("tool_result", _field(block, "tool_use_id")), block) for block in _blocks(message, "tool_result")]


def _stand_in(form: str, id: str) -> dict[str, Any] | None:
    """Return None for a result that cannot be text, such as a screenshot."""
    match form:
        case "tool":
            return {"role": form, "tool_call_id": id, "content": NO_RESULT}
        case "function":
            return {"role": form, "name": id, "content": NO_RESULT}
        case "tool_result":
            return {"type": form, "tool_use_id": id, "content": NO_RESULT, "is_error": True}
        case "function_call_output" | "custom_tool_call_output":
            return {"type": form, "call_id": id, "output": NO_RESULT}
    return None


def _beside_results(message: dict[Any, Any]) -> list[Any]:
    blocks = _list(message, "content") if _field(message, "role") == "user" else []
    return [block for block in blocks if _field(block, "type") != "tool_result"]


def _is_from_model(message: Any) -> bool:
    return _field(message, "role") == "assistant" or _is_item(message)


def _is_item(message: Any) -> bool:
    """Say whether it is one of the pieces, other than text, in which the Responses API gives a reply."""
    kind = _field(message, "type")
    return kind == "reasoning" or kind.endswith("_call") or kind.startswith("mcp_")


def _belong_together(earlier: Any, later: Any) -> bool:
    return _is_from_model(earlier) and (_is_item(earlier) or _is_item(later))


def _blocks(message: Any, kind: str) -> list[Any]:
    return [block for block in _list(message, "content") if _field(block, "type") == kind]


def _field(value: Any, name: str) -> str:
    return item if isinstance(value, dict) and isinstance(item := value.get(name), str) else ""


def _list(value: Any, name: str) -> list[Any]:
    return item if isinstance(value, dict) and isinstance(item := value.get(name), list) else []
