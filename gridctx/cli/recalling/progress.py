"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gridctx.cli.output import note
from gridctx.lazy import extra

with extra("recall"):
    from tqdm import tqdm

_LOG_INTERVAL = 10.0


class Progress:
    def __init__(self, unit: str, total: int | None = None) -> None:
        self._unit, self._logged_at = unit, time.monotonic()
        self._bar = tqdm(total=total, unit=f" {unit}", leave=False, miniters=0, disable=None, dynamic_ncols=True)

    def show(self, done: int, total: int | None) -> None:
        if sys.stderr.isatty():
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._logged_at >= _LOG_INTERVAL:
            self._logged_at = time.monotonic()
            note(f"{done}{f' of {total}' * bool(total)} {self._unit} so far")

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Around what is printed meanwhile."""
        with tqdm.external_write_mode():
            yield

    def close(self) -> None:
        self._bar.close()
