"""Adapters that bring other libraries' arrays under the `Array` contract."""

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
from streampca.formats.base import Array, Header, decoded_dtype
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import explained_in_library
from streampca.formats.geometry import Geometry
from streampca.model import Coordinate

_PIECE_BYTES = 4 << 20
_COPIES = 4  # a library may hold a piece as stored, inflated, masked and scaled
_SMALL_BLOCK = 1 << 20  # values; each look at the chunks around a gap computes a whole block, before there is a plan


class AnnotatedArray(Array):
    """Another array's values, with the axis names, coordinates and geometry that it lacks."""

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
    """Any object that gives values when it is sliced, such as a netCDF variable or nibabel's proxy.

    It is asked for a few megabytes at a time, since it allocates whatever it returns.
    """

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
        """Slice the source. A subclass overrides this if its library slices in another way."""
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
    """Open the Zarr or HDF5 array `stored` directly, in place of a Dask or xarray array that only reads it.

    `header` is that of the lazy array. Return None if `stored` is anything else, or would not give the same shape.
    """
    if type(stored).__module__.partition(".")[0] not in ("zarr", "h5py"):
        return None
    with contextlib.suppress(DataError, UsageError):  # its own library may read what we cannot
        ours = catalog.wrap(stored)
        if ours.header.shape == header.shape and "MATLAB_class" not in stored.attrs:  # we turn those round
            return ours
    return None


def chunks_behind(header: Header, stored: Any) -> StoredChunks | None:
    """Return which chunks of the Zarr or HDF5 array `stored` exist, for the lazy array with `header` that reads it.

    Return None if all do, if that is not known, or if the lazy array's blocks make it too dear to look around the gaps.
    """
    if (ours := array_behind(header, stored)) and math.prod(header.chunks) <= max(
        _SMALL_BLOCK, math.prod(ours.header.chunks)
    ):
        with contextlib.suppress(DataError):
            return ours.stored_chunks()
    return None
