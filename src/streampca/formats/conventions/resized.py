"""Arrays that a convention says are larger or smaller than what is stored."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, overlap, whole, within
from streampca.formats.base import Array
from streampca.formats.chunked.stored_chunks import StoredChunks


class Resized(Array):
    """`array` cut to `shape`, or extended to it with NaN, for which it must hold floats."""

    def __init__(self, array: Array, shape: Shape) -> None:
        self._array = array
        chunks = tuple(max(1, min(pair)) for pair in zip(array.header.chunks, shape, strict=True))
        self.header = replace(array.header, shape=shape, chunks=chunks)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        present = overlap(box, whole(self._array.header.shape))
        if present != box and out.size:
            out[...] = np.nan
        if present:
            self._array.read(present, out[within(present, box)])
        return out

    def stored_chunks(self) -> StoredChunks | None:
        """What was added counts as stored: it is missing values, not lost chunks."""
        if (stored := self._array.stored_chunks()) is None:
            return None
        shape = self.header.shape
        starts = np.r_[stored.corners(stored.positions), np.diag(stored.shape)]
        stops = np.r_[stored.corners(stored.positions + 1), [shape] * len(shape)]
        return StoredChunks.covering(shape, np.minimum(starts, shape), np.minimum(stops, shape))

    def stamp(self) -> str | None:
        return self._array.stamp()
