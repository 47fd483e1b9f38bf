"""One owner's vectors in memory, in segments, so that neither a new vector nor a removal copies them all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridctx.recall.index.database import Numbers, Scored, is_among
from gridctx.recall.models.bert import Matrix

_SMALL = 2048


class _Segment(NamedTuple):
    serials: Numbers
    addresses: Numbers
    vectors: Matrix

    def where(self, is_kept: np.ndarray) -> "_Segment":
        return self if is_kept.all() else _Segment(*(column[is_kept] for column in self))


class VectorCopy:
    def __init__(self, edition: int) -> None:
        self.edition, self.last_serial = edition, 0
        self._segments: list[_Segment] = []

    def add(self, serials: Numbers, addresses: Numbers, vectors: Matrix) -> None:
        if self._segments and len(self._segments[-1].serials) < _SMALL:
            last = self._segments.pop()
            serials, addresses = np.append(last.serials, serials), np.append(last.addresses, addresses)
            vectors = np.vstack([last.vectors, vectors])
        self._segments.append(_Segment(serials, addresses, vectors))
        self.last_serial = int(serials[-1])

    def keep(self, serials: Numbers, edition: int) -> None:
        serials = np.sort(serials)
        segments = (segment.where(is_among(segment.serials, serials)) for segment in self._segments)
        self._segments, self.edition = [segment for segment in segments if len(segment.serials)], edition

    def nearest(self, vector: Matrix, count: int, allowed: Numbers | None) -> Iterator[Scored]:
        for segment in self._segments:
            if allowed is not None:
                segment = segment.where(is_among(segment.addresses, allowed))
            yield Scored.best(segment.addresses, segment.vectors @ vector, count)
