"""xarray's DataArrays and Datasets, decoded or not, with the values that their file has by its path."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from streampca import costs
from streampca.boxes import Box
from streampca.errors import DataError, UsageError
from streampca.formats import catalog
from streampca.formats.base import Array
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.conventions import cf, decoded
from streampca.formats.conventions.decoded import Scaling
from streampca.formats.conventions.tree import text
from streampca.formats.objects.adapters import LazyArray, chunks_behind
from streampca.model import Coordinate

_NAME = "the DataArray"
_GENERAL = ("coordinates", "grid_mapping", "preferred_chunks")


def wrap(data: Any) -> Array:
    if hasattr(type(data), "data_vars"):
        data = _only_variable(data)
    elif not hasattr(type(data), "dims") or not hasattr(type(data), "dtype"):
        raise DataError(f"an xarray {type(data).__name__} is not an array: give a DataArray or a Dataset")
    variable, coordinates = getattr(data, "variable", data), getattr(data, "coords", {})
    scales = {axis: coordinates[dim].variable for axis, dim in enumerate(data.dims) if dim in coordinates}
    axes, values = tuple(map(str, data.dims)), _values(variable)
    times = [axis for axis, scale in scales.items() if _is_time(scale)]
    time = times[0] if len(times) == 1 else next((axes.index(name) for name in ("time", "t") if name in axes), None)
    scaling = _scaling(variable, values.header.dtype)
    labels = {axis: functools.partial(_coordinate, scale) for axis, scale in scales.items()}
    return decoded.decode(
        _XarrayValues(values, _zarr_behind(variable), bool(scaling)), scaling, labels, axes=axes, time=time
    )


def _only_variable(dataset: Any) -> Any:
    """Return the one numeric variable with the most dimensions, as opposed to its bounds and weights."""
    variables = [variable for variable in dataset.data_vars.values() if variable.dtype.kind in "biuf"]
    notes = (each.attrs.get(key) for each in dataset.variables.values() for key in ("bounds", "ancillary_variables"))
    auxiliary = {name for note in notes for name in text(note).split()}
    numeric = [variable for variable in variables if variable.name not in auxiliary] or variables
    rank = max((variable.ndim for variable in numeric), default=0)
    plausible = [variable for variable in numeric if variable.ndim == rank]
    if len(plausible) != 1:
        listing = ", ".join(f"{name} {variable.shape}" for name, variable in dataset.data_vars.items()) or "nothing"
        raise UsageError(f"the Dataset holds {listing}: pass one numeric variable, as dataset[name]")
    return plausible[0]


def _values(variable: Any) -> Array:
    """Wrap the variable's values, whether they are in Dask, in memory or still in their file."""
    if hasattr(type(variable._data), "chunksize"):
        from streampca.formats.objects.dask_array import DaskArray

        return DaskArray(variable.data)  # not `wrap`, since the DataArray says what its values mean
    # `.data` would load a variable that is still in its file, and only `_in_memory` tells the two apart.
    if variable.chunks is not None or variable._in_memory or not hasattr(variable._data, "get_duck_array"):
        return catalog.wrap(variable.data)
    stored = variable.encoding.get("preferred_chunks", {})
    sizes = ((size, int(np.max(stored.get(dim, 1)))) for dim, size in zip(variable.dims, variable.shape, strict=True))
    chunks = tuple(max(1, min(pair)) for pair in sizes)
    return LazyArray(variable, _NAME, variable.dtype, chunks, tuple(range(variable.ndim)), cost=costs.READ_LAZY)


class _XarrayValues(Array):
    """The values that xarray holds. With `copies` they are always put in `out`, so that decoding may change them."""

    def __init__(self, values: Array, stored: Any, copies: bool) -> None:
        self._values, self._stored, self._copies = values, stored, copies
        self.header = values.header

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        values = self._values.read(box, out)
        if not self._copies or values is out:
            return values
        out[...] = values
        return out

    def stored_chunks(self) -> StoredChunks | None:
        if self._stored is None:
            return self._values.stored_chunks()
        return chunks_behind(self.header, self._stored)


