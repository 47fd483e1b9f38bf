"""For the tests of the operator's commands: reading their JSON, and reaching into the SQLite file."""

import base64
import json
import sqlite3
from contextlib import closing

KEY, OTHER_KEY = (base64.b64encode(bytes([number]) * 32).decode() for number in (1, 2))


def objects(result):
    return [json.loads(line) for line in result.out.splitlines()]


def sql(statement, *arguments):
    with closing(sqlite3.connect("store.db")) as database, database:
        return database.execute(statement, arguments).fetchall()


def tables():
    return [sql(f"SELECT * FROM gridctx_{name}") for name in ("grid", "heads", "blocks")]
