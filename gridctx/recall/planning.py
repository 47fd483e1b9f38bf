"""From what the index has of a source, and the entries that it has now, to the chunks to remove and to add. No I/O."""

import json
from collections import Counter
from collections.abc import Sequence

from gridctx import TooLargeError
from gridctx.recall.arguments import facts_of
from gridctx.recall.chunks import Cutter
from gridctx.recall.entries import Entry
from gridctx.recall.index.chunk_rows import Chunk
from gridctx.recall.index.postings import ALONE, span_of
from gridctx.recall.index.sources import Placed, Source
from gridctx.recall.terms import terms_of, terms_of_time
from gridctx.values.times import to_datetime

MOST_CHUNKS = 250_000


def still_right(source: Source, entries: Sequence[Entry]) -> list[Placed]:
    """Return the chunks that can stay. Positions that stand alone only rise, so in the end they are all renewed."""
    digests, first = {entry.digest for entry in entries}, span_of(source.number)[0]
    is_worn = bool(source.chunks) and source.chunks[-1].address - first - ALONE > ALONE - MOST_CHUNKS
    return [chunk for chunk in source.chunks if chunk.entry in digests and not is_worn]


def cut(source: Source, kept: Sequence[Placed], entries: Sequence[Entry], cutter: Cutter) -> list[Chunk]:
    """Return the chunks of new entries, which all have a time. It takes a while."""
    first = span_of(source.number)[0]
    next_address = {True: first, False: first + ALONE}
    for placed in kept:
        next_address[placed.message_index is not None] = placed.address + 1
    chunks: list[Chunk] = []
    for entry in entries:
        assert entry.time is not None
        is_message = entry.message_index is not None
        shared = [*facts_of(json.loads(entry.metadata)), *terms_of_time(to_datetime(entry.time))]
        for text in cutter.cut(entry.text, as_read(entry.label, "")):
            terms = terms_of(as_read(entry.label, text))
            row = entry.digest, entry.message_index, entry.time, len(terms), entry.label, entry.metadata
            data = text.encode(errors="surrogatepass")
            chunks.append(Chunk(next_address[is_message], *row, data, Counter(terms + shared)))
            next_address[is_message] += 1
        if len(kept) + len(chunks) > MOST_CHUNKS:
            raise TooLargeError(f"a context can have {MOST_CHUNKS} chunks in the index")
    return chunks


def as_read(label: str, text: str) -> str:
    """Return a chunk as models get it."""
    return f"{label}: {text}" if label else text
