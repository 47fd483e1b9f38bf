"""A stand-in for a payment provider. Its ledger is a SQLite file of its own, and it knows nothing of gridctx."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any


class Provider:
    """The first request under a key decides that key's status for good: paid, declined or cancelled."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._run("CREATE TABLE IF NOT EXISTS payouts (key PRIMARY KEY, status, order_id, amount, method)")

    def pay(self, key: str, order: str, amount: str, method: str) -> str:
        """Pay, unless the key has been used or the order has been refunded. Return the key's status."""
        self._run(
            "INSERT OR IGNORE INTO payouts SELECT ?, iif(count(*), 'declined', 'paid'), ?, ?, ? "
            "FROM payouts WHERE order_id = ? AND status = 'paid'",
            *(key, order, amount, method, order),
        )
        return self._status(key)

    def settle(self, key: str) -> str:
        """Return the key's status. An unknown key is cancelled, so that a request still on its way pays nothing."""
        self._run("INSERT OR IGNORE INTO payouts (key, status) VALUES (?, 'cancelled')", key)
        return self._status(key)

    def has_paid(self, order: str) -> bool:
        return ("paid", order) in [row[:2] for row in self.payouts()]

    def payouts(self) -> list[tuple[Any, ...]]:
        """Return the status, order, amount and method of each key, oldest first."""
        return self._run("SELECT status, order_id, amount, method FROM payouts ORDER BY rowid")

    def _status(self, key: str) -> str:
        [(status,)] = self._run("SELECT status FROM payouts WHERE key = ?", key)
        return str(status)

    def _run(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self._ledger, isolation_level=None)) as database:
            return database.execute(statement, values).fetchall()
