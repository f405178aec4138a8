"""NumPy arrays: plain, masked and memory-mapped."""

import functools
import mmap
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Shape
from streampca.formats.base import Array, Header
from streampca.formats.numeric import decoded_dtype

_HUGE_PAGE = 2 << 20  # touching one byte of a map may bring in this much around it
_WINDOW_BYTES = 4 << 20


class InMemory(Array):
    """An array whose boxes are views, where its type is one that we compute with."""

    def __init__(self, values: NDArray[Any], name: str = "the array") -> None:
        self.values = values.view(np.uint8) if values.dtype.kind == "b" else values
        self.header = _describe(name, values.shape, values.dtype, _order(values))

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if self.values.dtype == self.header.dtype:
            return self.values[box]
        out[...] = self.values[box]
        return out


class Masked(Array):
    """An array whose masked values are read as NaN."""

    def __init__(self, values: NDArray[Any], name: str) -> None:
        self._data, self._mask = wrap(np.asarray(values), name), np.ma.getmaskarray(values)
        self.header = replace(
            self._data.header, dtype=np.result_type(self._data.header.dtype, np.float32), read_cost=costs.CONVERT
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        out[...] = self._data.read(box, out)
        np.copyto(out, np.nan, where=self._mask[box])
        return out


class Mapped(Array):
    """A view of a shared memory map, whose pages leave the resident set as soon as they have been copied.

    Reading the file by name instead would be wrong once it has been replaced or deleted.
    """

    def __init__(self, values: NDArray[Any], mapping: mmap.mmap, name: str) -> None:
        self._values, self._mapping = values, mapping
        self._start = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
        self.header = replace(
            InMemory(values, name).header, read_cost=costs.READ, read_memory=_WINDOW_BYTES + 2 * _HUGE_PAGE
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self._values, self.header.name)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size:
            self._copy(self._values[box].transpose(self.header.order), out.transpose(self.header.order))
        return out

    def _copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        low, high = byte_bounds(source)
        if high - low > _WINDOW_BYTES:
            axis = next(axis for axis, size in enumerate(source.shape) if size > 1)
            for halves in zip(np.array_split(source, 2, axis), np.array_split(target, 2, axis), strict=True):
                self._copy(*halves)
            return
        target[...] = source
        first = max(low - low % _HUGE_PAGE - self._start, 0)
        self._mapping.madvise(mmap.MADV_DONTNEED, first, high + -high % _HUGE_PAGE - self._start - first)


def wrap(values: NDArray[Any], name: str = "the array") -> Array:
    if type(values) is not np.ndarray and np.ma.is_masked(values):  # the first test saves importing numpy.ma
        return Masked(values, name)
    owner = values
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # Dropping the pages of a copy-on-write map would undo the user's changes.
    if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c":
        return Mapped(np.asarray(values), owner.base, name)
    return InMemory(np.asarray(values), name)


@functools.lru_cache(maxsize=64)  # batches of one shape come by the thousand
def _describe(name: str, shape: Shape, dtype: np.dtype[Any], order: Shape) -> Header:
    rank = len(shape)
    return Header(
        name=name,
        shape=shape,
        dtype=decoded_dtype(dtype, name),
        chunks=(1,) * rank,
        order=order,
        axes=(None,) * rank,
        read_cost=0.0,
    )


def _order(values: NDArray[Any]) -> Shape:
    if values.flags.c_contiguous:
        return tuple(range(values.ndim))
    return tuple(sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis])))
