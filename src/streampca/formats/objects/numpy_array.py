"""NumPy arrays, in memory, masked or memory-mapped, and whatever NumPy can convert to one."""

import functools
import io
import mmap
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Shape
from streampca.errors import DataError, StreamPCAError
from streampca.formats.base import Array, Header, decoded_dtype
from streampca.system.memory import release_pages

_HUGE_PAGE = 2 << 20  # touching one byte of a map may bring in this much around it
_WINDOW_BYTES = 4 << 20
_REMEDIES: dict[Any, str] = {
    io.IOBase: "give the file's path",
    bytes | bytearray: "give a path as text, or numpy.frombuffer(data, dtype).reshape(shape)",
    Mapping: "give one of its arrays, or pandas.DataFrame(data) if they are columns",
    Set: "give sorted(data), since it has no order",
    Iterator: "give an array here, since batches can only be read once",
    Iterable: "give list(data) if it holds rows or paths, or iter(data) if it holds batches",
    object: "give a path, an array or a list of rows",
}


class NumpyArray(Array):
    """A NumPy array in memory. Reading gives views, unless its type must first be converted."""

    def __init__(self, values: NDArray[Any], name: str = "the array") -> None:
        self.values = values.view(np.uint8) if values.dtype.kind == "b" else values
        self.header = _describe(name, values.shape, values.dtype, _order(values))

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if self.values.dtype == self.header.dtype:
            return self.values[box]
        out[...] = self.values[box]
        return out


class MaskedArray(Array):
    """A NumPy masked array, whose masked values are read as NaN."""

    def __init__(self, values: NDArray[Any], name: str) -> None:
        self._data, self._mask = wrap(np.asarray(values), name), np.ma.getmaskarray(values)
        self.header = replace(
            self._data.header, dtype=np.result_type(self._data.header.dtype, np.float32), read_cost=costs.CONVERT
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        out[...] = self._data.read(box, out)
        np.copyto(out, np.nan, where=self._mask[box])
        return out


class MemmapArray(Array):
    """A view of a shared memory map, whose pages leave the resident set as soon as they have been copied.

    Reading the file by name instead would be wrong once it has been replaced or deleted.
    """

    def __init__(self, values: NDArray[Any], mapping: mmap.mmap, name: str) -> None:
        self._values, self._mapping = values, mapping
        self._start = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
        self.header = replace(
            NumpyArray(values, name).header, read_cost=costs.READ, read_memory=_WINDOW_BYTES + 2 * _HUGE_PAGE
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyArray, (self._values, self.header.name)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size:
            self._copy(self._values[box].transpose(self.header.order), out.transpose(self.header.order))
        return out

    def _copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        """Copy `source` a few megabytes of the map at a time, and release each window's pages afterwards."""
        low, high = byte_bounds(source)
        if high - low > _WINDOW_BYTES:
            axis = next(axis for axis, size in enumerate(source.shape) if size > 1)
            for halves in zip(np.array_split(source, 2, axis), np.array_split(target, 2, axis), strict=True):
                self._copy(*halves)
            return
        target[...] = source
        first = max(low - low % _HUGE_PAGE - self._start, 0)
        release_pages(self._mapping, first, high + -high % _HUGE_PAGE - self._start - first)


def wrap(values: NDArray[Any], name: str = "the array") -> Array:
    if type(values) is not np.ndarray and np.ma.is_masked(values):  # the first test saves importing numpy.ma
        return MaskedArray(values, name)
    owner = values
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # Dropping the pages of a copy-on-write map would undo the user's changes.
    if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c":
        return MemmapArray(np.asarray(values), owner.base, name)
    return NumpyArray(np.asarray(values), name)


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
    """Return the axes as they lie in memory, slowest first."""
    if values.flags.c_contiguous:
        return tuple(range(values.ndim))
    return tuple(sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis])))


def convert(data: Any) -> Array:
    """Wrap what NumPy makes of an object that no line of the catalog knows, such as a list of rows or a tensor."""
    if hasattr(data, "nnz") or getattr(data, "is_sparse", False) is True:
        raise DataError(
            "the array is sparse, and streampca reads dense arrays: pass dense batches of its rows to partial_fit, "
            "or use scikit-learn's PCA, which takes sparse matrices"
        )
    if isinstance(data, Mapping | bytes | bytearray | io.IOBase):  # NumPy would take the keys, or each byte
        raise _not_an_array(data)
    # NumPy drops the masks of rows.
    is_list = isinstance(data, list | tuple)
    masked = is_list and any(hasattr(row, "mask") and np.ma.isMaskedArray(row) for row in data)
    try:
        values = np.ma.array(data) if masked else np.asanyarray(data.detach() if hasattr(data, "detach") else data)
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:  # each library has exceptions of its own
        remedy = "convert it to a NumPy array"
        if is_list:
            remedy = "give rows of equal length, as lists or NumPy arrays"
        elif hasattr(data, "cpu"):
            remedy = "pass data.detach().cpu().to_dense().float()"
        raise DataError(f"the {type(data).__name__} is not an array that NumPy can read ({error}): {remedy}") from error
    if not values.ndim:
        raise _not_an_array(data)
    if is_list and values.dtype.kind in "OSU":
        raise DataError("the rows hold text or other objects, not numbers: pass numpy.array(data, float)")
    return wrap(values, "the array" if is_list else f"the {type(data).__name__}")


def _not_an_array(data: object) -> DataError:
    remedy = next(remedy for kind, remedy in _REMEDIES.items() if isinstance(data, kind))
    return DataError(f"the data is of type {type(data).__name__}, not an array: {remedy}")
