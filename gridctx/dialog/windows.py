"""The part of a context to send to a model."""

import logging
from collections.abc import Iterator
from typing import Any

from gridctx import Context, InvalidError, SyncContext
from gridctx.dialog.steps import Step, is_system, plain, prompt_length, steps_from_end
from gridctx.dialog.summaries import summary_of
from gridctx.dialog.tokens import Counter, check_counter, check_tokens, estimate_tokens, total

log = logging.getLogger("gridctx")

_SUMMARY_HEADING = "Summary of the conversation so far:\n\n"
_OPENING = "(The user has not spoken yet.)"


def window(ctx: Context | SyncContext, max_tokens: int = 4000, *, count: Counter = estimate_tokens) -> list[Any]:
    """Return copies of the system prompt, the running summary, and the newest whole turns that fit in `max_tokens`.

    A tool call is never parted from its results. Of a newest turn that does not fit, it has the user's message and
    the newest steps. The system prompt, that message and the last step are there even if they pass `max_tokens`.
    `count(message)` gives the tokens of one message.
    """
    if not isinstance(ctx, Context | SyncContext):
        raise InvalidError(f"window takes a context, not {type(ctx).__qualname__}")
    check_tokens(max_tokens, "max_tokens", 1)
    check_counter(count)
    start = prompt_length(ctx.messages)
    head: list[Any] = plain(ctx.messages[:start])
    turns = _turns_from_end(steps_from_end(ctx.messages, start))
    newest = next(turns, [])
    needed = [step for step in newest if step.opens_turn or step is newest[0]]
    room = max_tokens - total(head + _messages(needed), count)
    if room < 0:
        log.warning("The smallest window of context %r has %d tokens, not %d", ctx.id, max_tokens - room, max_tokens)
        return head + _messages(needed)

    if summary := summary_of(ctx):
        note = {"role": "user", "content": _SUMMARY_HEADING + summary.text}
        if (tokens := total([note], count)) <= room:
            head.append(note)
            room -= tokens
            start += summary.covers

    taken = needed
    for piece in _pieces(newest, turns, start):
        room -= total(_messages(piece), count)
        if room < 0:
            break
        taken += piece
    return head + _messages(taken)


def for_anthropic(messages: list[Any]) -> dict[str, Any]:
    """Return `messages` and `system`, as keywords for Anthropic's client. Tool calls must be in Anthropic's form."""
    if not isinstance(messages, list):
        raise InvalidError(f"for_anthropic takes a list of messages, not {type(messages).__qualname__}")
    system: list[Any] = []
    rest: list[Any] = []
    for place, message in enumerate(plain(messages)):
        match message:
            case {"content": str(text)} if is_system(message):
                system += [{"type": "text", "text": text}] if text.strip() else []
            case {"content": list(blocks)} if is_system(message):
                system += blocks
            case {"role": "user" | "assistant" as role, "content": str() | list() as content} if not (
                message.get("tool_calls") or message.get("function_call")
            ):
                rest += [{"role": role, "content": content}] if content else []
            case _:
                raise InvalidError(f"messages[{place}] is not in Anthropic's form; litellm can translate OpenAI's")
    if not rest or rest[0]["role"] != "user":
        rest.insert(0, {"role": "user", "content": _OPENING})
    return {"system": system, "messages": rest} if system else {"messages": rest}


def _turns_from_end(steps: Iterator[Step]) -> Iterator[list[Step]]:
    turn: list[Step] = []
    for step in steps:
        turn.append(step)
        if step.opens_turn:
            yield turn
            turn = []
    if turn:  # the model spoke first, which Anthropic's API refuses and litellm does not mend
        yield [*turn, Step(-1, -1, [{"role": "user", "content": _OPENING}], opens_turn=True)]


def _pieces(newest: list[Step], older: Iterator[list[Step]], start: int) -> Iterator[list[Step]]:
    """Yield what to add while there is room: the newest turn step by step, then whole turns, back to `start`."""
    yield from ([step] for step in newest[1:] if step.start >= start and not step.opens_turn)
    for turn in older:
        if turn[0].start < start:
            return
        yield [step for step in turn if step.start >= start or step.opens_turn]


def _messages(steps: list[Step]) -> list[Any]:
    return [message for step in sorted(steps, key=lambda step: step.start) for message in step.messages]
