"""Arrays that are objects in this process, recognised without importing their libraries."""

import importlib
from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.formats import memory
from streampca.formats.base import Array

_MODULES = {
    "h5py": "hdf5",
    "zarr": "zarr",
    "dask": "dask_array",
    "xarray": "xarray_array",
    "pandas": "dataframe",
    "nibabel": "nibabel_image",
}
"""For each library, the module whose `wrap` takes its objects."""


def wrap(data: object) -> Array:
    """`data` behind the contract, without copying or computing it."""
    if isinstance(data, np.ndarray):
        return memory.wrap(data)
    if isinstance(data, Array):
        return data
    libraries = [kind.__module__.partition(".")[0] for kind in type(data).__mro__]
    for library in libraries:
        if library in _MODULES:
            array: Array = importlib.import_module(f"streampca.formats.{_MODULES[library]}").wrap(data)
            return array
    if hasattr(data, "nnz"):
        raise DataError(
            "the array is sparse, and streampca reads dense arrays: pass dense batches of its rows to partial_fit, "
            "or use scikit-learn's PCA, which takes sparse matrices"
        )
    return memory.wrap(_as_numpy(data))


def _as_numpy(data: object) -> np.ndarray[Any, Any]:
    try:
        values = np.asanyarray(data)
    except ValueError as error:
        raise DataError(f"the data is not an array ({error}): give rows of equal length") from error
    if not values.ndim:
        raise DataError(f"the data is of type {type(data).__name__}: give a path, an array or a list of rows")
    return values
