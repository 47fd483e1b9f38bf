"""Sealing: moving a head's commits into blocks, merging blocks, and adding a snapshot."""

from typing import NamedTuple

from gridctx.chain import record
from gridctx.chain.block import Block, BlockRef, commit_block, make_block
from gridctx.chain.head import Head, Span
from gridctx.chain.sealing import group, needs_snapshot
from gridctx.tiers.blocks import Blocks
from gridctx.tiers.local import Local
from gridctx.tiers.reader import Reader
from gridctx.values.ops import message_growth


class Sealed(NamedTuple):
    head: Head
    blocks: list[Block]
    """The new ones, not yet stored."""


async def seal(blocks: Blocks, local: Local, key: str, head: Head, revision: int) -> Sealed:
    """Return the head with every commit sealed, to be written to the archive at `revision`."""
    reader = Reader(blocks, key, head)
    unsealed = await reader.entries(head.sealed)
    spans = list(head.spans[: bool(head.oldest)])  # the ids of trimmed commits stay a block of their own
    sealed_spans = head.spans[len(spans) :]
    count = len(sealed_spans)
    runs = group([span.ref.size for span in sealed_spans] + [len(entry.body) for entry in unsealed], count)

    made = []
    for run in runs:
        after, messages = (spans[-1].version, spans[-1].messages) if spans else (0, 0)
        old = sealed_spans[run.start : run.stop]
        new = unsealed[max(run.start - count, 0) : max(run.stop - count, 0)]
        if run is runs[-1]:  # usually the only one with new commits, which then need no decoding
            messages = head.messages
        else:
            messages = (old[-1].messages if old else messages) + sum(message_growth(e.decode().ops) for e in new)
        ref = old[0].ref if old else head.commits[run.start - count]
        if len(run) > 1 or not isinstance(ref, BlockRef):
            entries = (await reader.entries(after, old[-1].version) if old else []) + new
            made.append(commit_block([entry.body for entry in entries], head.generation, revision))
            ref = made[-1].ref
        last = new[-1] if new else old[-1]
        spans.append(Span(ref, last.version, last.tip, messages))

    sealed = head.sealed_as(tuple(spans), head.snapshot)
    if needs_snapshot(sealed):
        state = await reader.state(local.get(key))
        made.append(make_block(record.Kind.SNAPSHOT, state.to_snapshot(), head.generation, revision))
        sealed = sealed._replace(snapshot=spans[-1]._replace(ref=made[-1].ref))
    return Sealed(sealed, made)
