"""Examining both tiers side by side, so that either can be down, and printing the findings."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import get_args

from gridctx.backends.interfaces import Archive, Grid, Tier
from gridctx.cli.doctor import archives, grids, replicas
from gridctx.cli.doctor.findings import Check, Finding
from gridctx.cli.errors import CommandError
from gridctx.cli.output import counted, say, say_json
from gridctx.cli.stores import addresses, kind_of, survey_of, unopened_tiers
from gridctx.errors import GridctxError
from gridctx.settings import Settings, read_settings

_COLLECTIONS = {"grid": ["gridctx_grid"], "archive": ["gridctx_heads", "gridctx_blocks"]}
_NEEDS: dict[str, tuple[Check, str]] = {
    "grid": ("janitor", "The janitor and the replicas' clocks were not checked"),
    "archive": ("keys", "The keys were not tried on the archive"),
}


async def doctor(as_json: bool) -> None:
    log = logging.getLogger("gridctx")
    level = log.level
    log.setLevel(logging.ERROR)  # what a tier warns of as it opens is among the findings
    try:
        findings = await _examine(read_settings({}))
    finally:
        log.setLevel(level)
    counts = Counter(finding.level for finding in findings)
    for check in get_args(Check):
        section = [finding for finding in findings if finding.check == check]
        if as_json:
            for finding in section:
                say_json(finding._asdict())
        elif section:
            say(check.capitalize(), *(line for finding in section for line in _lines(finding)), "")
    if not as_json:
        faults = f"{counted(counts['problem'], 'problem')}, {counted(counts['warning'], 'warning')}"
        say(f"{faults}, {counts['unknown']} unknown")
    if counts["problem"]:
        raise CommandError(f"found {counted(counts['problem'], 'problem')}")


def _lines(finding: Finding) -> list[str]:
    return [f"  {finding.level:7}  {finding.text}", *([f"{'':11}-> {finding.fix}"] if finding.fix else [])]


async def _examine(settings: Settings) -> list[Finding]:
    grid, archive = unopened_tiers()
    grid_address, archive_address = addresses()
    servers: dict[str, dict[str, Tier]] = {grid_address: {"grid": grid}}
    servers.setdefault(archive_address, {})["archive"] = archive
    found = await asyncio.gather(*(_server(address, tiers, settings) for address, tiers in servers.items()))
    return [finding for findings in found for finding in findings]


async def _server(address: str, tiers: dict[str, Tier], settings: Settings) -> list[Finding]:
    """Examine one server, and then what it holds as each of its tiers."""
    kind, first = kind_of(address), next(iter(tiers.values()))
    findings: list[Finding] = []
    unchecked = dict(tiers)
    try:
        findings += await _survey(kind, address, tiers, settings.timeout)
        if not _would_be_set_up(kind, findings):
            for role, tier in tiers.items():
                async with _opened(tier, settings.timeout):
                    findings += await _contents(tier, settings)
                del unchecked[role]
    except (GridctxError, TimeoutError) as error:
        text = str(error) or f"{first.address} did not answer in {settings.timeout:g} s"
        variable = "GRIDCTX_ARCHIVE" if "archive" in tiers else "GRIDCTX_GRID"
        fix = f"Check {variable}, that the server is running, and that this machine can reach it."
        findings.append(Finding("servers", "problem", text, fix))
    for role in unchecked:
        check, text = _NEEDS[role]
        findings.append(Finding(check, "unknown", text, f"Mend what was found of the {role}, and run this again."))
    return findings


async def _survey(kind: str, address: str, tiers: dict[str, Tier], timeout: float) -> Iterable[Finding]:
    ask, tier = survey_of(address).survey, next(iter(tiers.values()))
    if kind == "hazelcast":
        async with _opened(tier, timeout), asyncio.timeout(timeout):
            return grids.hazelcast(await ask(tier))
    survey = await ask(address, timeout)
    if kind == "mongodb":
        return archives.mongodb(tier.address, survey, [name for role in tiers for name in _COLLECTIONS[role]])
    if kind == "redis":
        return grids.redis(tier.address, survey)
    return archives.postgres(tier.address, survey) if kind == "postgres" else archives.sqlite(tier.address, survey)


def _would_be_set_up(kind: str, findings: list[Finding]) -> bool:
    """Opening a tier makes a store that is missing, and in MongoDB builds indexes and shards collections too."""
    faults = {each.check for each in findings if each.level == "problem" or each[:2] == ("sharding", "warning")}
    return "servers" in faults or (kind == "mongodb" and "sharding" in faults)


async def _contents(tier: Tier, settings: Settings) -> Iterable[Finding]:
    if isinstance(tier, Grid):
        return replicas.judge_roster(await replicas.watch_roster(tier, settings), settings)
    return await replicas.sample_keys(tier, settings) if isinstance(tier, Archive) else []


@asynccontextmanager
async def _opened(tier: Tier, timeout: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout):
            await tier.open()
        yield
    finally:
        await tier.close()
