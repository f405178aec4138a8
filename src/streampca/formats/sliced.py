"""Lazy arrays of other libraries that give values when they are sliced."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, within
from streampca.formats.base import Array, Header
from streampca.formats.files import explained
from streampca.formats.numeric import decoded_dtype

_PIECE_BYTES = 4 << 20
_COPIES = 4  # a library may hold a piece as stored, inflated, masked and scaled


class Sliced(Array):
    """Asks `source` for a few megabytes at a time, since it allocates whatever it returns."""

    def __init__(self, source: Any, name: str, dtype: np.dtype[Any], chunks: Shape, order: Shape, cost: float) -> None:
        self.source, shape, dtype = source, tuple(map(int, source.shape)), decoded_dtype(dtype, name)
        self._tile = grow(chunks, shape, order, _PIECE_BYTES // dtype.itemsize)
        self.header = Header(
            name=name,
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            order=order,
            axes=(None,) * len(shape),
            read_cost=cost,
            read_memory=_COPIES * math.prod(self._tile) * dtype.itemsize,
        )

    def fetch(self, box: Box) -> NDArray[Any]:
        return np.asarray(self.source[box])

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        with explained(self.header.name):
            for piece in Grid(box, self._tile):
                out[within(piece, box)] = self.fetch(piece)
        return out
