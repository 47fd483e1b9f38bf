import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.faults import test_first_try, test_schedules
from tests.sim.mutants import MUTANTS, without
from tests.sim.rewrites import RewriteRun
from tests.sim.run import FOCUS_CYCLE, FOCUSES, Run, show, small_sizes

# Where a safeguard's race is rare among all seeds, only the seeds of one focus are searched.
FOCUS = {
    "the placeholder goes in before the archive is read": "loads",
    "only a first try skips the archive": "minted ids",
    "a refusal that was not checked is in doubt": "retries",
    "the losing side's commits are rescued": "rescues",
    "a sweep spares later generations": "deletes",
}
# To save time, the search begins with a seed that has shown the fault before.
LIKELY = {
    "a rescue sets aside what has changed since": [187],
    "eviction removes only the head that it flushed": [121],
    "a block goes only once the head has its revision": [131],
    "the placeholder goes in before the archive is read": [5256],
    "the janitor flushes and evicts what dead writers left": [60],
    "a repeat is reported only from the archive": [112],
    "the losing side's commits are rescued": [1181],
    "a local copy is checked by tip, not by version": [56],
}
# These need so many steps in one order that a forced schedule shows them instead.
FORCED = {
    "each placeholder is a fresh one": test_schedules.test_a_stale_load_cannot_use_a_later_loads_placeholder,
    "a flush waits out a placeholder": test_schedules.test_a_load_that_began_before_a_tombstone_installs_nothing,
    "and so is one that catches up from the head alone": test_first_try.test_a_local_copy_from_a_lost_chain_is_no_start,
    "in all of a chain that it has not seen": (
        test_first_try.test_a_commit_that_is_rescued_to_an_earlier_version_is_found_there
    ),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "seeds"), [(Run, 300), (RewriteRun, 100)])
def test_every_promise_holds(kind, seeds):
    counts = Counter()
    with small_sizes():
        for seed in range(seeds):
            run = kind(seed)
            assert run.play() is None, show(run, last=25)
            counts.update(run.counts())
    assert min(counts.values()) > 0, "these runs did not reach every mechanism"


def test_a_seed_gives_one_exact_run_in_any_process():
    def schedule(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-m", "tests.sim", "--seed", "49"], env=environment)

    first = schedule("1")
    assert first.count(b"FAULT") > 10
    assert schedule("2") == first


@pytest.mark.timeout(600)
@pytest.mark.parametrize("safeguard", [name for name in MUTANTS if name not in FORCED])
def test_it_notices_a_missing_safeguard(safeguard):
    seeds = range(2000)
    if safeguard in FOCUS:
        seeds = range(list(FOCUSES).index(FOCUS[safeguard]), 2000 * FOCUS_CYCLE, FOCUS_CYCLE)
    with small_sizes():
        with without(safeguard):
            seed = next((seed for seed in [*LIKELY.get(safeguard, ()), *seeds] if Run(seed).play()), None)
        assert seed is not None
        assert Run(seed).play() is None, "it fails with the safeguard too"


@pytest.mark.parametrize("safeguard", FORCED)
def test_a_forced_schedule_notices_a_missing_safeguard(safeguard):
    with without(safeguard), pytest.raises(AssertionError):
        FORCED[safeguard]()
