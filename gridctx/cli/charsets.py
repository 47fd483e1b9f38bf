"""Checks for `--encoding`, which `import` and `recall add` share."""

import codecs
import json

from gridctx.cli.errors import CommandError


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise CommandError("--encoding must name an encoding, such as cp1252") from None


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte order mark names, if the data begins with one."""
    name = json.detect_encoding(start)
    return name if name in ("utf-8-sig", "utf-16", "utf-32") else None


def check_byte_order(start: bytes, encoding: str) -> None:
    """The decoder would refuse such data too, but with an error that differs between versions of Python."""
    name = codecs.lookup(encoding).name
    if start and name in ("utf-16", "utf-32") and marked_encoding(start) != name:
        raise CommandError("it has no byte order mark, so --encoding has to end in -le or -be")
