"""The CF conventions of netCDF and xarray: packed and missing values, named dimensions and their coordinates."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.formats.base import Array
from streampca.formats.conventions import netcdf
from streampca.formats.conventions.decoded import Decoded, Scaling, factor, unusable
from streampca.formats.conventions.gaps import decode
from streampca.formats.conventions.resized import Resized
from streampca.formats.conventions.tree import REAL, Tree, Variable, plain, text
from streampca.formats.numeric import decoded_dtype
from streampca.model import Coordinate

_LABEL_KINDS = (REAL, "text", "date", "duration")
_MISSING = ("_FillValue", "missing_value")
_PACKING = (*_MISSING, "_Unsigned", "scale_factor", "add_offset")
_REFERENCES = ("coordinates", "bounds", "climatology", "ancillary_variables", "cell_measures", "grid_mapping")
# These would be wrong, or point at nothing, beside a decoded copy of the labels.
_NOT_COPIED = (*_PACKING, *_REFERENCES, "CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS")


def interpret(tree: Tree, variable: Variable, raw: Array, scaling: Scaling | None) -> Array:
    dimensions, shape = tree.dimensions(variable), tree.full_shape(variable)
    labels, times = {}, []
    for axis, (_, path) in enumerate(dimensions):
        scale = tree.variable(path) if path else None
        if not scale or len(scale.shape) != 1 or scale.kind not in _LABEL_KINDS:
            continue
        if scale.shape[0] == shape[axis]:
            labels[axis] = labeller(tree, scale)
        is_time = text(scale.attrs.get("axis")) == "T" or " since " in text(scale.attrs.get("units"))
        if is_time and (axis in labels or tree.full_shape(scale)[0] == shape[axis]):
            times.append(axis)
    if shape != variable.shape:
        scaling = scaling or Scaling(raw.header.dtype)
        dtype = scaling.dtype if scaling.dtype.kind == "f" else _float_type(scaling.dtype, None, None)
        raw, scaling = Resized(Decoded(raw, replace(scaling, dtype=dtype)), shape), None
    axes = tuple(name for name, _ in dimensions)
    return decode(raw, scaling, labels, axes=axes, time=times[0] if len(times) == 1 else None)


def without_auxiliaries(tree: Tree, variables: list[Variable]) -> list[Variable]:
    """Those that are not there to describe another: coordinates, bounds, quality flags."""
    named = {v.sibling(word) for v in variables for key in _REFERENCES for word in text(v.attrs.get(key)).split()}
    for group in {variable.group for variable in variables}:  # where xarray lists coordinates that no variable uses
        listed = text((tree.group_attrs(group) or {}).get("coordinates")).split()
        named.update(f"{group}/{word}".lstrip("/") for word in listed)
    return [
        variable
        for variable in variables
        if variable.path not in named
        and not (len(variable.shape) == 1 and tree.dimensions(variable)[0][1] == variable.path)
    ]


def scaling(
    name: str, stored: np.dtype[Any], attrs: Mapping[str, Any], *, default_fill: bool = False, valid_range: bool = False
) -> Scaling | None:
    """What gives xarray's values, less those that the chosen rules of netCDF mask. None if they are as stored."""
    scale, offset = factor(name, attrs, "scale_factor"), factor(name, attrs, "add_offset")
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, text(attrs.get("_Unsigned")).lower()))
    meant = np.dtype(f"{kind}{stored.itemsize}") if kind else None
    missing: list[Any] = []
    for key in _MISSING:
        values = np.ravel(attrs.get(key, []))
        if values.dtype.kind not in "biuf":
            raise unusable(name, f"its {key} is {plain(attrs[key])!r}, not a number")
        values = values[~np.isnan(values)]
        with np.errstate(over="ignore"):
            missing.extend((values.astype(meant or stored) if meant or stored.kind == "f" else values).tolist())
    is_declared = scale is not None or offset is not None or bool(missing)
    if default_fill:
        missing.extend(netcdf.default_fill(stored, meant or stored, attrs))
    valid = netcdf.valid_range(stored, meant or stored, attrs) if valid_range else (None, None)
    masks = bool(missing) or valid != (None, None)
    if not is_declared and not masks:
        return Scaling(meant, meant) if meant else None
    dtype, is_integer = _float_type(stored, scale, offset), stored.kind != "f"
    exact = stored if masks and is_integer and stored.itemsize == dtype.itemsize else None
    return Scaling(
        dtype, meant, tuple(missing), scale, offset, valid, exact=exact, optional=is_integer and not is_declared
    )


def _float_type(stored: np.dtype[Any], scale: NDArray[Any] | None, offset: NDArray[Any] | None) -> np.dtype[Any]:
    """xarray's choice, since the rounding of the values follows from it."""
    if scale is None:
        single = offset is None and stored.itemsize <= (4 if stored.kind == "f" else 2)
    elif offset is None:
        single = scale.dtype.type is np.float32
    else:
        wide_integers = stored.kind != "f" and stored.itemsize == 4
        single = scale.dtype.type is offset.dtype.type is np.float32 and not wide_integers
    return np.dtype(np.float32 if single else np.float64)


def labeller(tree: Tree, scale: Variable) -> Callable[[], Coordinate]:
    """A picklable call that reads `scale` as the labels of an axis."""
    packing = {key: scale.attrs[key] for key in _PACKING if key in scale.attrs}
    attrs = {key: plain(scale.attrs[key]) for key in scale.attrs if key not in _NOT_COPIED and key[:1] != "_"}
    strict = {key: value for key, value in attrs.items() if _is_strict_json(value)}
    return functools.partial(_coordinate, tree.describe(scale.path), tree.loader(scale), packing, strict)


def _coordinate(
    name: str, load: Callable[[], NDArray[Any]], packing: Mapping[str, Any], attrs: Mapping[str, Any]
) -> Coordinate:
    values = load()
    if values.dtype.kind in "Mm":
        return Coordinate(values, attrs)
    if values.dtype.kind not in "biuf":
        return Coordinate(np.array(plain(values.tolist()), str), attrs)
    values = values.astype(decoded_dtype(values.dtype, name))
    packed = scaling(name, values.dtype, packing)
    return Coordinate(packed.decode(values) if packed else values, attrs)


def _is_strict_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
