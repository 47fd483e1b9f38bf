"""Fitting a commit from the losing side of a grid fault onto the chain that won."""

from gridctx.chain.commit import RESCUED, Commit, read_ops, write_ops
from gridctx.errors import CorruptError
from gridctx.values.ops import APPEND, MESSAGES, Document, Op, growth, guards


def rescue(commit: Commit, document: Document) -> Commit:
    """Return the commit as it applies to `document`, with the same id.

    Its new messages are always appended. Its other operations stand or fall together: if anything that they replace
    has changed since, all are set aside. They then stay in the commit, for the history, and are not applied.
    """
    applied, meta = commit.ops, commit.meta
    try:
        if guards(document, commit.ops) != [op.guard for op in commit.ops]:
            applied = [op for op in commit.ops if _appends_messages(op)]
            set_aside = read_ops(meta.get("set_aside", []))  # it may have been rescued before
            set_aside += [op for op in commit.ops if not _appends_messages(op)]
            meta = meta | {"set_aside": write_ops(set_aside)}
        grown = growth(document, applied)
    except (LookupError, TypeError):
        raise CorruptError("a stored commit does not fit what it claims to replace") from None
    return commit._replace(flags=commit.flags | RESCUED, growth=grown, ops=applied, meta=meta)


def _appends_messages(op: Op) -> bool:
    return op.kind == APPEND and op.path == MESSAGES
