"""What the store shows of its replicas: their clocks, whether one is the janitor, and the keys that they use.

Each replica renews its line in the roster every `janitor_interval`, with its own time plus a lease. So a renewal,
seen as it happens, proves that the replica lives and tells its clock. A head's `used_at` tells neither: `prewarm`
puts that in the future.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gridctx.backends.interfaces import Archive, Grid
from gridctx.chain.keyring import wrong_key
from gridctx.chain.record import show_key, unwrap_encrypted
from gridctx.cli.doctor.findings import Finding, clock
from gridctx.cli.looking import key_fault, key_ids, read_roster
from gridctx.cli.output import counted
from gridctx.errors import CorruptError
from gridctx.lifecycle.janitor import BEATS_TO_LAPSE
from gridctx.lifecycle.roster import GUEST, Roster
from gridctx.settings import Settings
from gridctx.values.times import MICROSECONDS

_POLL = 0.1
_LONGEST_WATCH = 30.0
_SAMPLE = 200
_SAME_KEYS = "Give this command and every replica the same GRIDCTX_ENCRYPTION_KEYS, with every key that is in use."


class Watched(NamedTuple):
    roster: Roster
    clocks: dict[bytes, tuple[float, float]]
    """For each replica that renewed: how far it is ahead of this machine, and the error of that."""
    seconds: float


async def watch_roster(grid: Grid, settings: Settings) -> Watched:
    """Return once every replica has had the time to renew.

    That takes a whole interval, since one whose clock is far behind is in the roster only until the janitor drops it.
    """
    lease, patience = settings.janitor_interval * BEATS_TO_LAPSE, min(settings.janitor_interval + 2, _LONGEST_WATCH)
    clocks: dict[bytes, tuple[float, float]] = {}
    began, asked = time.monotonic(), time.time()
    async with asyncio.timeout(patience + settings.timeout):
        roster = await read_roster(grid)
        while roster.replicas and (waited := time.monotonic() - began) < patience:
            if waited > settings.janitor_interval and roster.replicas.keys() <= clocks.keys():
                break
            await asyncio.sleep(_POLL)
            before, earliest, asked = roster, asked, time.time()
            roster = await read_roster(grid)
            error = (time.time() - earliest) / 2
            for name, until in roster.replicas.items():
                if until != before.replicas.get(name):
                    clocks[name] = until / MICROSECONDS - lease - (earliest + error), error
    return Watched(roster, clocks, patience)


def judge_roster(watched: Watched, settings: Settings) -> Iterator[Finding]:
    roster, clocks, seconds = watched
    silent = roster.replicas.keys() - clocks.keys()
    if any(not name.startswith(GUEST) for name in clocks):
        yield Finding("janitor", "ok", f"{counted(len(clocks), 'replica')} alive, with a janitor among them")
    elif roster.janitor(int(time.time() * MICROSECONDS)) in silent:
        fix = "Run this again in a minute, with the replicas' GRIDCTX_JANITOR_INTERVAL."
        yield Finding("janitor", "unknown", f"The janitor is signed in, but was silent for {seconds:g} s", fix)
    else:
        text = f"{counted(len(clocks), 'replica')} alive and no janitor, so nothing is evicted, expired or trimmed"
        text += ", and what dead replicas left is not flushed" * bool(silent)
        fix = "Keep a replica running without janitor=False. If there is one, check that it has this GRIDCTX_GRID."
        yield Finding("janitor", "warning", text, fix)
    yield from _clocks(clocks, settings)
    if fault := key_fault(roster, settings):
        yield Finding("keys", "problem", f"By the roster, {fault}", _SAME_KEYS)
    elif roster.key_id is not None:
        yield Finding("keys", "ok", f"The replicas write with {_key(roster.key_id)}, which these settings can read")


def _clocks(clocks: dict[bytes, tuple[float, float]], settings: Settings) -> Iterator[Finding]:
    if not clocks:
        yield Finding("clocks", "unknown", "No replica is alive to show its clock", "Run this while they are running.")
        return
    ordered = sorted(clocks.values())
    (slowest, slow_error), (fastest, fast_error) = ordered[0], ordered[-1]
    found = [clock("The furthest replica's clock", *max(ordered, key=lambda each: abs(each[0])))]
    if len(clocks) > 1:
        text = f"The clocks of the {len(clocks)} replicas are {fastest - slowest:.1f} s apart"
        found.append(clock("", fastest - slowest, slow_error + fast_error)._replace(text=text))
    caveat = f"This takes their janitor_interval to be {settings.janitor_interval:g} s; another one looks like skew."
    yield from (each._replace(fix=each.fix and f"{each.fix} {caveat}") for each in found)


async def sample_keys(archive: Archive, settings: Settings) -> list[Finding]:
    """`archive` is the one beneath the encryption."""
    async with asyncio.timeout(settings.timeout):
        rows = await archive.read_heads(await archive.list_keys("", _SAMPLE))
    known, used, refused = key_ids(settings), Counter[int](), 0
    for key, row in rows.items():
        used[key_id := unwrap_encrypted(row.data)[0]] += 1
        try:
            if settings.encryption_keys and key_id in known:
                settings.encryption_keys.decrypt(row.data, key)
        except CorruptError:
            refused += 1
    sample = f"of the archive's first {counted(len(rows), 'head')}"
    found = []
    for key_id, count in used.items():
        text = f"{count} {sample}: written with {_key(key_id)}"
        if key_id not in known:
            found.append(
                Finding("keys", "problem", f"{count} {sample}: {wrong_key('each', key_id, known)}", _SAME_KEYS)
            )
        elif key_id != known[0]:
            fix = "Once every replica has the new key first, run `gridctx rekey`. Keep the old one until then."
            found.append(Finding("keys", "warning", f"{text}, which is not the first here", fix))
        else:
            found.append(Finding("keys", "ok", text))
    if refused:
        fix = "They were altered or moved. `gridctx verify` lists them."
        found.append(Finding("keys", "problem", f"{refused} {sample}: the key that they name does not fit", fix))
    return found


def _key(key_id: int) -> str:
    return f"the key {show_key(key_id)}" if key_id else "no key"
