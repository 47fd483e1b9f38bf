"""Run `import` and `export` in this process, in a folder and on a store of the test's own."""

import json
import signal
from pathlib import Path
from typing import NamedTuple

from gridctx.cli import main

HI = {"role": "user", "content": "Café ☕"}


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Commands:
    def __init__(self, capfd, caplog):
        self._capfd, self._caplog = capfd, caplog

    def __call__(self, *arguments):
        handler = signal.getsignal(signal.SIGTERM)
        self._caplog.clear()
        try:
            status = main(arguments)
        finally:
            signal.signal(signal.SIGTERM, handler)
        out, err = self._capfd.readouterr()
        return Result(status, out.strip(), err + self._caplog.text)

    def load(self, content, *options, name="in.json"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self("import", name, *options)

    def stored(self, *options):
        return {record["id"]: record for record in map(json.loads, self("export", *options).out.splitlines())}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def chat(id, **fields):
    return {"id": id, "messages": [HI], **fields}
