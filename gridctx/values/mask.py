"""Masking a text wherever it stands in stored values.

A mask is as long as what it covers, so that JSON or MessagePack which an application keeps as text or bytes stays
well-formed, and positions in it hold.
"""

import json
from collections.abc import Iterator
from typing import Any

from gridctx.values.codec import Instance

_SHORTEST_START = 4


class KeysCollideError(Exception):
    """Two different keys, or members of a set, would become one."""


class Mask:
    """A function of the value alone, once `note_growth` has seen the whole history."""

    def __init__(self, text: str, fill: str) -> None:
        self.count = 0
        """How many places it has covered."""
        texts = list(dict.fromkeys([json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], text]))
        self._forms: dict[type, list[Any]] = {str: texts, bytes: [t.encode(errors="surrogatepass") for t in texts]}
        self._fills: dict[type, Any] = {str: fill, bytes: fill.encode()}
        self._keys: dict[Any, Any] = {}
        # Strings are known by their hashes, since every stage of a growing one would not fit in memory.
        self._grown_from: dict[int, tuple[int, int]] = {}
        self._starts: dict[int, int] = {}

    def note_growth(self, old: Any, new: Any) -> None:
        """A reply that was saved as it streamed has the start of the text at the end of its earlier versions."""
        if type(old) is not type(new) or type(old) not in self._forms or not old or not new.startswith(old):
            return
        if len(new) > len(old):
            self._grown_from[hash(new)] = hash(old), len(old)
        for form in self._forms[type(old)]:
            start = new.find(form, max(len(old) - len(form) + 1, 0))
            for stage, length in self._stages(old) if start >= 0 else ():
                if length - start < _SHORTEST_START:
                    break
                self._starts[stage] = start

    def value(self, value: Any, *, is_key: bool = False) -> Any:
        kind = type(value)
        if kind is str or kind is bytes:
            return self._key_text(value) if is_key else self._text(value, self._starts.get(hash(value)))
        if kind is list or kind is tuple or kind is set:
            return kind(self.value(item, is_key=is_key or kind is set) for item in value)
        if kind is dict or kind is Instance:
            fields = {self.value(key, is_key=True): self.value(item, is_key=is_key) for key, item in value.items()}
            return Instance(value.name, fields) if kind is Instance else fields
        return value

    def _key_text(self, text: Any) -> Any:
        masked = self._text(text, None)
        if self._fills[type(text)] in masked and self._keys.setdefault(masked, text) != text:
            raise KeysCollideError
        return masked

    def _text(self, text: Any, start: int | None) -> Any:
        fill = self._fills[type(text)]
        for form in self._forms[type(text)]:
            if found := text.count(form):
                self.count += found
                text = text.replace(form, fill * len(form))
        return text if start is None else text[:start] + fill * (len(text) - start)

    def _stages(self, text: Any) -> Iterator[tuple[int, int]]:
        stage: tuple[int, int] | None = hash(text), len(text)
        while stage:
            yield stage
            stage = self._grown_from.get(stage[0])