def _zarr_behind(variable: Any) -> Any:
    """Return the Zarr array that a lazy variable only decodes, so that its lost chunks can be seen. Else None."""
    layer = variable._data
    if hasattr(type(layer), "chunksize"):
        from streampca.formats.objects.dask_array import source_of

        layer = source_of(layer)
    while type(layer).__module__.startswith("xarray.") and layer.shape == variable.shape:
        key = getattr(getattr(layer, "key", None), "tuple", ())
        if not all(isinstance(part, slice) and part.step in (None, 1) for part in key):
            return None
        if type(layer).__name__ == "ZarrArrayWrapper":
            return layer.get_array()
        layer = getattr(layer, "array", None)
    return None


def _scaling(variable: Any, dtype: np.dtype[Any]) -> Scaling | None:
    """Return the decoding that xarray has not done. What it has done, it moves from the attributes to the encoding.

    Arithmetic keeps the attributes and drops the encoding. Without one, a valid range may be of other values.
    """
    attrs, encoding = variable.attrs, variable.encoding
    done = {key: encoding[key] for key in cf.PACKING if encoding.get(key) is not None and key not in attrs}
    is_netcdf = _is_from_netcdf(encoding)
    rules = {"valid_range": is_netcdf, "default_fill": is_netcdf and "phony_dim" not in str(variable.dims)}
    if not done or not is_netcdf:
        scaling = cf.scaling(_NAME, dtype, attrs, **rules)
        if scaling and not encoding and dtype.kind == "f" and (scaling.scale not in (None, 1) or scaling.offset):
            raise DataError(
                f"{_NAME} has a scale_factor or an add_offset, and does not show whether that has been applied: "
                "if so, pass .drop_attrs(), and otherwise decode it with xarray.decode_cf"
            )
        return scaling
    stored = np.dtype(encoding.get("dtype", dtype)).newbyteorder("=")
    if (whole := cf.scaling(_NAME, stored, {**attrs, **done}, **rules)) is None:
        return None
    fills = cf.netcdf_default_fill(stored, whole.meant or stored, done) if rules["default_fill"] else ()
    if stored.kind == "f":  # xarray does not find a double, such as 1e20, among the singles that it was rounded to
        named = [value for key in cf.MISSING for value in np.ravel(done.get(key, [])).tolist()]
        fills = tuple(value for value in whole.missing if value not in named)
    if not fills and whole.valid == (None, None):
        return None
    return _after_decoding(whole, fills, dtype)


def _after_decoding(whole: Scaling, fills: tuple[Any, ...], dtype: np.dtype[Any]) -> Scaling:
    """Return the scaling that masks `fills`, and what is outside `whole`'s valid range, in xarray's decoded values."""
    if dtype.kind != "f":  # only the sign was changed
        return replace(whole, meant=None, exact=whole.exact and dtype)
    unpack = Scaling(dtype, scale=whole.scale, offset=whole.offset).decode
    low, high, *missing = (v if v is None else unpack(np.array([v], dtype))[0] for v in (*whole.valid, *fills))
    falling = whole.scale is not None and whole.scale < 0
    return Scaling(dtype, missing=tuple(missing), valid=(high, low) if falling else (low, high))


def _is_from_netcdf(encoding: Any) -> bool:
    """Whether a netCDF engine read it: netcdf4 and h5netcdf note the shape, and only SciPy's notes nothing."""
    return "original_shape" in encoding or (
        "dtype" in encoding and encoding.keys() <= {"dtype", *_GENERAL, *cf.PACKING}
    )


def _is_time(scale: Any) -> bool:
    units = text(scale.attrs.get("units") or scale.encoding.get("units"))
    return scale.dtype.kind == "M" or " since " in units or text(scale.attrs.get("axis")) == "T"


def _coordinate(variable: Any) -> Coordinate:
    variable = variable.to_base_variable()
    for coder in (CFDatetimeCoder(), CFTimedeltaCoder()):  # times become numbers with `units`
        variable = coder.encode(variable)
    values = variable.values
    if values.dtype.kind not in "iuf":
        values = np.array([str(label) for label in values], str)
    elif packed := cf.scaling(_NAME, values.dtype.newbyteorder("="), variable.attrs):
        values = packed.decode(values)
    return Coordinate(values, {str(key): note for key, note in variable.attrs.items() if isinstance(note, str)})
