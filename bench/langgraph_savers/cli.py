"""The command: results go to stdout, all else to stderr."""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import psycopg
from asyncpg import PostgresError
from hazelcast.errors import HazelcastError
from langsmith import tracing_context
from pymongo.errors import PyMongoError

from bench.command import Parser, chosen_workloads, machine, say
from bench.corpus import CorpusError
from bench.langgraph_savers import latency, storage
from bench.langgraph_savers.contestants import CONTESTANTS, USUAL, obstacle
from bench.langgraph_savers.scripts import Script, plain_chat, script_of
from bench.speed.contestants import Contestant
from bench.speed.errors import RunError
from bench.speed.loops import LOOPS
from bench.speed.report import Report, Table, target_table
from bench.speed.rig import Rig, rig_on
from gridctx import GridctxError
from gridctx.cli.local import CommandError

_SECTIONS = ("storage", "latency")
_WORKLOADS = ("support-tools", "coding-agent", "coding-long", "generated-tools", "generated-coding")
_FAILURES = (RunError, CommandError, GridctxError, HazelcastError, PostgresError, psycopg.Error, PyMongoError, OSError)
_JVM_CALLS_PER_WARM_TURN = 300


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 if all was verified, whatever the targets; 1 if anything failed; 2 for bad input."""
    parser = _parser()
    options = parser.parse_args(argv)
    if sys.platform != "linux":
        return parser.fail("it needs Linux", 2)
    if options.cluster and not (options.cluster / "router").is_dir():
        return parser.fail(f"{options.cluster} is not the folder of a local cluster", 2)
    contestants = [each for each in CONTESTANTS if each.name in (options.contestant or ())] or list(USUAL)
    for reason in filter(None, map(obstacle, contestants)):
        if options.contestant:
            return parser.fail(reason, 2)
        say(f"Left out: {reason}")
    try:
        scripts = [script_of(workload, options.turns) for workload in chosen_workloads(options, _WORKLOADS)]
        with rig_on(options.cluster) as rig, tracing_context(enabled=False):
            _run(rig, [each for each in contestants if not obstacle(each)], scripts, options)
    except CorpusError as error:
        return parser.fail(error, 2)
    except _FAILURES as error:
        return parser.fail(error, 1)
    except KeyboardInterrupt:
        return parser.fail("interrupted", 130)
    return 0


def _run(rig: Rig, contestants: Sequence[Contestant], scripts: Sequence[Script], options: argparse.Namespace) -> None:
    whole, start = Report(), time.monotonic()
    for name, report in _reports(rig, contestants, scripts, options):
        say(f"{name} took {time.monotonic() - start:.0f} s")
        start = time.monotonic()
        whole.tables += report.tables
        whole.targets += report.targets
        whole.data[name] = report.data
    conditions = {
        **machine(),
        "Event loop": options.loop,
        "LangGraph": version("langgraph"),
        **rig.versions,
    }
    whole.tables += Table("Conditions", [conditions]), target_table(whole.targets)
    document = {
        "options": vars(options),
        "conditions": conditions,
        "sections": whole.data,
        "targets": [target._asdict() | {"is_met": target.is_met} for target in whole.targets],
        "markdown": whole.markdown(),
    }
    print(json.dumps(document, indent=2, default=str) if options.json else whole.markdown())


def _reports(
    rig: Rig, contestants: Sequence[Contestant], scripts: Sequence[Script], options: argparse.Namespace
) -> Iterator[tuple[str, Report]]:
    sections, setup = options.section or _SECTIONS, rig.setup("json", options.loop)
    if "storage" in sections:
        yield "storage", storage.run(rig, setup, [script_of(plain_chat(options.seed), options.turns), *scripts])
    if "latency" not in sections:
        return
    services = {service for contestant in contestants for service in contestant.services}
    for service in sorted(services):
        rig.start(service)
    with asyncio.Runner(loop_factory=LOOPS[options.loop]) as runner:
        if "hazelcast" in services and options.warm_up:
            say("Warming the JVMs")
            runner.run(latency.warm_jvms(setup, scripts[0], _JVM_CALLS_PER_WARM_TURN * options.warm_up))
        for script in scripts:
            say(f"latency, {script.name}")
            race = latency.race(contestants, setup, script, options.round_turns, options.warm_up)
            yield f"latency, {script.name}", runner.run(race)


def _parser() -> Parser:
    parser = Parser(
        "bench.langgraph_savers",
        "Measure GridctxSaver beside LangGraph's own savers, on real servers. GRIDCTX_* settings reach it.",
    )

    add = parser.add_argument
    parser.corpus()
    add("--seed", metavar="N", type=int, default=0, help="the generator's seed (default: 0)")
    add("--section", choices=_SECTIONS, action="append", help="only this section")
    add("--workload", metavar="NAME", action="append", help="only this one; can be repeated")
    add("--contestant", choices=[each.name for each in CONTESTANTS], action="append", help="time only this; likewise")
    parser.count("--limit", None, "only the first N conversations of each workload")
    parser.count("--turns", 300, "only the first N turns of each conversation")
    parser.count("--round-turns", 20, "turns that a contestant takes before the next one's")
    warm_up = f"untimed turns before each workload; the JVMs first get {_JVM_CALLS_PER_WARM_TURN} calls for each"
    parser.count("--warm-up", 200, warm_up, lowest=0)
    add("--loop", choices=LOOPS, default="uvloop", help="the event loop of the timed turns (default: uvloop)")
    add("--cluster", metavar="DIR", type=Path, help="use the running cluster of this folder, from `gridctx up`")
    add("--json", action="store_true", help="print JSON, with every turn's seconds and the tables, instead")
    return parser
