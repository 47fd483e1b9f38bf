"""Export files: records as JSON Lines, which may be encrypted."""

import json
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from gridctx.chain.record import NO_KEY
from gridctx.errors import InvalidError
from gridctx.importing.encryption import Encrypter, keyring_of
from gridctx.importing.export_ends import with_ends
from gridctx.importing.private_file import replacing
from gridctx.runtime.daemon_thread import in_daemon_thread

_WRITE_BYTES = 1 << 18


async def write(
    path: str | os.PathLike[str],
    records: AsyncIterable[Mapping[str, Any]],
    *,
    plaintext: bool = False,
    encryption_keys: str | list[str] | None = None,
) -> int:
    """Write what `store.export` yields as a file that `read` takes, and return how many contexts that is.

    If `records` raises, a file is left as it was. Standard output has the earlier records by then, and `read` reports
    such an export as cut short. An error that the export's `on_error` has handled leaves no trace in the file.

    Args:
        path: The file to replace, or `-` for standard output. It gets mode 0600, and is gzipped if it ends in `.gz`.
        records: The records to write.
        plaintext: Do not encrypt. It has to be given if there is no key, so that nothing is left readable by mistake.
        encryption_keys: The first of them encrypts. By default they are those in `GRIDCTX_ENCRYPTION_KEYS`.
    """
    encrypter = None if plaintext else _encrypter(encryption_keys)
    count = 0

    async def whole_lines() -> AsyncGenerator[bytes]:
        nonlocal count
        lines = bytearray()
        try:
            async for record in records if encrypter else with_ends(records):
                if not record.get("attachments", {}).get("goes_on"):  # large attachments take several records
                    count += 1
                line = json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode()
                lines += encrypter.line(line) if encrypter else line + b"\n"
                if len(lines) >= _WRITE_BYTES:
                    yield bytes(lines)
                    lines.clear()
        except Exception:
            yield bytes(lines)
            raise
        if encrypter:
            lines += encrypter.last_line()
        yield bytes(lines)

    async with aclosing(whole_lines()) as chunks:
        if path == "-":
            async for chunk in chunks:
                await in_daemon_thread(partial(_write_out, chunk))
        else:
            with replacing(os.fspath(path)) as write_file:
                async for chunk in chunks:
                    write_file(chunk)
    return count


def _encrypter(encryption_keys: object) -> Encrypter:
    keys = keyring_of(encryption_keys)
    if keys is None or keys.ids[0] == NO_KEY:
        raise InvalidError("there is no key to encrypt the export with: give encryption_keys, or plaintext=True")
    return Encrypter(keys)


def _write_out(chunk: bytes) -> None:
    """Past `sys.stdout`, whose encoding follows the locale, and which would meet a closed pipe again at exit."""
    rest = memoryview(chunk)
    while rest:
        rest = rest[os.write(sys.stdout.fileno(), rest) :]
