"""The command: results go to stdout, all else to stderr."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hazelcast.errors import HazelcastError
from pymongo.errors import PyMongoError

from bench import report
from bench.cluster import Cluster
from bench.command import Parser, chosen_workloads, say
from bench.corpus import CorpusError
from bench.embedded import Embedded
from bench.run import run
from bench.setups import SETUPS, Servers
from gridctx import GridctxError
from gridctx.cli.local import CommandError, LocalCluster


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 if all was verified, 1 if anything failed, 2 for bad input."""
    parser = _parser()
    options = parser.parse_args(argv)
    if sys.platform != "linux":
        return parser.fail("it reads traffic from the counters of the Linux kernel, so it needs Linux", 2)
    try:
        workloads = chosen_workloads(options)
        setups = [SETUPS[name] for name in dict.fromkeys(options.setup or SETUPS)]
        warm_up = 0 if options.embedded else options.warm_up
        with _servers(options.embedded) as servers:
            results, problems = run(workloads, setups, servers, users=options.users, warm_up=warm_up)
    except CorpusError as error:
        return parser.fail(error, 2)
    except (CommandError, GridctxError, HazelcastError, PyMongoError, OSError) as error:
        return parser.fail(error, 1)
    except KeyboardInterrupt:
        return parser.fail("interrupted", 130)

    if options.json:
        document = {"options": vars(options), "results": list(map(report.to_dict, results)), "problems": problems}
        print(json.dumps(document, indent=2, default=str))
    else:
        print(report.table(results))
    return parser.fail(f"{len(problems):,} problem(s), the first: {problems[0]}", 1) if problems else 0


@contextmanager
def _servers(embedded: bool) -> Iterator[Servers]:
    with TemporaryDirectory(prefix="gridctx-bench-") as directory:
        if embedded:
            yield Embedded(Path(directory))
        else:
            say("Starting three Hazelcast members and a MongoDB of two shards")
            with LocalCluster(Path(directory), members=3) as running:
                yield Cluster(running)


def _parser() -> Parser:
    parser = Parser("bench", "Replay conversations through two replicas, and verify what they stored.")
    add = parser.add_argument
    parser.corpus()
    add("--seed", metavar="N", type=int, default=0, help="the generator's seed (default: 0)")
    add("--workload", metavar="NAME", action="append", help="only this workload; can be repeated")
    add("--setup", choices=SETUPS, action="append", help="only this set-up; can be repeated")
    parser.count("--limit", None, "only the first N conversations of each workload")
    parser.count("--users", 32, "conversations at a time")
    parser.count("--warm-up", 2000, "conversations for the JVMs", lowest=0)
    add("--embedded", action="store_true", help="use SQLite, and start no servers")
    add("--json", action="store_true", help="print JSON, with every counter, instead of the table")
    return parser
