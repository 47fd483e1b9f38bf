"""Counting tokens with no tokenizer. The weights err on the high side, and `bench.windows` measures how far."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from gridctx import InvalidError

Counter = Callable[[Any], int]

_PER_MESSAGE = 5
_PER_CALL = 8
_PER_IMAGE = 1600
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("file", "input_file", "input_audio")
_FILE_CHARACTERS_PER_TOKEN = 32  # a guess: the price goes by pages or seconds, which the size only hints at
_CALLS = ("function", "function_call", "function_call_output", "tool_use", "tool_result")
_LABELS = ("role", "type")

# What a byte-pair encoding makes about one token of. A single space joins the word after it.
_ASCII_PIECE = re.compile(
    r"""
    (?<=[0-9])[a-z]{1,2}          # letters in a hash or an id
    | [b-df-hj-np-tv-xz]{3}       # a run with no vowel is rarely a word
    | (?<=[a-z])[a-z]{1,3}        # the rest of a long word
    | [A-Z]?[a-z]{1,6}
    | [A-Z]{1,2}
    | \ ?[0-9]{1,2}
    | [!-/:-@\[-`{-~]{1,2}
    | \ {2,8}
    | [\x00-\x1f\x7f]
    """,
    re.VERBOSE,
)
_OTHER_SCRIPTS = [
    (re.compile(r"[\u0400-\u045f]"), 0.7),  # Cyrillic
    (re.compile(r"[\u0080-\u03ff\u0460-\u07ff]"), 1.3),  # accents, Greek, Hebrew, Arabic
    (re.compile(r"[\u3000-\u30ff\uff00-\uffef]"), 1.1),  # kana, and full-width punctuation
    (re.compile(r"[\u4e00-\u9fff\uac00-\ud7af]"), 1.6),  # Chinese characters, Hangul
    (re.compile(r"[\u0800-\u2fff\u3100-\u4dff\ua000-\uabff\ud7b0-\ufeff\ufff0-\uffff]"), 2.0),
    (re.compile(r"[\U00010000-\U0010ffff]"), 3.0),  # emoji, rare characters
]


def estimate_tokens(message: Any) -> int:
    """Return about how many tokens a message or a text takes, rarely too few."""
    return _PER_MESSAGE + math.ceil(_in_value(message))


def total(messages: list[Any], count: Counter) -> int:
    return sum(check_tokens(count(message), "what count returns", 0) for message in messages)


def check_tokens(value: object, what: str, least: int) -> int:
    if type(value) is not int or value < least:
        raise InvalidError(f"{what} must be a whole number, {least} or more")
    return value


def check_counter(count: object) -> None:
    if not callable(count):
        raise InvalidError("count must be a function that takes a message and returns its tokens")


def _in_value(value: Any) -> float:
    match value:
        case str():
            return _in_text(value)
        case None:
            return 0
        case list() | tuple():
            return sum(map(_in_value, value))
        case {"type": kind} if kind in _IMAGES:
            return _PER_IMAGE
        case {"type": kind} if kind in _FILES:
            return _in_file(value)
        case {"type": "document", "source": {"type": "base64" | "url" | "file"}}:
            return _in_file(value)
        case {"role": _} | {"type": str()} | {"arguments": str()}:  # the API's own structure: keys are not sent as text
            tokens = sum(_in_field(key, item) for key, item in value.items() if key not in _LABELS)
            return tokens + _PER_CALL * (value.get("type") in _CALLS)
        case _ if hasattr(type(value), "model_dump"):
            return _in_value(value.model_dump(by_alias=True, exclude_none=True, warnings=False))
    return _in_data(value)


def _in_field(key: Any, value: Any) -> float:
    return _in_data(value) if key == "input" else _in_value(value)  # a tool's input is sent as JSON, keys and all


def _in_file(part: Any) -> float:
    return _PER_IMAGE + len(repr(part)) / _FILE_CHARACTERS_PER_TOKEN


def _in_data(value: Any) -> float:
    try:
        return _in_text(json.dumps(value, ensure_ascii=False, default=str))
    except (TypeError, ValueError):  # keys or numbers that JSON lacks
        return _in_text(repr(value))


def _in_text(text: str) -> float:
    tokens = float(_ASCII_PIECE.subn("", text)[1])
    if not text.isascii():
        tokens += sum(weight * script.subn("", text)[1] for script, weight in _OTHER_SCRIPTS)
    return tokens
