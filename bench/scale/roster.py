"""Watching and timing the janitor's scans from outside, by the roster that docs/format.md describes."""

import asyncio
from typing import Any

import gridctx
from bench.scale.place import TIMEOUT, Place
from bench.speed.errors import RunError
from gridctx.backends.interfaces import Grid
from gridctx.chain import record
from gridctx.lifecycle.roster import ROSTER_KEY
from gridctx.values.codec import pack, unpack

LONG_AGO = 0

_MEMBERSHIP, _SCANNED_AT = 1, 2
_GLANCE = 0.1


async def settle(place: Place) -> None:
    """Let a janitor note the grid's members. The first to do so flushes every head, which no later one repeats."""
    store = gridctx.connect(*place, janitor_interval=_GLANCE, timeout=TIMEOUT, handle_sigterm=False)
    async with store, place.grid_alone().tiers() as (grid, _), asyncio.timeout(TIMEOUT):
        while True:
            if (await _read(grid))[1][_MEMBERSHIP] is not None:
                return
            await asyncio.sleep(_GLANCE)


async def scanned_at(place: Place) -> int:
    """Return when the last scan that has ended began."""
    async with place.grid_alone().tiers() as (grid, _):
        return int((await _read(grid))[1][_SCANNED_AT])


async def date_last_scan(place: Place, time: int) -> None:
    """With `LONG_AGO`, the next replica scans as soon as it connects. With the present, a whole cycle later."""
    async with place.grid_alone().tiers() as (grid, _):
        while True:
            old, fields = await _read(grid)
            fields[_SCANNED_AT] = time
            new = record.wrap(record.Kind.ROSTER, pack(fields), compress=False)
            if await grid.replace_if_same(ROSTER_KEY, old, new):
                return


async def end_of_scan(grid: Grid, after: int) -> int:
    """Wait until a scan that began after that time has ended, and return when it began."""
    while True:
        if (began := int((await _read(grid))[1][_SCANNED_AT])) > after:
            return began
        await asyncio.sleep(_GLANCE)


async def _read(grid: Grid) -> tuple[bytes, list[Any]]:
    if (data := await grid.get(ROSTER_KEY)) is None:
        raise RunError("the grid has lost its roster")
    return data, list(unpack(record.unwrap(record.Kind.ROSTER, data)))
