"""What the netCDF library takes for missing beyond `_FillValue`: a type's default fill, and the valid range."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.formats.conventions.decoded import Bounds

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


def default_fill(stored: np.dtype[Any], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
    """The value, if any, that marks what was never written in a variable that names none itself."""
    fill = _DEFAULT_FILLS.get(stored.str[1:])
    return () if fill is None or "_FillValue" in attrs else (np.array(fill, stored).view(meant).item(),)


def valid_range(stored: np.dtype[Any], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> Bounds:
    """The least and the greatest stored value that is data. None where there is no such limit."""
    both = _numbers(attrs, "valid_range", 2)
    given = [_numbers(attrs, key, 1) for key in ("valid_min", "valid_max")]
    low, high = _from_unpacked(list(np.split(both, 2)) if both.size else given, meant, attrs) or (
        _as_stored(both, stored, meant) or [(_as_stored(limit, stored, meant) or [None])[0] for limit in given]
    )
    if meant.kind != "f":  # the type's own limits exclude nothing, so they need no check
        low, high = (None if low == np.iinfo(meant).min else low), (None if high == np.iinfo(meant).max else high)
    return low, high


def _numbers(attrs: Mapping[str, Any], key: str, count: int) -> NDArray[Any]:
    """An attribute in its own type. Empty unless it is `count` numbers."""
    given = np.ravel(attrs.get(key, []))
    if given.dtype.kind not in "iuf" or given.size != count:
        return np.empty(0)
    declared = _nczarr_types(attrs).get(key)
    with np.errstate(over="ignore"):
        return given.astype(declared[1:] if declared in ("<f4", ">f4", "<f8", ">f8") else given.dtype.str[1:])


def _as_stored(limits: NDArray[Any], stored: np.dtype[Any], meant: np.dtype[Any]) -> list[Any]:
    """Limits in stored units. Like the netCDF4 library, none unless the stored type holds them exactly."""
    with np.errstate(all="ignore"):
        cast = limits.astype(stored)
    return list(cast.view(meant).tolist()) if (cast == limits).all() else []


def _from_unpacked(limits: list[NDArray[Any]], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> Bounds | None:
    """The stored limits, if the lower and the upper of `limits` are in unpacked units.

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
    """The type of each attribute, which NCZarr lists because JSON has none."""
    listed = attrs.get("_nczarr_attr") or attrs.get("_NCZARR_ATTR")
    types = listed.get("types") if isinstance(listed, dict) else None
    return types if isinstance(types, dict) else {}
