import os
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest

from tests.faults import test_first_try, test_schedules
from tests.replies import test_faults, test_stopping
from tests.sim.mutants import MUTANTS, REPLY_MUTANTS, without
from tests.sim.replies import ReplyRun
from tests.sim.rewrites import RewriteRun
from tests.sim.run import FOCUS_CYCLE, FOCUSES, Run, show, small_sizes
from tests.turns import test_durability

# A seed that has shown the fault. Should a change make it miss, later seeds of the same focus are searched.
LIKELY = {
    "a head of an earlier epoch is checked against the archive": 166,
    "so is one that is not confirmed": 2320,
    "so is any, once the lease has run out": 184,
    "a replica notices another incarnation of the grid": 201,
    "a writer past the grid waits for the epoch to be retired": 1281,
    "which takes a lease": 1323,
    "an append names the claim": 2600,
    "a replica gives up a grid that fails": 2,
    "a commit from the grid's cache is checked by its tip": 11,
    "a reader that misses a block flushes": 206,
    "a snapshot carries the keys": 250,
    "a durable commit waits for the archive": 321,
    "and checks that the archive took its chain": 280,
    "a commit that is found is acknowledged only from the archive": 3,
    "a turn that changes nothing waits for what it read": 50,
    "a compare-and-set is against the bytes read": 28,
    "a retry looks for its commit": 321,
    "it looks in newer blocks too": 7,
    "so does a flush": 167,
    "a commit in doubt is never refused": 323,
    "a commit belongs to its generation": 5,
    "a commit has only what changed": 8,
    "a strict turn is not merged": 168,
    "expect is checked at the opening": 48,
    "create=False needs a context": 72,
    "a locked commit is refused after another's": 486,
    "even if that has let go": 1926,
    "a row is replaced on condition of its revision": 0,
    "the grid's head stands only if the archive's is its prefix": 26211,
    "a head stays unflushed until all its commits are in the archive": 609,
    "a writer keeps its commits": 52,
    "the losing side's commits are rescued": 1534,
    "but not those that the archive has": 9,
    "nor those of archive durability": 1534,
    "nor those from before a delete": 569,
    "a rescue sets aside what has changed since": 52,
    "and with it the rest of the commit": 52,
    "the janitor flushes what dead writers left": 1053,
    "eviction removes only the head that it flushed": 535,
    "a block goes only once the head has its revision": 1295,
    "a large commit is spared until a head names it": 365,
    "a sweep spares later generations": 6404,
    "a delete brings its tombstone to the grid": 28,
    "a delete empties the cache of blocks": 32,
    "a delete removes the blocks": 1,
    "the janitor sweeps a second time": 182,
    "all who end a reply look for its last commit": 3,
    "a follower waits for the archive": 10,
    "the stored text is given from a follower's offset": 4,
    "the last commit has a whole deadline": 124,
    "a delete removes the logs": 31,
}
# These need so many steps in one order, or so many seeds, that a forced schedule shows them instead.
FORCED = {
    "a local copy is checked by tip, not by version": test_first_try.test_a_local_copy_from_a_lost_chain_is_no_start,
    "and so is one that catches up from the head alone": test_first_try.test_a_local_copy_from_a_lost_chain_is_no_start,
    "so is a repeat": partial(test_schedules.test_borrowed_key, found_at="open", durability="grid"),
    "and runs again if that is lost": test_durability.test_an_update_runs_again_if_the_grid_loses_what_it_has_read,
    "in all of a chain that it has not seen": (
        test_first_try.test_a_commit_that_is_rescued_to_an_earlier_version_is_found_there
    ),
    "an append names the tip": test_schedules.test_an_append_from_another_fork_of_the_same_length_is_refused,
    "a log is closed before its text is stored": (
        test_faults.test_nobody_sees_a_chunk_that_comes_while_a_reply_is_ended_in_its_writers_place
    ),
    "a stop marks only its own reply's lock": (
        test_stopping.test_a_stop_that_stalls_until_the_next_reply_has_begun_does_not_hit_that
    ),
    "a late retry stops no later reply": partial(
        test_stopping.test_a_late_retry_neither_stops_a_later_reply_nor_waits_for_it, if_busy="stop"
    ),
    "only a log that its writer has closed is complete": (
        test_faults.test_followers_get_the_rest_if_a_writer_whose_log_was_closed_makes_the_last_commit
    ),
    "the janitor sees to the replies of dead writers": partial(
        test_faults.test_the_janitor_stores_a_dead_writers_text_that_nobody_follows, question="Where?"
    ),
    "so does a redaction": test_stopping.test_a_redaction_reaches_text_that_only_the_log_has,
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "seeds"), [(Run, 300), (RewriteRun, 100), (ReplyRun, 80)])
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
        return subprocess.check_output([sys.executable, "-m", "tests.sim", "--seed", "26"], env=environment)

    first = schedule("1")
    assert first.count(b"FAULT") > 10
    assert schedule("2") == first


def seeds_like(seed):
    has_focus = seed % FOCUS_CYCLE < len(FOCUSES)
    step = FOCUS_CYCLE if has_focus else 1
    return range(seed, seed + 2000 * step, step)


def breaks(promise, run):
    return getattr(run.play(), "promise", None) is promise


@pytest.mark.timeout(600)
@pytest.mark.parametrize("safeguard", [name for name in MUTANTS | REPLY_MUTANTS if name not in FORCED])
def test_without_a_safeguard_the_promise_that_it_keeps_is_broken(safeguard):
    promise = (MUTANTS | REPLY_MUTANTS)[safeguard][0]
    kind = ReplyRun if safeguard in REPLY_MUTANTS else Run
    with small_sizes():
        with without(safeguard):
            seed = next((seed for seed in seeds_like(LIKELY[safeguard]) if breaks(promise, kind(seed))), None)
        assert seed is not None
        assert kind(seed).play() is None, "it fails with the safeguard too"


@pytest.mark.parametrize("safeguard", FORCED)
def test_a_forced_schedule_notices_a_missing_safeguard(safeguard):
    with without(safeguard), pytest.raises(AssertionError):
        FORCED[safeguard]()
