"""The command: results go to stdout, all else to stderr."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from asyncpg import PostgresError
from hazelcast.errors import HazelcastError
from pymongo.errors import PyMongoError

from bench.arguments import positive, whole_number
from bench.corpus import CorpusError, read_corpus
from bench.generator import SHAPES, generate
from bench.speed.arena import Arena, say
from bench.speed.contestants import BY_NAME
from bench.speed.contestants.interface import JSON_LIBRARIES
from bench.speed.errors import RunError
from bench.speed.loops import LOOPS
from bench.speed.plan import Plan
from bench.speed.report import Report, Table, target_table
from bench.speed.rig import Rig, running_rig
from bench.speed.sections import cold, delay, growth, hot, imports, latency, middleware, paced, pairs, throughput
from bench.speed.targets import GOALS
from bench.workload import Workload
from gridctx.cli.local import CommandError, LocalCluster

SECTIONS: dict[str, Callable[[Arena], Report]] = {
    "throughput": throughput.run,
    "latency": latency.run,
    "pairs": pairs.run,
    "paced": paced.run,
    "delay": delay.run,
    "growth": growth.run,
    "middleware": middleware.run,
    "hot": hot.run,
    "cold": cold.run,
    "imports": imports.run,
}

_SLOW_REPEATS = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 if all was verified, whatever the targets; 1 if anything failed; 2 for bad input."""
    options = _parser().parse_args(argv)
    if sys.platform != "linux":
        return _fail("it reads traffic from the counters of the Linux kernel, so it needs Linux", 2)
    if options.cluster and not (options.cluster / "router").is_dir():
        return _fail(f"{options.cluster} is not the folder of a local cluster", 2)
    if options.chart and ("growth" not in (options.section or SECTIONS) or not options.chart.parent.is_dir()):
        return _fail("--chart needs the growth section, and a folder that exists", 2)
    try:
        plan = _plan(options)
        with rig_on(options.cluster) as rig, closing(Arena(plan, rig)) as arena:
            _run(arena, options)
    except CorpusError as error:
        return _fail(error, 2)
    except (RunError, CommandError, HazelcastError, PostgresError, PyMongoError, OSError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _run(arena: Arena, options: argparse.Namespace) -> None:
    reports = {}
    for name in dict.fromkeys(options.section or SECTIONS):
        start = time.monotonic()
        reports[name] = report = SECTIONS[name](arena)
        say(f"{name} took {time.monotonic() - start:.0f} s")
        if not options.json and (text := report.markdown()):
            print(text, end="\n\n", flush=True)

    targets = [target for report in reports.values() for target in report.targets]
    conditions = _conditions(arena)
    ending = Report([Table("Conditions", [conditions]), target_table(targets)])
    if options.json:
        document = {
            "options": vars(options),
            "conditions": conditions,
            "sections": {name: report.data for name, report in reports.items()},
            "targets": [target._asdict() | {"is_met": target.is_met} for target in targets],
            "markdown": "\n\n".join(filter(None, (report.markdown() for report in [*reports.values(), ending]))),
        }
        print(json.dumps(document, indent=2, default=str))
    else:
        print(ending.markdown())


def _conditions(arena: Arena) -> dict[str, object]:
    return {
        "Cores": len(os.sched_getaffinity(0)),
        "Python": platform.python_version(),
        "Event loop": arena.plan.loop,
        "Peers' JSON": arena.plan.json_library,
        **arena.rig.versions,
    }


def _plan(options: argparse.Namespace) -> Plan:
    return Plan(
        workloads=chosen_workloads(options, GOALS),
        names_workloads=bool(options.workload),
        contestants=options.contestant or [],
        repeats=options.repeats,
        slow_repeats=options.slow_repeats or min(options.repeats, _SLOW_REPEATS),
        seconds=options.seconds,
        users=options.users,
        warm_up=options.warm_up,
        paced_rate=options.paced_rate,
        delay_ms=options.delay,
        hot_writes=options.hot_writes,
        tail_messages=options.tail_messages,
        json_library=options.json_library,
        loop=options.loop,
        chart=options.chart,
    )


def chosen_workloads(options: argparse.Namespace, usual: Iterable[str]) -> list[Workload]:
    """Follow `--corpus`, `--seed`, `--workload` and `--limit`."""
    corpus = {each.name: each.conversations for each in read_corpus(options.corpus)} if options.corpus else {}
    known = list(corpus or SHAPES)
    workloads = []
    for name in dict.fromkeys(options.workload or [name for name in usual if name in known] or known):
        if name not in known:
            raise CorpusError(f"there is no workload {name!r}; there are {', '.join(known)}")
        conversations = corpus[name] if corpus else generate(name, options.seed).conversations
        workloads.append(Workload(name, conversations[: options.limit]))
    return workloads


@contextmanager
def rig_on(cluster_directory: Path | None) -> Iterator[Rig]:
    """Use the running cluster of that folder, or else start one."""
    with TemporaryDirectory(prefix="gridctx-speed-") as directory, ExitStack() as stack:
        cluster = LocalCluster(cluster_directory or Path(directory))
        if not cluster_directory:
            say("Starting three Hazelcast members and a MongoDB of two shards")
            stack.enter_context(cluster)
        elif not all(server.running for server in cluster.servers):
            raise CommandError(f"the cluster in {cluster_directory} is not running with three members")
        yield stack.enter_context(running_rig(Path(directory), cluster))


def _fail(reason: object, status: int) -> int:
    say(f"bench.speed: {reason}")
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench.speed",
        description="Measure gridctx beside its peers, on real servers. GRIDCTX_* settings reach its replicas.",
    )

    def count(name: str, default: int | None, text: str, lowest: int = 1) -> None:
        text += "" if default is None else f" (default: {default})"
        add(name, metavar="N", type=whole_number(lowest), default=default, help=text)

    add = parser.add_argument
    add("--corpus", metavar="PATH", type=Path, help="a .jsonl[.gz] file, or a folder of them (default: generate)")
    add("--seed", metavar="N", type=int, default=0, help="the generator's seed (default: 0)")
    add("--section", choices=SECTIONS, action="append", help="only this section; can be repeated")
    add("--workload", metavar="NAME", action="append", help="only this one (default: those with targets); likewise")
    add("--contestant", choices=BY_NAME, action="append", help="only this one; likewise")
    count("--limit", None, "only the first N conversations of each workload")
    count("--repeats", 5, "rounds")
    count("--slow-repeats", None, f"rounds of the runs that take long (default: up to {_SLOW_REPEATS})")
    add("--seconds", type=positive, default=1.25, help="how long a run begins new conversations (default: 1.25)")
    count("--users", 32, "conversations at a time; at most 4 if they are long")
    count("--warm-up", 60_000, "calls that warm the JVMs; 0 warms no contestant either", lowest=0)
    count("--paced-rate", 200, "turns a second in the steady paced run")
    add("--delay", metavar="MS", type=positive, default=1.0, help="the proxy's delay of a round trip (default: 1)")
    count("--hot-writes", 1024, "writes to the hot context")
    count("--tail-messages", 10_000, "messages of the longer context whose tail is read", lowest=100)
    add("--loop", choices=LOOPS, default="uvloop", help="every contestant's event loop (default: uvloop)")
    add("--json-library", choices=JSON_LIBRARIES, default="json", help="for the peers that store JSON (default: json)")
    add("--cluster", metavar="DIR", type=Path, help="use the running cluster of this folder, from `gridctx up`")
    add("--chart", metavar="FILE", type=Path, help="write the growth section's chart there, as SVG")
    add("--json", action="store_true", help="print JSON, with every round and the tables, instead of the tables")
    return parser
