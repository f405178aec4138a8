"""Arrays that are objects in this process, recognised without importing their libraries."""

import contextlib
import importlib
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from streampca.errors import DataError, StreamPCAError, UsageError
from streampca.formats.base import Array, Header
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.objects import numpy_array

_MODULES = {
    "h5py": "hdf5.reader",
    "zarr": "zarr.reader",
    "dask": "objects.dask_array",
    "xarray": "objects.xarray_array",
    "pandas": "tables.dataframe",
    "polars": "tables.arrow",
    "pyarrow": "tables.arrow",
    "nibabel": "objects.nibabel_image",
    "netCDF4": "objects.netcdf_live",
    "h5netcdf": "objects.netcdf_live",
}
"""For each library, the module whose `wrap` takes its objects."""

_SMALL_BLOCK = 1 << 20  # values; each look at the chunks around a gap computes a whole block, before there is a plan
_REMEDIES: dict[Any, str] = {
    io.IOBase: "give the file's path",
    bytes | bytearray: "give a path as text, or numpy.frombuffer(data, dtype).reshape(shape)",
    Mapping: "give one of its arrays, or pandas.DataFrame(data) if they are columns",
    Set: "give sorted(data), since it has no order",
    Iterator: "give an array here, since batches can only be read once",
    Iterable: "give list(data) if it holds rows or paths, or iter(data) if it holds batches",
    object: "give a path, an array or a list of rows",
}


def wrap(data: object) -> Array:
    """`data` behind the contract, without copying or computing it."""
    if isinstance(data, np.ndarray):
        return numpy_array.wrap(data)
    if isinstance(data, Array):
        return data
    libraries = [kind.__module__.partition(".")[0] for kind in type(data).__mro__]
    for library in libraries:
        if library in _MODULES:
            array: Array = importlib.import_module(f"streampca.formats.{_MODULES[library]}").wrap(data)
            return array
    return converted(data)


def behind(header: Header, stored: Any) -> Array | None:
    """`stored` as its path gives it, if it is a Zarr or HDF5 array. `header` is of a lazy array that only reads it."""
    if type(stored).__module__.partition(".")[0] not in ("zarr", "h5py"):
        return None
    with contextlib.suppress(DataError, UsageError):  # its own library may read what we cannot
        ours = wrap(stored)
        if ours.header.shape == header.shape and "MATLAB_class" not in stored.attrs:  # we turn those round
            return ours
    return None


def chunks_behind(header: Header, stored: Any) -> StoredChunks | None:
    """Which chunks of `stored` exist, if it is known and cheap to look around the gaps through the lazy array."""
    if (ours := behind(header, stored)) and math.prod(header.chunks) <= max(
        _SMALL_BLOCK, math.prod(ours.header.chunks)
    ):
        with contextlib.suppress(DataError):
            return ours.stored_chunks()
    return None


def converted(data: Any) -> Array:
    """What NumPy makes of an object that no module here knows."""
    if hasattr(data, "nnz") or getattr(data, "is_sparse", False) is True:
        raise DataError(
            "the array is sparse, and streampca reads dense arrays: pass dense batches of its rows to partial_fit, "
            "or use scikit-learn's PCA, which takes sparse matrices"
        )
    if isinstance(data, Mapping | bytes | bytearray | io.IOBase):  # NumPy would take the keys, or each byte
        raise not_an_array(data)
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
        raise not_an_array(data)
    if is_list and values.dtype.kind in "OSU":
        raise DataError("the rows hold text or other objects, not numbers: pass numpy.array(data, float)")
    return numpy_array.wrap(values, "the array" if is_list else f"the {type(data).__name__}")


def not_an_array(data: object) -> DataError:
    remedy = next(remedy for kind, remedy in _REMEDIES.items() if isinstance(data, kind))
    return DataError(f"the data is of type {type(data).__name__}, not an array: {remedy}")
