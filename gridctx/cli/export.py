"""`gridctx export`: contexts as JSON Lines on standard output."""

import json
import logging
import os
import sys
from collections import Counter
from functools import partial

from gridctx.admin import exporting
from gridctx.chain.keys import make_key
from gridctx.cli import looking
from gridctx.cli.errors import CommandError
from gridctx.cli.stores import in_thread

log = logging.getLogger(__name__)

_WRITE_BYTES = 1 << 18


async def export(ids: list[str] | None, history: bool, namespace: list[str]) -> None:
    """Write every context that can be read, and fail at the end if any cannot."""
    counts = await _export(ids, history, namespace)
    if not counts:
        raise CommandError("there are no contexts; check GRIDCTX_ARCHIVE and --namespace")
    log.info("%d exported", counts["exported"])
    if counts["failed"]:
        raise CommandError(f"{counts['failed']} of {counts.total()} contexts could not be exported")


async def _export(ids: list[str] | None, history: bool, namespace: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    lines = bytearray()

    def report(error: Exception) -> None:
        counts["failed"] += 1
        log.error("%s", error)

    own = looking.joined(namespace)
    keys = None if ids is None else [make_key(own, id) for id in dict.fromkeys(ids)]
    async with looking.onlooker() as replica:
        async for record in exporting.export(replica, own, None, keys, history, report):
            counts["exported"] += 1
            lines += json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
            if len(lines) >= _WRITE_BYTES:
                await in_thread(partial(_drain, lines))
        await in_thread(partial(_drain, lines))
    return counts


def _drain(lines: bytearray) -> None:
    """Past `sys.stdout`, whose encoding follows the locale, and which would meet a closed pipe again at exit."""
    while lines:
        del lines[: os.write(sys.stdout.fileno(), lines)]
