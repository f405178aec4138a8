"""Masks and weights can be as large as a sample, and many inputs and models repeat them. Each is held only once."""

import math
import weakref
from collections.abc import Iterable
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Grid, Shape, grow, whole

PART_VALUES = 1 << 17
STREAMING_BYTES = 32 * PART_VALUES
"""The temporaries for one part, at most."""
_WORTH_SHARING = 4096  # bytes
_alive: "weakref.WeakValueDictionary[tuple[str, int, int], NDArray[Any]]" = weakref.WeakValueDictionary()


def parts(shape: Shape) -> Grid:
    """Boxes that cover `shape` in C order, so small that the temporaries for one of them do not matter."""
    return Grid(whole(shape), grow((1,) * len(shape), shape, range(len(shape)), PART_VALUES))


def same_values(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """`numpy.array_equal`, without a temporary as large as the arrays."""
    return first.shape == second.shape and all(np.array_equal(first[box], second[box]) for box in parts(first.shape))


def shared(values: NDArray[Any]) -> NDArray[Any]:
    """`values` in C order, or a view of an equal array that is in memory already. Nobody may change either again."""
    values = np.asarray(values, order="C")
    if values.nbytes < _WORTH_SHARING:
        return values
    content = values.reshape(-1).view(np.uint8)
    key = (values.dtype.str, values.size, google_crc32c.value(content))
    known = _alive.get(key)
    if known is not None and same_values(known.reshape(-1).view(np.uint8), content):
        return known.reshape(values.shape)
    owner = _owner(values)  # a view would not stay alive as long as the other views of its buffer do
    if owner.flags.c_contiguous and (owner.dtype, owner.size) == (values.dtype, values.size):
        _alive[key] = owner
    return values


def distinct_bytes(arrays: Iterable[NDArray[Any] | None]) -> int:
    """The memory that `arrays` take together: views of one buffer count once, and broadcasting is free."""
    sizes: dict[int, int] = {}
    for array in arrays:
        if array is not None:
            owner = _owner(array)
            own = array.itemsize * math.prod(n for n, step in zip(array.shape, array.strides, strict=True) if step)
            sizes[id(owner)] = min(owner.nbytes, sizes.get(id(owner), 0) + own)
    return sum(sizes.values())


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
