"""The text of a file, or the reason why it has none. No encoding is guessed."""

import codecs
import io
import os
import re
import stat
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gridctx.cli.charsets import check_byte_order, marked_encoding
from gridctx.cli.errors import CommandError
from gridctx.cli.output import size
from gridctx.recall.arguments import MOST_TEXT

_MOST_BYTES = 4 * MOST_TEXT  # no encoding takes more for a character
_FORMATS = {b"%PDF-": "a PDF", b"{\\rtf": "RTF", b"PK\x03\x04": "a ZIP or Office file", b"\x1f\x8b": "gzip data"}
# Text has some controls, such as a form feed or the colours of a log. ESC $ is the shift of ISO 2022.
_NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x19]|\x1b\$")
_MISREAD = re.compile(r"[\x80-\x9f]")  # what Latin-1 makes of the quotes and dashes of Windows


class Text(NamedTuple):
    text: str
    time: datetime | None
    is_utf8_instead: bool
    """Of the encoding that was given, which would have garbled it."""


def read_text(path: str, encoding: str | None) -> Text:
    """It blocks. A `CommandError` says what is wrong with the file."""
    try:
        data, time = _read_input() if path == "-" else _read_file(path)
    except OSError as error:
        raise CommandError(error.strerror or "it cannot be read") from None
    if len(data) > _MOST_BYTES:
        raise CommandError(f"it has over {size(_MOST_BYTES)}, which is the limit")
    for start, kind in _FORMATS.items():
        if data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(start):
            raise CommandError(f"it is {kind}; convert it to text first")
    text, is_utf8_instead = _decode(data, encoding)
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text.lstrip("\ufeff"), final=True)
    if not text.strip():
        raise CommandError("it is empty")
    return Text(text, time, is_utf8_instead)


def _read_input() -> tuple[bytes, None]:
    with open(sys.stdin.fileno() if sys.stdin else os.devnull, "rb", closefd=not sys.stdin) as file:
        return file.read(_MOST_BYTES + 1), None


def _read_file(path: str) -> tuple[bytes, datetime]:
    facts = os.stat(path)
    if not stat.S_ISREG(facts.st_mode):  # to open a pipe would wait for its writer
        raise CommandError("it is not a regular file; give - to read a pipe from standard input")
    if facts.st_size > _MOST_BYTES:
        raise CommandError(f"it has {size(facts.st_size)}; the limit is {size(_MOST_BYTES)}")
    try:
        time = datetime.fromtimestamp(facts.st_mtime, UTC)
    except (ValueError, OverflowError):
        raise CommandError("its time of change is no date; `touch` it") from None
    with open(path, "rb") as file:
        return file.read(_MOST_BYTES + 1), time


def _decode(data: bytes, given: str | None) -> tuple[str, bool]:
    """A folder mixes encodings, so a byte order mark and valid UTF-8 both come before the one that is given."""
    if marked := marked_encoding(data):
        return _strictly(data, marked, "though its byte order mark says so"), False
    advice = "so give its encoding with --encoding, such as cp1252 or utf-16-le"
    if not given:
        return _strictly(data, "utf-8", advice), False
    with suppress(CommandError):
        text = _strictly(data, "utf-8", advice)
        return text, text != data.decode(given, "replace")
    text = _strictly(data, given, "so try another --encoding")
    if _MISREAD.search(text):
        raise CommandError(f"as {given} it has control characters, so try another --encoding, such as cp1252")
    return text, False


def _strictly(data: bytes, encoding: str, advice: str) -> str:
    check_byte_order(data, encoding)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=True)
    except UnicodeDecodeError as error:
        if b"\0" not in data or encoding != "utf-8":
            line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
            raise CommandError(f"line {line} is not {encoding.removesuffix('-sig')}, {advice}") from None
    except UnicodeError:
        raise CommandError(f"it is not {encoding}, {advice}") from None
    else:
        if not _NOT_TEXT.search(text):
            return text
    raise CommandError("it is binary, or is text that needs its own --encoding, such as utf-16-le")
