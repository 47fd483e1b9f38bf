"""The command: results go to stdout, all else to stderr."""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hazelcast.errors import HazelcastError
from pymongo.errors import PyMongoError

from bench.command import Parser, machine, positive, say
from bench.corpus import CorpusError, read_corpus
from bench.generator import SHAPES, generate
from bench.scale.plan import Plan
from bench.scale.run import FEWEST_ACTIVE, SECTIONS, steps
from bench.scale.stage import Stage, staged
from bench.speed.errors import RunError
from bench.speed.loops import LOOPS
from bench.speed.replays import shuffled
from bench.speed.report import Report, Table, target_table
from bench.workload import Workload
from gridctx import GridctxError
from gridctx.cli.local import CommandError, LocalCluster
from gridctx.settings import Settings

_USUAL_WORKLOADS = ("slots", "generated-short")


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 if all was verified, whatever the targets; 1 if anything failed; 2 for bad input."""
    parser = _parser()
    options = parser.parse_args(argv)
    if sys.platform != "linux":
        return parser.fail("it reads CPU time and memory from /proc, so it needs Linux", 2)
    if options.cluster and not (options.cluster / "router").is_dir():
        return parser.fail(f"{options.cluster} is not the folder of a local cluster", 2)
    try:
        plan = _plan(options)
        with _cluster(options) as cluster, staged(plan, cluster, partial(_cluster, options)) as stage:
            _run(stage, options)
    except CorpusError as error:
        return parser.fail(error, 2)
    except (RunError, CommandError, GridctxError, HazelcastError, PyMongoError, OSError) as error:
        return parser.fail(error, 1)
    except KeyboardInterrupt:
        return parser.fail("interrupted", 130)
    return 0


def _run(stage: Stage, options: argparse.Namespace) -> None:
    reports = {}
    for name, step in steps(stage, options.section or SECTIONS).items():
        start = time.monotonic()
        reports[name] = report = step()
        say(f"{name} took {time.monotonic() - start:.0f} s")
        # With --json too, so that a late failure does not take the earlier figures with it.
        print(report.markdown(), end="\n\n", flush=True, file=sys.stderr if options.json else sys.stdout)

    targets = [target for report in reports.values() for target in report.targets]
    conditions = _conditions(stage.plan, options)
    ending = Report([Table("Conditions", [conditions]), target_table(targets)])
    if options.json:
        document = {
            "options": vars(options),
            "conditions": conditions,
            "sections": {name: report.data for name, report in reports.items()},
            "targets": [target._asdict() | {"is_met": target.is_met} for target in targets],
            "markdown": "\n\n".join(report.markdown() for report in [*reports.values(), ending]),
        }
        print(json.dumps(document, indent=2, default=str))
    else:
        print(ending.markdown())


def _conditions(plan: Plan, options: argparse.Namespace) -> dict[str, object]:
    return {
        "Workload": plan.workload.name,
        "Active": plan.active,
        "Archived": plan.archived,
        "`idle_after`": plan.idle_after,
        "`janitor_interval`": plan.janitor_interval,
        "The empty store": "on the same servers" if options.cluster else "a second cluster",
        "A member's heap, MiB": None if options.cluster else options.heap,
        **machine(),
        "Event loop": plan.loop,
    }


def _plan(options: argparse.Namespace) -> Plan:
    return Plan(_workload(options), *(getattr(options, name) for name in Plan._fields[1:]))


def _workload(options: argparse.Namespace) -> Workload:
    corpus = {each.name: each for each in read_corpus(options.corpus)} if options.corpus else {}
    known = list(corpus or SHAPES)
    name = options.workload or next((name for name in _USUAL_WORKLOADS if name in known), known[0])
    if name not in known:
        raise CorpusError(f"there is no workload {name!r}; there are {', '.join(known)}")
    workload = corpus[name] if corpus else generate(name, 0, min(options.sample, SHAPES[name].conversations))
    return Workload(name, shuffled(workload)[: options.sample])


@contextmanager
def _cluster(options: argparse.Namespace) -> Iterator[LocalCluster]:
    if options.cluster:
        cluster = LocalCluster(options.cluster)
        if not all(server.running for server in cluster.servers):
            raise CommandError(f"the cluster in {options.cluster} is not running with three members")
        yield cluster
        return
    say("Starting three Hazelcast members and a MongoDB of two shards")
    with (
        TemporaryDirectory(prefix="gridctx-scale-") as directory,
        LocalCluster(Path(directory), heap_mib=options.heap) as cluster,
    ):
        yield cluster


def _parser() -> Parser:
    parser = Parser(
        "bench.scale",
        "Fill a store on real servers, and measure it. GRIDCTX_* settings reach its replicas.",
    )

    def seconds(name: str, default: float, text: str) -> None:
        add(name, metavar="SECONDS", type=positive, default=default, help=f"{text} (default: {default:g})")

    add, defaults = parser.add_argument, Settings()
    parser.corpus()
    add("--workload", metavar="NAME", help="which to copy (default: slots, generated-short, or else the first)")
    add("--section", choices=SECTIONS, action="append", help="only this section, after the fill; can be repeated")
    parser.count("--active", 100_000, "contexts in the grid and the archive", lowest=FEWEST_ACTIVE)
    parser.count("--archived", 1_000_000, "contexts in the archive alone")
    parser.count("--sample", 500, "conversations to copy from, at most")
    parser.count("--repeats", 5, "rounds of latency")
    parser.count("--conversations", 40, "new conversations in a round of latency")
    parser.count("--warm-up", 100_000, "calls that warm each grid; with 0, latency is measured cold", lowest=0)
    parser.count("--idle", 5_000, "contexts that take a turn and go idle")
    parser.count("--memory-contexts", 12_000, "contexts that each replica whose memory is measured takes a turn on")
    parser.count("--local-bytes", 32 << 20, "the small budget of the local tier")
    parser.count("--orphans", 200, "contexts that the writer commits to before it is killed")
    seconds("--idle-after", defaults.idle_after, "that setting, for the contexts that go idle")
    seconds("--janitor-interval", defaults.janitor_interval, "that setting, there and for the dead writer")
    seconds("--patience", 300, "how long to wait for a replica's work before failing")
    parser.count("--heap", 2048, "MiB of heap for each member", lowest=128)
    add("--loop", choices=LOOPS, default="uvloop", help="the replicas' event loop (default: uvloop)")
    add("--cluster", metavar="DIR", type=Path, help="keep both stores on the running cluster of this folder")
    add("--json", action="store_true", help="print JSON, with every round and the tables, instead of the tables")
    return parser
