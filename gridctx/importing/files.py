"""The entries of one file."""

import codecs
import gzip
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, cast

from gridctx.chain.keyring import Keyring
from gridctx.errors import InvalidError
from gridctx.importing.encryption import decrypted
from gridctx.importing.entries import Entry
from gridctx.importing.export_ends import checked_for_ends
from gridctx.importing.formats import log_format_of, records_in
from gridctx.importing.lists import gather
from gridctx.importing.logs import sessions
from gridctx.importing.scanner import MARK_BAD_BYTES, Scanner
from gridctx.importing.sources import Source

_CHUNK = 1 << 16
_MOST_BROKEN_LINES = 10


class Files(NamedTuple):
    """How to read them."""

    limit: int
    encoding: str | None
    bare_lists: bool
    keys: Keyring | None
    left_out: Counter[str]

    def read(self, source: Source) -> Iterator[Entry]:
        damage: list[str] = []
        seen: Counter[str] = Counter()
        try:
            with source.open() as file:
                chunks = _gunzip(cast(io.BufferedReader, file), damage)
                scanner = Scanner(_decode(chunks, self.encoding), source.name, self.limit)
                if not scanner.peek() and not damage:
                    yield Entry(source.name, problem="it is empty")
                entries = checked_for_ends(self._entries(scanner, source), source.name)
                for count, entry in enumerate(decrypted(entries, source.name, self.keys, self.limit)):
                    is_alone = count == 0 and not scanner.peek()
                    if damage and isinstance(entry.data, list):
                        continue  # lines of messages have no closing bracket to show that they are all there
                    progress = (source.place + file.tell() / source.size) / (source.among or 1) if source.size else None
                    id = source.id if is_alone else None
                    yield from self._converted(entry._replace(fallback_id=id, seen=seen, progress=progress))
        except InvalidError as error:
            damage.append(str(error))
        except UnicodeError:  # from a codec that cannot mark its bad bytes
            damage.append(f"it is not {self.encoding}; with no byte order mark, the name has to end in -le or -be")
        except OSError as error:
            damage.append(error.strerror or "it cannot be read")
        for problem in damage:
            yield Entry(source.name, problem=problem)

    def _entries(self, scanner: Scanner, source: Source) -> Iterator[Entry]:
        while bracket := scanner.peek():
            place, is_array = scanner.place, bracket == "["
            items = scanner.items() if is_array else _values(scanner)
            start = _up_to_a_sound_one(items)
            items = chain(start, items)
            if start and not self.bare_lists and (form := log_format_of(start[-1].data)):
                yield from sessions(items, form, self.limit)
                continue
            for entry in gather(items, place, self.limit, is_array=is_array, is_bare=self.bare_lists):
                if entry.data != [] or self.bare_lists:
                    yield entry
                elif source.id == "conversations":
                    yield Entry(entry.place, problem="the export has no chats")
                else:  # among files that are a context each, an empty array is one with no messages
                    yield entry._replace(problem=None) if source.among else entry

    def _converted(self, entry: Entry) -> list[Entry]:
        if entry.problem:
            return [entry]
        try:
            records = records_in(entry.data, self.left_out)
        except InvalidError as error:
            return [Entry(entry.place, problem=str(error))]
        if len(records) == 1:
            return [entry._replace(data=records[0])]
        entry = entry._replace(size=entry.size // (len(records) or 1), fallback_id=None)
        return [entry._replace(place=f"{entry.place} (chat {n})", data=record) for n, record in enumerate(records, 1)]


def _up_to_a_sound_one(items: Iterator[Entry]) -> list[Entry]:
    """A log that has been cut by `tail` begins with half a line."""
    taken = []
    for item in islice(items, _MOST_BROKEN_LINES + 1):
        taken.append(item)
        if not item.problem:
            break
    return taken


def _values(scanner: Scanner) -> Iterator[Entry]:
    while scanner.peek() not in ("[", ""):
        yield scanner.value()


def _gunzip(file: io.BufferedReader, damage: list[str]) -> Iterator[bytes]:
    """Yield what comes before a cut. Other damage shows only at the end, so a file is read through first."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    is_checking = stream is not file and file.seekable() and not file.tell()
    try:
        if is_checking:
            with suppress(EOFError):
                stream.seek(0, os.SEEK_END)
            stream.seek(0)
            is_checking = False
        start = stream.read(4)  # which tell the encoding
        if start == b"PK\3\4":
            raise InvalidError("it is a zip, which has to be given as a file whose name ends in .zip")
        yield start
        yield from iter(partial(stream.read1, _CHUNK), b"")
    except EOFError:
        damage.append("the gzip data is cut short, so records are missing")
    except (gzip.BadGzipFile, zlib.error):
        damage.append(
            f"the gzip data is damaged, so {'none of it was imported' if is_checking else 'records may differ'}"
        )


def _decode(chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    first = next(chunks, b"")
    characters = codecs.getincrementaldecoder(encoding or json.detect_encoding(first))(MARK_BAD_BYTES)
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    yield decoder.decode(first)
    yield from map(decoder.decode, chunks)
    yield decoder.decode(b"", final=True)


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise InvalidError("--encoding must name an encoding, such as cp1252") from None
