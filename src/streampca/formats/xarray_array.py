"""xarray's DataArrays and Datasets."""

from typing import Any

import numpy as np
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from streampca.errors import DataError, UsageError
from streampca.formats import live
from streampca.formats.base import Array
from streampca.formats.labelled import Labelled
from streampca.formats.sliced import Sliced
from streampca.model import Coordinate


def wrap(data: Any) -> Array:
    if hasattr(type(data), "data_vars"):
        data = _only_variable(data)
    elif not hasattr(type(data), "dims") or not hasattr(type(data), "dtype"):
        raise DataError(f"an xarray {type(data).__name__} is not an array: give a DataArray or a Dataset")
    variable, coordinates = getattr(data, "variable", data), getattr(data, "coords", {})
    labels = {axis: _coordinate(coordinates[dim].variable) for axis, dim in enumerate(data.dims) if dim in coordinates}
    return Labelled(_values(variable), tuple(map(str, data.dims)), labels)


def _only_variable(dataset: Any) -> Any:
    """The one numeric variable with the most dimensions, as opposed to its bounds and weights."""
    numeric = [variable for variable in dataset.data_vars.values() if variable.dtype.kind in "biuf"]
    rank = max((variable.ndim for variable in numeric), default=0)
    plausible = [variable for variable in numeric if variable.ndim == rank]
    if len(plausible) != 1:
        listing = ", ".join(f"{name} {variable.shape}" for name, variable in dataset.data_vars.items()) or "nothing"
        raise UsageError(f"the Dataset holds {listing}: pass one numeric variable, as dataset[name]")
    return plausible[0]


def _values(variable: Any) -> Array:
    # `.data` would load a variable that is still in its file, and only `_in_memory` tells the two apart.
    if variable.chunks is not None or variable._in_memory or not hasattr(variable._data, "get_duck_array"):
        return live.wrap(variable.data)
    stored = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(max(1, min(size, stored.get(dim, 1))) for dim, size in variable.sizes.items())
    return Sliced(variable, "the DataArray", variable.dtype, chunks, tuple(range(variable.ndim)), cost=2e-9)


def _coordinate(variable: Any) -> Coordinate:
    variable = variable.to_base_variable()
    for coder in (CFDatetimeCoder(), CFTimedeltaCoder()):  # times become numbers with `units`
        variable = coder.encode(variable)
    values = variable.values
    if values.dtype.kind not in "iuf":
        values = np.array([str(label) for label in values], str)
    return Coordinate(values, {str(key): text for key, text in variable.attrs.items() if isinstance(text, str)})
