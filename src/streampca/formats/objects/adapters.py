"""Names, coordinates and a geometry for an array that has none of its own."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, within
from streampca.errors import DataError, UsageError
from streampca.formats import catalog
from streampca.formats.base import Array, Header
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import explained_in_library
from streampca.formats.geometry import Geometry
from streampca.formats.numeric import decoded_dtype
from streampca.model import Coordinate

_PIECE_BYTES = 4 << 20
_COPIES = 4  # a library may hold a piece as stored, inflated, masked and scaled
_SMALL_BLOCK = 1 << 20  # values; each look at the chunks around a gap computes a whole block, before there is a plan


class AnnotatedArray(Array):
    def __init__(
        self,
        array: Array,
        axes: tuple[str | None, ...],
        coordinates: Mapping[int, Coordinate],
        geometry: Geometry | None = None,
    ) -> None:
        self._array, self._coordinates = array, coordinates
        time = next((axes.index(name) for name in ("time", "t") if name in axes), None)
        self.header = replace(array.header, axes=axes, time=time, geometry=geometry or {})

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        return self._array.read(box, out)

    def verify(self) -> None:
        self._array.verify()

    def stored_chunks(self) -> StoredChunks | None:
        return self._array.stored_chunks()

    def coordinate(self, axis: int) -> Coordinate | None:
        return self._coordinates.get(axis)

    def stamp(self) -> str | None:
        return self._array.stamp()


class LazyArray(Array):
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


def array_behind(header: Header, stored: Any) -> Array | None:
    """`stored` as its path gives it, if it is a Zarr or HDF5 array. `header` is of a lazy array that only reads it."""
    if type(stored).__module__.partition(".")[0] not in ("zarr", "h5py"):
        return None
    with contextlib.suppress(DataError, UsageError):  # its own library may read what we cannot
        ours = catalog.wrap(stored)
        if ours.header.shape == header.shape and "MATLAB_class" not in stored.attrs:  # we turn those round
            return ours
    return None


def chunks_behind(header: Header, stored: Any) -> StoredChunks | None:
    """Which chunks of `stored` exist, if it is known and cheap to look around the gaps through the lazy array."""
    if (ours := array_behind(header, stored)) and math.prod(header.chunks) <= max(
        _SMALL_BLOCK, math.prod(ours.header.chunks)
    ):
        with contextlib.suppress(DataError):
            return ours.stored_chunks()
    return None
