"""Reading boxes of an array that is stored as a regular grid of chunks, whichever format holds them."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, Shape, grow, within
from streampca.errors import DataError, StreamPCAError
from streampca.formats.base import MAX_POSITIONS, Header, decoded_dtype
from streampca.formats.binary import box_io
from streampca.formats.chunked.codecs import DAMAGE, Bytes, Codecs, check_size, scratch
from streampca.system.files import read_at, read_into

Position = tuple[int, ...]
"""A chunk's place in the grid."""
Extent = tuple[int, int, int]
"""Bytes not yet read: an open descriptor, an offset and a size."""
Chunk = tuple[Position, Extent | Bytes | None, Codecs]
"""A chunk's position, its stored bytes (None if it is absent) and the codecs that decode them."""

PLAIN = Codecs()
"""No compression, shuffle or checksum."""
BATCH = 1024
"""How many chunks are kept track of at once, so that memory does not grow with the box."""
_SMALL_BYTES = 64 << 10  # up to this size, reading a chunk whole and copying it is the fastest way
_LARGE_BYTES = 4 << 20  # from this size, an uncompressed chunk is read in parts, like an array with no chunks
_LIBRARY_TILE_BYTES = 4 << 20
_LIBRARY_TILE_CHUNKS = 256  # the libraries keep kilobytes for each chunk of a request
_BOOKKEEPING_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    """How an array is cut into chunks, and what one holds."""

    shape: Shape
    chunk: Shape
    dtype: np.dtype[Any]
    """The type as it is stored, with its byte order."""
    fill: Any
    """The value that an absent chunk reads as."""
    order: Shape
    """The axes within a chunk, slowest first."""
    codecs: Codecs | None
    """None if only the format's library can decode a chunk."""

    @functools.cached_property
    def grid(self) -> Shape:
        """How many chunks there are along each axis."""
        return tuple(-(-size // step) for size, step in zip(self.shape, self.chunk, strict=True))

    @functools.cached_property
    def stored_chunk(self) -> Shape:
        """A chunk's shape with its axes in the stored order."""
        return tuple(self.chunk[axis] for axis in self.order)

    @functools.cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    def ranges(self, box: Box) -> list[range]:
        """Return the positions of the chunks that `box` touches, along each axis."""
        return [range(p.start // step, -(-p.stop // step)) for p, step in zip(box, self.chunk, strict=True)]

    def library_tile(self) -> Shape:
        """Return the shape of the largest box that h5py or zarr-python is asked for at once."""
        elements = _LIBRARY_TILE_BYTES // self.dtype.itemsize
        if math.prod(self.chunk) > 1:
            elements = min(elements, _LIBRARY_TILE_CHUNKS * math.prod(self.chunk))
        return grow(self.chunk, self.shape, self.order, elements)

    def header(self, name: str, *, seekable: bool = True, **known: Any) -> Header:
        """Make the header of an array with this layout, with the time and the memory that reading it takes.

        `seekable` says that chunks are in local files, so that part of an uncompressed one can be read. `known` are
        further fields of the header.
        """
        if math.prod(self.shape) >= 1 << 62:
            raise DataError(f"{name}: its header claims the impossible shape {self.shape}; restore it from a copy")
        unit = tuple(max(1, min(step, size)) for step, size in zip(self.chunk, self.shape, strict=True))
        if self.codecs is None:
            cost = costs.READ_BY_LIBRARY + costs.LIBRARY_CALL / self.chunk_bytes * (math.prod(unit) > 1)
            memory = 2 * math.prod(self.library_tile()) * self.dtype.itemsize
            memory += 3 * max(self.chunk_bytes, _LIBRARY_TILE_BYTES)
        else:
            cost = self.codecs.cost + (10e-6 if self.codecs.compressor else 4e-6) / self.chunk_bytes
            memory = (2 + self.codecs.copies) * self.chunk_bytes
        if self.codecs == PLAIN and seekable:
            memory = box_io.STAGING_BYTES
            large = self.chunk_bytes >= _LARGE_BYTES and max(self.shape) <= MAX_POSITIONS
            if large or math.prod(self.grid) <= 1:
                unit, cost = (1,) * len(unit), PLAIN.cost
        return Header(
            name=name,
            shape=self.shape,
            dtype=decoded_dtype(self.dtype, name),
            chunks=unit,
            order=self.order,
            axes=(None,) * len(unit),
            read_cost=cost,
            read_memory=memory + _BOOKKEEPING_BYTES,
            **{"fill": float(self.fill), **known},
        )


def product(ranges: Sequence[range]) -> Iterator[Position]:
    """Yield every position in `ranges`, as `itertools.product` does, but in batches so that memory stays flat."""
    pieces = [[whole[start : start + BATCH] for start in range(0, len(whole), BATCH)] for whole in ranges]
    return itertools.chain.from_iterable(itertools.starmap(itertools.product, itertools.product(*pieces)))


def load(stored: Extent | Bytes) -> Bytes:
    """Return the bytes of `stored`, reading them if it is an extent. They are valid until this thread's next call."""
    if type(stored) is not tuple:
        return stored
    descriptor, offset, size = stored
    if size <= _SMALL_BYTES and len(data := read_at(descriptor, offset, size)) == size:
        return data
    if offset + size > (end := os.fstat(descriptor).st_size):  # before allocating what a damaged index asks for
        raise EOFError(f"the file ends at byte {end:,}, before its data does")
    buffer = scratch("stored", size).data
    read_into(descriptor, offset, buffer)
    return buffer


def assemble(name: str, layout: Layout, chunks: Iterable[Chunk], box: Box, out: NDArray[Any]) -> None:
    """Decode `chunks`, which are those that `box` touches in any order, into `out`, casting if needed."""
    dtype = np.dtype(np.uint8) if layout.dtype.kind == "b" else layout.dtype
    cuts = [_Cuts(side, step) for side, step in zip(box, layout.chunk, strict=True)]
    parts = [_Cuts(side, step, in_chunk=True) for side, step in zip(box, layout.chunk, strict=True)]
    aligned = not any(side.start % step or side.stop % step for side, step in zip(box, layout.chunk, strict=True))
    small = layout.chunk_bytes <= _SMALL_BYTES
    if small:  # one buffer and one view for all of them: making arrays would cost more than copying
        target = scratch("decoded", layout.chunk_bytes)
        memory, values = target.data, _as_chunk(layout, dtype, target)

    for position, stored, codecs in chunks:
        cut = tuple(map(getitem, cuts, position))
        try:
            if stored is None:
                out[cut] = layout.fill
            elif small:
                if (decoded := codecs.decode(load(stored), target)) is not target:
                    memory[:] = decoded
                out[cut] = values if aligned else values[tuple(map(getitem, parts, position))]
            else:
                _read_large(layout, dtype, stored, codecs, tuple(map(getitem, parts, position)), out[cut])
        except (*DAMAGE, MemoryError) as error:
            raise damaged(name, f"chunk {position}", error) from error


def _read_large(
    layout: Layout, dtype: np.dtype[Any], stored: Extent | Bytes, codecs: Codecs, part: Box, out: NDArray[Any]
) -> None:
    """Put `part` of one chunk into `out`, with as few copies as their layouts allow."""
    as_stored = out.transpose(layout.order)
    if type(stored) is tuple and codecs == PLAIN:
        descriptor, offset, size = stored
        check_size(size, layout.chunk_bytes)
        stored_part = tuple(part[axis] for axis in layout.order)
        box_io.read_box(descriptor, offset, layout.stored_chunk, dtype, stored_part, as_stored)
        return
    in_place = out.shape == layout.chunk and out.dtype == dtype and as_stored.flags.c_contiguous
    target = as_stored.reshape(-1).view(np.uint8) if in_place else scratch("decoded", layout.chunk_bytes)
    decoded = codecs.decode(load(stored), target)
    if not (in_place and decoded is target):
        out[...] = _as_chunk(layout, dtype, decoded)[part]


def _as_chunk(layout: Layout, dtype: np.dtype[Any], decoded: Bytes) -> NDArray[Any]:
    """View decoded bytes as one chunk, with its axes in the array's order."""
    axes = [layout.order.index(axis) for axis in range(len(layout.order))]
    return np.ndarray(layout.stored_chunk, dtype, decoded).transpose(axes)


class _Cuts(dict[int, slice]):
    """A cache of the slice that a box shares with the chunk at each position along one axis.

    The slices count from the box's start, or from the chunk's if `in_chunk`.
    """

    def __init__(self, part: slice, step: int, in_chunk: bool = False) -> None:
        self.part, self.step, self.in_chunk = part, step, in_chunk

    def __missing__(self, position: int) -> slice:
        if len(self) > BATCH:
            self.clear()
        start = position * self.step
        origin = start if self.in_chunk else self.part.start
        cut = slice(max(start, self.part.start) - origin, min(start + self.step, self.part.stop) - origin)
        self[position] = cut
        return cut


def read_through_library(
    name: str, layout: Layout, get: Callable[[Box], Any], box: Box, out: NDArray[Any], tile: Shape | None = None
) -> None:
    """Fill `out` by asking a library for a few chunks at a time, since it allocates all that it is asked for."""
    for part in Grid(box, tile or layout.library_tile()):
        try:
            out[within(part, box)] = get(part)
        except StreamPCAError:
            raise
        except Exception as error:  # each codec has exceptions of its own
            if tile is None and math.prod(layout.chunk) > 1:  # the libraries do not say which chunk it was
                read_through_library(name, layout, get, part, out[within(part, box)], layout.chunk)
            position = tuple(touched.start for touched in layout.ranges(part))
            raise damaged(name, f"chunk {position}", error) from error


def damaged(name: str, place: str, cause: object) -> DataError:
    return DataError(f"{name}: {place} is damaged: {cause}. Restore it from a copy, or wait until it is fully written")


def as_positions(flat_positions: Sequence[int], layout: Layout) -> NDArray[np.int64]:
    """Turn positions that were listed one after another into an array of shape (count, axes)."""
    return np.asarray(flat_positions, np.int64).reshape(-1, len(layout.shape))
