"""Reading and writing boxes of an uncompressed C-ordered array in a file.

Positional reads and writes, not a memory map: mapped pages count towards the resident set, and a file that shrinks
under a map kills the process.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, within
from streampca.system.files import read_into, write_from

_CALL_BYTES = 8192  # one system call costs about as much as copying this
STAGING_BYTES = 1 << 20


def read_box(descriptor: int, offset: int, shape: Shape, dtype: np.dtype[Any], box: Box, out: NDArray[Any]) -> None:
    """Read `box` of the array of `shape` and `dtype` that starts at byte `offset` into `out`, casting if needed."""
    cover = _without_short_gaps(shape, box, dtype.itemsize)
    if cover == box and out.flags.c_contiguous and out.dtype == dtype:
        for start, stretch in _stretches(shape, box, out):
            read_into(descriptor, offset + start, stretch)
        return
    tile = grow((1,) * len(shape), shape_of(cover), range(len(shape)), STAGING_BYTES // dtype.itemsize)
    staging = np.empty(math.prod(tile), dtype)
    for part in Grid(cover, tile, tuple(-side.start for side in cover)):
        values = staging[: math.prod(shape_of(part))].reshape(shape_of(part))
        for start, stretch in _stretches(shape, part, values):
            read_into(descriptor, offset + start, stretch)
        wanted = tuple(p if c == b else b for p, c, b in zip(part, cover, box, strict=True))
        out[within(wanted, box)] = values[within(wanted, part)]


def write_box(descriptor: int, offset: int, shape: Shape, box: Box, values: NDArray[Any]) -> None:
    """Write `values` to `box` of the array of `shape` and of their dtype that starts at byte `offset`."""
    for start, stretch in _stretches(shape, box, np.ascontiguousarray(values)):
        write_from(descriptor, offset + start, stretch)


def _without_short_gaps(shape: Shape, box: Box, itemsize: int) -> Box:
    """Widen `box` along the last axes, where reading what lies between is cheaper than skipping it."""
    for axis in range(1, len(shape)):
        if math.prod(shape[axis:]) * itemsize <= _CALL_BYTES:
            return box[:axis] + tuple(slice(0, size) for size in shape[axis:])
    return box


def _stretches(shape: Shape, box: Box, values: NDArray[Any]) -> Iterator[tuple[int, memoryview]]:
    """Yield each unbroken stretch of `box`: its byte offset in the array, and its bytes in the contiguous `values`."""
    if not values.size:
        return
    sides = shape_of(box)
    inner = max((axis for axis in range(len(shape)) if sides[axis] != shape[axis]), default=0)
    strides = [math.prod(shape[axis + 1 :]) * values.itemsize for axis in range(len(shape))]
    starts = [box[inner].start * strides[inner]]
    for axis in reversed(range(inner)):
        starts = [index * strides[axis] + start for index in range(box[axis].start, box[axis].stop) for start in starts]
    data, length = values.reshape(-1).view(np.uint8).data, sides[inner] * strides[inner]
    for position, start in enumerate(starts):
        yield start, data[position * length : (position + 1) * length]
