"""Lazy arrays of other libraries that give values when they are sliced."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, within
from streampca.formats.base import Array, Header
from streampca.formats.files import explained_in_library
from streampca.formats.numeric import decoded_dtype

_PIECE_BYTES = 4 << 20
_COPIES = 4  # a library may hold a piece as stored, inflated, masked and scaled


class Sliced(Array):
    """Asks `source` for a few megabytes at a time, since it allocates whatever it returns."""

    def __init__(self, source: Any, name: str, dtype: np.dtype[Any], chunks: Shape, order: Shape, cost: float) -> None:
        self.source, shape, dtype = source, tuple(map(int, source.shape)), decoded_dtype(dtype, name)
        self.header = Header(
            name=name,
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            order=order,
            axes=(None,) * len(shape),
            read_cost=cost,
            read_memory=_COPIES * max(_PIECE_BYTES, math.prod(chunks) * dtype.itemsize),
        )

    def fetch(self, box: Box) -> NDArray[Any]:
        return np.asarray(self.source[box])

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        chunks = self.header.chunks
        # Pieces are whole numbers of chunks, counted from the one in which the box starts.
        starts = [part.start - part.start % step for part, step in zip(box, chunks, strict=True)]
        sides = [part.stop - start for part, start in zip(box, starts, strict=True)]
        tile = grow(chunks, sides, self.header.order, _PIECE_BYTES // out.itemsize)
        for piece in Grid(box, tile, tuple(-start for start in starts)):
            with explained_in_library(self.header.name, piece):
                out[within(piece, box)] = self.fetch(piece)
        return out
