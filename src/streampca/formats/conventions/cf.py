"""The conventions of CF, netCDF and xarray: packed and missing values, named dimensions and their coordinates."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.formats.base import Array, decoded_dtype
from streampca.formats.conventions.decoded import Bounds, DecodedArray, ResizedArray, Scaling, decode, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable, python_value, text
from streampca.model import Coordinate

_LABEL_KINDS = (REAL, "text", "date", "duration")
MISSING = ("_FillValue", "missing_value")
PACKING = (*MISSING, "_Unsigned", "scale_factor", "add_offset")
"""The attributes that say how the values are stored, as opposed to what they are."""
_REFERENCES = ("coordinates", "bounds", "climatology", "ancillary_variables", "cell_measures", "grid_mapping")
# These would be wrong, or point at nothing, beside a decoded copy of the labels.
_NOT_COPIED = (*PACKING, *_REFERENCES, "CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "DIMENSION_LABELS")
# Bytes have too few values to spare one.
_DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}


def interpret(tree: Tree, variable: TreeVariable, raw: Array, scaling: Scaling | None) -> Array:
    """Decode `raw`, and give it the names and coordinates of its dimensions. Records that it lacks become NaN."""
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
        raw, scaling = ResizedArray(DecodedArray(raw, replace(scaling, dtype=dtype)), shape), None
    axes = tuple(name for name, _ in dimensions)
    return decode(raw, scaling, labels, axes=axes, time=times[0] if len(times) == 1 else None)


def without_auxiliaries(tree: Tree, variables: list[TreeVariable]) -> list[TreeVariable]:
    """Leave out the variables that only describe another, such as coordinates, bounds and quality flags."""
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
    """Return the scaling that gives the values that xarray would, or None if those are as stored.

    The netCDF library also masks a type's default fill value and what is outside the valid range. `default_fill` and
    `valid_range` turn those two rules on.
    """
    if not attrs and not default_fill:
        return None
    scale, offset = factor(name, attrs, "scale_factor"), factor(name, attrs, "add_offset")
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, text(attrs.get("_Unsigned")).lower()))
    meant = np.dtype(f"{kind}{stored.itemsize}") if kind else None
    missing: list[Any] = []
    for key in MISSING:
        values = np.ravel(attrs.get(key, []))
        if values.dtype.kind not in "biuf":
            raise unusable(name, f"its {key} is {python_value(attrs[key])!r}, not a number")
        values = values[~np.isnan(values)]
        with np.errstate(over="ignore"):
            missing.extend((values.astype(meant or stored) if meant or stored.kind == "f" else values).tolist())
    is_declared = scale is not None or offset is not None or bool(missing)
    if default_fill:
        missing.extend(netcdf_default_fill(stored, meant or stored, attrs))
    valid = _netcdf_valid_range(stored, meant or stored, attrs) if valid_range else (None, None)
    masks = bool(missing) or valid != (None, None)
    if not is_declared and not masks:
        return Scaling(meant, meant) if meant else None
    dtype, is_integer = _float_type(stored, scale, offset), stored.kind != "f"
    exact = stored if masks and is_integer and stored.itemsize == dtype.itemsize else None
    return Scaling(
        dtype, meant, tuple(missing), scale, offset, valid, exact=exact, optional=is_integer and not is_declared
    )


def _float_type(stored: np.dtype[Any], scale: NDArray[Any] | None, offset: NDArray[Any] | None) -> np.dtype[Any]:
    """Return the float type that xarray would decode to, since the rounding of the values follows from it."""
    if scale is None:
        single = offset is None and stored.itemsize <= (4 if stored.kind == "f" else 2)
    elif offset is None:
        single = scale.dtype.type is np.float32
    else:
        wide_integers = stored.kind != "f" and stored.itemsize == 4
        single = scale.dtype.type is offset.dtype.type is np.float32 and not wide_integers
    return np.dtype(np.float32 if single else np.float64)


def labeller(tree: Tree, scale: TreeVariable) -> Callable[[], Coordinate]:
    """Return a picklable function that reads `scale` as the labels of an axis."""
    packing = {key: scale.attrs[key] for key in PACKING if key in scale.attrs}
    attrs = {key: python_value(scale.attrs[key]) for key in scale.attrs if key not in _NOT_COPIED and key[:1] != "_"}
    strict = {key: value for key, value in attrs.items() if _is_strict_json(value)}
    return functools.partial(_coordinate, tree.describe(scale.path), tree.loader(scale), packing, strict)


def _coordinate(
    name: str, load: Callable[[], NDArray[Any]], packing: Mapping[str, Any], attrs: Mapping[str, Any]
) -> Coordinate:
    values = load()
    if values.dtype.kind in "Mm":
        return Coordinate(values, attrs)
    if values.dtype.kind not in "biuf":
        return Coordinate(np.array(python_value(values.tolist()), str), attrs)
    values = values.astype(decoded_dtype(values.dtype, name))
    packed = scaling(name, values.dtype, packing)
    return Coordinate(packed.decode(values) if packed else values, attrs)


def _is_strict_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def netcdf_default_fill(stored: np.dtype[Any], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the value, if any, that marks what was never written in a variable without a `_FillValue`."""
    fill = _DEFAULT_FILLS.get(stored.str[1:])
    return () if fill is None or "_FillValue" in attrs else (np.array(fill, stored).view(meant).item(),)


