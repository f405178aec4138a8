"""What the netCDF library takes for missing beyond `_FillValue`: a type's default fill, and the valid range."""

from collections.abc import Mapping
from typing import Any

import numpy as np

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
    both = _limits("valid_range", 2, stored, meant, attrs)
    low, high = both or [(_limits(key, 1, stored, meant, attrs) or [None])[0] for key in ("valid_min", "valid_max")]
    if meant.kind != "f":  # the type's own limits exclude nothing, so they need no check
        low, high = (None if low == np.iinfo(meant).min else low), (None if high == np.iinfo(meant).max else high)
    return low, high


def _limits(key: str, count: int, stored: np.dtype[Any], meant: np.dtype[Any], attrs: Mapping[str, Any]) -> list[Any]:
    """The `count` numbers of an attribute. Like the library, none unless the stored type holds them exactly."""
    if key not in attrs:
        return []
    given = np.ravel(attrs[key])
    if given.dtype.kind not in "iuf" or given.size != count:
        return []
    # CF wants the packed type. Older archives give a float in unpacked units, which would mask nearly all their data.
    if given.dtype.kind == "f" and stored.kind != "f" and ("scale_factor" in attrs or "add_offset" in attrs):
        return []
    with np.errstate(all="ignore"):
        if declared := _nczarr_types(attrs).get(key):
            given = given.astype(np.float32) if declared in ("<f4", ">f4") else given
        cast = given.astype(stored)
    return list(cast.view(meant).tolist()) if (cast == given).all() else []


def _nczarr_types(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The type of each attribute, which NCZarr lists because JSON has none."""
    listed = attrs.get("_nczarr_attr") or attrs.get("_NCZARR_ATTR")
    types = listed.get("types") if isinstance(listed, dict) else None
    return types if isinstance(types, dict) else {}
