"""The store with one safeguard taken out, by rewriting one function. The simulator has to notice each."""

import inspect
import textwrap
from contextlib import contextmanager
from types import CodeType

from gridctx.tiers.loader import Loader
from gridctx.tiers.shared import Tiers
from gridctx.tiers.writer import Writer
from gridctx.turns.terms import Terms
from gridctx.turns.write import Write

from gridctx.chain import block, rescue
from gridctx.chain.head import Head
from gridctx.chain.state import State
from gridctx.flush.flush import Flush
from gridctx.flush.flusher import Flusher
from gridctx.flush.reconcile import Reconciler
from gridctx.lifecycle.janitor import Janitor
from gridctx.lifecycle.remover import Remover
from gridctx.tiers.blocks import Blocks
from gridctx.tiers.reader import Reader
from gridctx.turns import lock
from gridctx.turns.lock import Lock
from gridctx.turns.opening import Opening
from gridctx.turns.replica import Replica
from gridctx.values import diff

MUTANTS = {
    # Reading
    "a local copy is checked by tip, not by version": (
        Reader.state,
        "and await self.tip_at(start.version) == start.tip",
        "",
    ),
    "and so is one that catches up from the head alone": (
        State.caught_up,
        "head.tip_at(self.version) != self.tip",
        "self.version > head.version",
    ),
    "each placeholder is a fresh one": (Loader.claim, "self._tiers.runtime.nonce()", 'b""'),
    "the placeholder goes in before the archive is read": (
        Loader._load,
        "if standing is None:",
        "if standing is None and [early := await tiers.read_rows.one(key)]:",
        "row = await tiers.read_rows.one(key)",
        "row = early if 'early' in locals() else await tiers.read_rows.one(key)",
    ),
    "only a first try skips the archive": (
        Write._first_guess,
        "if is_secret and is_secret():",
        "if len(self._key) > 32:",
        "claimed if is_secret() else None",
        "claimed",
    ),
    "a reader that misses a block flushes": (
        Replica._catch_up_with_blocks,
        "flushed = await self.flusher.flush(key)",
        "raise missed",
    ),
    "a snapshot carries the keys": (State.to_snapshot, "self.keys", "{}"),
    # Writing
    "a compare-and-set is against the bytes read": (
        Writer._replace,
        "old.data",
        "await self._tiers.grid.get(key) or old.data",
    ),
    "a retry looks for its commit": (Write._find, "if turn_key.given or not is_first:", "if turn_key.given:"),
    "in all of a chain that it has not seen": (Write._find, "clear if head.tip_at(clear) == tip else 0", "clear"),
    "a refused first try is looked for": (Write.try_alone, "self._tries.floor = terms", "_ = terms"),
    "it looks in newer blocks too": (Reader.version_of, "or after >= self.head.sealed", "or True"),
    "so does a flush": (Reader.ids, "if after < sealed:", "if False:"),
    "a refusal that was not checked is in doubt": (Write.land, "if sending.is_unconfirmed:", "if False:"),
    "a commit in doubt is never refused": (Write.land, "if self._tries.in_doubt and", "if False and"),
    "another call's commit is acknowledged only from the archive": (
        Write._land,
        "if not await replica.is_archived(",
        "if is_own and not await replica.is_archived(",
    ),
    "a repeat is reported only from the archive": (Opening._open, "if await replica.is_archived(", "if True or ("),
    "archive durability checks that the flush took its commit": (
        Replica.is_archived,
        "return archived.generation ==",
        "return True or archived.generation ==",
    ),
    "a commit belongs to its generation": (
        Write._edit,
        "if head.generation > terms.generation:",
        "terms.generation = max(terms.generation, head.generation)\n    if False:",
    ),
    "a writer keeps its commits": (Flusher._flush_now, "[kept for _, kept in waiting]", "[]"),
    "a commit has only what changed": (
        diff._diff_lists,
        "ops.append(Op(APPEND, path, items))",
        "ops += [Op(APPEND, path, items), Op(SPLICE, path, old, 0, 0, len(old))][: 1 + (start > 0)]",
    ),
    "a full head takes no commit": (Flusher.check_room, "if head.unsealed_bytes >=", "if False and 0 >="),
    "a strict turn is not merged": (
        Terms.check,
        "if self.exact_tip is not None",
        "if self.reruns and self.exact_tip is not None",
    ),
    "expect is checked at the opening": (Opening.run, "if options.expect and", "if False and"),
    "create=False needs a context": (Opening._admit, "if self._options.create is False and", "if False and"),
    # The lock
    "a locked commit is refused under another's token": (
        Lock.is_kept,
        "return not is_taken",
        "return True or not is_taken",
    ),
    "or after another token's commit": (lock.is_unbroken, "head.fence == fence", "True"),
    # Flushing
    "the archive's head is written on condition of its revision": (
        Tiers.write_head,
        "row = Row(",
        "after = await self.read_rows.one(key)\n    row = Row(",
    ),
    "the grid's head stands only if the archive's is its prefix": (
        Head.extends,
        "self.tip_at(other.version) == other.tip",
        "self.version >= other.version",
    ),
    "the losing side's commits are rescued": (
        Reconciler.run,
        "*await self._losing_side(key, grid, archived), ",
        "",
    ),
    "but not those that the archive has": (Reconciler.missing, "if one.id not in present:", "if True:"),
    "nor those of archive durability": (
        Reconciler._losing_side,
        "if not entry.decode().flags & AWAITS_ARCHIVE:",
        "if True:",
    ),
    "nor those from before a delete": (Reconciler.missing, "if one.generation >= head.generation", ""),
    "a rescue sets aside what has changed since": (
        rescue.rescue,
        "op.guard == guard",
        "op.kind < 2 or op.guard == guard",
    ),
    "a flush puts its result in the grid": (
        Flush._attempt,
        "if not await tiers.grid.replace_if_same(key, data, seen.data):",
        "if False:",
    ),
    # Blocks
    "a block goes only once the head has its revision": (block.is_abandoned, "int(parts[1]) <= revision", "True"),
    "a large commit is spared until a head names it": (block.is_abandoned, "+ LARGE_COMMIT_GRACE <", "<="),
    "a sweep spares later generations": (block.is_abandoned, "int(born_in) < generation", "True"),
    # The janitor
    "eviction removes only the head that it flushed": (
        Remover.evict,
        "remove_if_same(key, seen.data)",
        'remove_if_same(key, await tiers.grid.get(key) or b"")',
    ),
    "the janitor flushes and evicts what dead writers left": (Janitor._scan, "if not self._is_on_duty():", "if True:"),
    # Deleting
    "a tombstone is written even if nothing was found": (
        Remover.delete,
        "elif not head.deleting:",
        "elif not head.deleting or not head.version:",
    ),
    "a delete flushes its tombstone to the grid": (
        Remover._clear_up,
        "await self._flusher.flush(key)",
        "type('Flushed', (), {'row': await self._tiers.read_rows.one(key)})",
    ),
    "a flush waits out a placeholder": (
        Flush._attempt,
        "if data is not None and is_placeholder(data):",
        "data = None if data and is_placeholder(data) else data\n    if False:",
    ),
    "a delete empties the cache of blocks": (Blocks.remove, "await self._tiers.grid.remove_blocks(key, names)", "pass"),
    "a delete removes the blocks": (Remover._clear_up, "await self._blocks.sweep(key, flushed.row)", "pass"),
}


@contextmanager
def without(safeguard):
    function, *edits = MUTANTS[safeguard]
    source = textwrap.dedent(inspect.getsource(function))
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert source.count(old) == 1, f"{function.__qualname__} has changed; mend the mutant for {safeguard!r}"
        source = source.replace(old, new)
    module = compile(source, f"<without: {safeguard}>", "exec")
    original = function.__code__
    function.__code__ = next(c for c in module.co_consts if isinstance(c, CodeType) and c.co_name == original.co_name)
    try:
        yield
    finally:
        function.__code__ = original