def _netcdf_valid_range(stored: np.dtype[Any], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> Bounds:
    """Return the least and the greatest stored value that is data. Each is None where there is no such limit."""
    if not any(key in attrs for key in ("valid_range", "valid_min", "valid_max")):
        return None, None
    both = _numbers(attrs, "valid_range", 2)
    given = [_numbers(attrs, key, 1) for key in ("valid_min", "valid_max")]
    low, high = _from_unpacked(list(np.split(both, 2)) if both.size else given, meant, attrs) or (
        _as_stored(both, stored, meant) or [(_as_stored(limit, stored, meant) or [None])[0] for limit in given]
    )
    if meant.kind != "f":  # the type's own limits exclude nothing, so they need no check
        low, high = (None if low == np.iinfo(meant).min else low), (None if high == np.iinfo(meant).max else high)
    return low, high


def _numbers(attrs: Mapping[str, Any], key: str, count: int) -> NDArray[Any]:
    """Return an attribute in its own type, or an empty array unless it is `count` numbers."""
    given = np.ravel(attrs.get(key, []))
    if given.dtype.kind not in "iuf" or given.size != count:
        return np.empty(0)
    declared = _nczarr_types(attrs).get(key)
    with np.errstate(over="ignore"):
        return given.astype(declared[1:] if declared in ("<f4", ">f4", "<f8", ">f8") else given.dtype.str[1:])


def _as_stored(limits: NDArray[Any], stored: np.dtype[Any], meant: np.dtype[Any]) -> list[Any]:
    """Cast limits to the stored type. Like the netCDF4 library, give none unless that type holds them exactly."""
    with np.errstate(all="ignore"):
        cast = limits.astype(stored)
    return list(cast.view(meant).tolist()) if (cast == limits).all() else []


def _from_unpacked(limits: list[NDArray[Any]], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> Bounds | None:
    """Convert the lower and upper `limits` to stored units if they are in unpacked units. Otherwise return None.

    CF wants the packed type and units. By netCDF-Java's rule for older archives, limits that have the wider type of
    the scale and the offset, which is wider than the stored type, are in unpacked units.
    """
    scale, offset = (_numbers(attrs, key, 1) for key in ("scale_factor", "add_offset"))
    packing, types = [each.dtype for each in (scale, offset) if each.size], {each.dtype for each in limits if each.size}
    floats = [dtype for dtype in packing if dtype.kind == "f"]
    if not floats or types != {max(floats)} or (meant.kind == "f" and meant >= max(floats)) or not scale.all():
        return None
    ends = np.array([limit.item() if limit.size else np.nan for limit in limits])
    ends = (np.where(np.isnan(ends), [-np.inf, np.inf], ends) - offset.sum()) / scale.prod()
    low, high = ends[::-1] if scale.prod() < 0 else ends
    if meant.kind == "f":
        with np.errstate(over="ignore"):
            return float(meant.type(low)), float(meant.type(high))
    # Rounded as a writer packs them, so that a value at a limit stays valid.
    least, greatest = np.iinfo(meant).min, np.iinfo(meant).max
    low, high = max(float(np.rint(low)), least), min(float(np.rint(high)), greatest)
    return (int(low), int(high)) if low <= high else None  # limits that nothing can meet were not meant so


def _nczarr_types(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the type of each attribute, which NCZarr lists because JSON has none."""
    listed = attrs.get("_nczarr_attr") or attrs.get("_NCZARR_ATTR")
    types = listed.get("types") if isinstance(listed, dict) else None
    return types if isinstance(types, dict) else {}
