"""Masking a text wherever it stands in stored values.

A mask is as long as what it covers, so that JSON or MessagePack which an application keeps as text or bytes stays
well-formed, and positions in it hold.
"""

import json
from typing import Any

from gridctx.values.codec import Instance


class KeysCollideError(Exception):
    """Two different keys, or members of a set, would become one."""


class Mask:
    def __init__(self, text: str, fill: str) -> None:
        self.count = 0
        """How many places it has covered."""
        self.starts: dict[int, int] = {}
        """By the `id` of a string that ends with the start of the text, where that begins."""
        texts = list(dict.fromkeys([json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], text]))
        self._forms: dict[type, list[Any]] = {str: texts, bytes: [t.encode(errors="surrogatepass") for t in texts]}
        self._fills: dict[type, Any] = {str: fill, bytes: fill.encode()}
        self._keys: dict[Any, Any] = {}

    def start_before(self, text: Any, end: int) -> int | None:
        """Return where the text begins in a string, if it begins before `end` and goes on past it."""
        found = (text.find(form, max(end - len(form) + 1, 0), end + len(form) - 1) for form in self._forms[type(text)])
        return min((start for start in found if 0 <= start < end), default=None)

    def value(self, value: Any, *, is_key: bool = False) -> Any:
        kind = type(value)
        if kind is str or kind is bytes:
            return self._key_text(value) if is_key else self.text(value, self.starts.get(id(value)))
        if kind is list or kind is tuple or kind is set:
            return kind(self.value(item, is_key=is_key or kind is set) for item in value)
        if kind is dict or kind is Instance:
            fields = {self.value(key, is_key=True): self.value(item, is_key=is_key) for key, item in value.items()}
            return Instance(value.name, fields) if kind is Instance else fields
        return value

    def _key_text(self, text: Any) -> Any:
        masked = self.text(text, None)
        if self._fills[type(text)] in masked and self._keys.setdefault(masked, text) != text:
            raise KeysCollideError
        return masked

    def text(self, text: Any, start: int | None) -> Any:
        """Mask a str or bytes, and also all of it from `start` on."""
        fill = self._fills[type(text)]
        for form in self._forms[type(text)]:
            if found := text.count(form):
                self.count += found
                text = text.replace(form, fill * len(form))
        return text if start is None else text[:start] + fill * (len(text) - start)
