"""Sealing: moving a head's commits into blocks, merging blocks, and adding a snapshot."""

from typing import NamedTuple

from gridctx.chain import record
from gridctx.chain.block import Block, BlockRef, commit_block, make_block
from gridctx.chain.commit import Commit
from gridctx.chain.head import Head, Span
from gridctx.chain.sealing import group, needs_snapshot
from gridctx.turns.blocks import Blocks
from gridctx.turns.local import Local
from gridctx.turns.reader import Reader
from gridctx.values.ops import message_growth


class Sealed(NamedTuple):
    head: Head
    blocks: list[Block]
    """The new ones, not yet stored."""


async def seal(blocks: Blocks, local: Local, key: str, head: Head, revision: int) -> Sealed:
    """Return the head with every commit sealed, to be written to the archive at `revision`."""
    reader = Reader(blocks, key, head)
    parts = list(head.spans)
    messages = head.spans[-1].messages if head.spans else 0
    for data, entry in zip(head.commits, await reader.entries(head.sealed), strict=True):
        messages += message_growth(Commit.decode(entry.body).ops)
        ref = data if isinstance(data, BlockRef) else BlockRef("", 0, len(entry.body))
        parts.append(Span(ref, entry.version, entry.tip, messages))

    spans, made = [], []
    for run in group([part.ref.size for part in parts], len(head.spans)):
        last = parts[run[-1]]
        if len(run) > 1 or not last.ref.pieces:
            entries = await reader.entries(parts[run[0] - 1].version if run[0] else 0, last.version)
            made.append(commit_block([entry.body for entry in entries], head.generation, revision))
            last = last._replace(ref=made[-1].ref)
        spans.append(last)

    sealed = head.sealed_as(tuple(spans), head.snapshot)
    if needs_snapshot(sealed):
        state = await reader.state(local.get(key))
        made.append(make_block(record.Kind.SNAPSHOT, state.to_snapshot(), head.generation, revision))
        sealed = sealed._replace(snapshot=spans[-1]._replace(ref=made[-1].ref))
    return Sealed(sealed, made)
