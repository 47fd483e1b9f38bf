"""BM25 with neighbouring turns. An answer rarely repeats its question's words, but the turn before it often does.

This is BM25F, with a chunk's neighbours as further fields. They are added at the search, so a turn rewrites nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from gridctx.recall.index.database import NOTHING, Numbers, Scored, is_among
from gridctx.recall.index.postings import ALONE, CODE_BITS, CODES, COUNTS, LENGTHS
from gridctx.recall.models.bert import Matrix

K1, B = 0.9, 0.4
NEIGHBOURS = {-2: 0.25, -1: 0.5, 0: 1.0, 1: 0.25, 2: 0.25}
"""The weight of a word, by how far after the chunk it stands."""
_SEEDS = 300


def score(lists: Sequence[Numbers], chunks: int, length: int, count: int, allowed: Numbers | None) -> Scored:
    """Return the best addresses for the sorted postings of some terms, in `chunks` chunks of `length` terms in all.

    Some may lie just past the end of a conversation.
    """
    if not (lists := [each for each in lists if len(each)]):
        return NOTHING
    shares = (COUNTS / (1 - B + B * LENGTHS * chunks / max(length, 1))).astype(np.float32)
    rarities = [math.log(1 + (max(chunks - len(each), 0) + 0.5) / (len(each) + 0.5)) for each in lists]
    offsets, weights = np.array(list(NEIGHBOURS)), np.array(list(NEIGHBOURS.values()), np.float32)

    seeds = _seeds(lists, rarities, _saturate(shares), max(_SEEDS, count), allowed)
    candidates = np.unique(_around(seeds, -offsets))
    candidates = candidates[(candidates >= 0) if allowed is None else is_among(candidates, allowed)]
    windows = _around(candidates, offsets)
    scores = np.zeros(len(candidates), np.float32)
    for postings, rarity in zip(lists, rarities, strict=True):
        found = postings.take(np.searchsorted(postings, windows << CODE_BITS), mode="clip")
        near = np.where(found >> CODE_BITS == windows, shares[found & CODES], 0)
        scores += rarity * _saturate(np.einsum("ij,j", near, weights))  # `@` can warn of a NaN that is not there
    return Scored.best(candidates, scores, count)


def _saturate(shares: Matrix) -> Matrix:
    return shares / (shares + np.float32(K1))


def _around(addresses: Numbers, offsets: Numbers) -> Numbers:
    """Return a row for each address, with -1 where it can have no neighbour."""
    own = addresses[:, None]
    is_near = (offsets == 0) | ((own | own + offsets) & ALONE == 0)
    return np.where(is_near, own + offsets, -1)


def _seeds(
    lists: Sequence[Numbers], rarities: Sequence[float], gains: Matrix, count: int, allowed: Numbers | None
) -> Numbers:
    """Return the best chunks by their own words. Each posting's code becomes its score, so one sort adds them up."""
    codes = [np.ceil(gains * (CODES * rarity / max(rarities))).astype(np.int64) for rarity in rarities]
    merged = np.concatenate([each & ~CODES | code[each & CODES] for each, code in zip(lists, codes, strict=True)])
    merged.sort()
    addresses = merged >> CODE_BITS
    lasts = np.append(np.flatnonzero(addresses[1:] != addresses[:-1]), len(merged) - 1)
    addresses, sums = addresses[lasts], np.diff(np.cumsum(merged & CODES)[lasts], prepend=0)
    if allowed is not None:
        reach = max(map(abs, NEIGHBOURS))
        is_near = np.searchsorted(allowed, addresses - reach) < np.searchsorted(allowed, addresses + reach, "right")
        addresses, sums = addresses[is_near], sums[is_near]
    best: Numbers = addresses[np.argpartition(sums, -count)[-count:]] if len(sums) > count else addresses
    return best
