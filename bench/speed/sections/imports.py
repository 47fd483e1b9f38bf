"""Which drivers `import gridctx` loads, in a new interpreter."""

import subprocess
import sys

from bench.speed.arena import Arena
from bench.speed.errors import RunError
from bench.speed.report import Report
from bench.speed.targets import at_most

_DRIVERS = {"aiohttp", "bson", "hazelcast", "motor", "pymongo", "sqlite3"}


def run(_: Arena) -> Report:
    program = "import sys, gridctx; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if done.returncode != 0:
        raise RunError(f"gridctx could not be imported: {done.stderr.strip()}")
    loaded = sorted(_DRIVERS.intersection(done.stdout.split()))
    return Report(targets=[at_most(0, "drivers that `import gridctx` loads", len(loaded))], data={"drivers": loaded})
