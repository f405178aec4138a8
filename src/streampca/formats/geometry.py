"""Where an array lies in space, and the units of its axes.

A geometry is strict JSON with any of these keys:

spacing, units   for each named axis, the distance between its points, and the unit of that
affine           4 × 4, from indices along the axes x, y and z to the world
qform, sform     NIfTI's own two affines where it has them, each as {"affine": ..., "code": ...}
cifti            the last of CIFTI's axes that is in the brain, as `brain_models` packs it, and the range that is kept
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Geometry = Mapping[str, Any]
WORLD_AXES = ("x", "y", "z")
BRAIN_AXES = ("grayordinate", "parcel")

_UNIT_NAMES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), "micrometer"),
    **dict.fromkeys(("s", "sec"), "second"),
    **dict.fromkeys(("ms", "msec"), "millisecond"),
    "usec": "microsecond",
    "min": "minute",
    "nm": "nanometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
}
"""The abbreviations that a geometry stores in full. Saved models hold the result, so a new entry changes them."""
_TIME_UNIT_NAMES = {
    **_UNIT_NAMES,
    **dict.fromkeys(("us", "µs", "μs"), "microsecond"),
    **dict.fromkeys(("h", "hr"), "hour"),
    "ns": "nanosecond",
    "d": "day",
}
"""Those, and the abbreviations of time units that are understood but stored as the file spells them."""
SECONDS = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
    "day": 86400.0,
}


def seconds_in(unit: str) -> float | None:
    """Return the seconds in a time unit such as "ms" or "Days". None for months, years and what is not a time."""
    unit = unit.strip().lower()
    names = (_TIME_UNIT_NAMES.get(spelling, spelling) for spelling in (unit, unit.removesuffix("s")))
    return next((SECONDS[name] for name in names if name in SECONDS), None)


def spaced(steps: Mapping[str, tuple[Any, str | None]]) -> dict[str, Any]:
    """Build the geometry for each axis's (step, unit), leaving out steps that are unset, infinite or not positive.

    Units are spelled as in OME-Zarr.
    """
    known = {axis: pair for axis, pair in steps.items() if pair[0] is not None and 0 < float(pair[0]) < math.inf}
    if not known:
        return {}
    return {
        "spacing": {axis: float(step) for axis, (step, _) in known.items()},
        "units": {
            axis: _UNIT_NAMES.get(unit, unit) for axis, (_, unit) in known.items() if unit not in (None, "unknown")
        },
    }


def placed(qform: Any, qform_code: int, sform: Any, sform_code: int) -> dict[str, Any]:
    """Build the geometry for NIfTI's two affines. As in every viewer, the sform wins where there are both."""
    forms = {
        form: {"affine": affine.tolist(), "code": int(code)}
        for form, affine, code in (("qform", qform, qform_code), ("sform", sform, sform_code))
        if code and np.isfinite(affine).all()
    }
    return {**forms, "affine": forms.get("sform", forms.get("qform", {}))["affine"]} if forms else {}


def same_geometry(a: Geometry, b: Geometry) -> bool:
    """Whether equal indices mean the same place, as far as both geometries say."""
    if "affine" in a and "affine" in b and a["affine"] != b["affine"]:
        first, second = np.array(a["affine"]), np.array(b["affine"])
        voxel = np.linalg.norm(first[:3, :3], axis=0).max()
        # Headers hold float32, and an affine rebuilt from a quaternion loses more than that.
        return bool(np.allclose(first, second, rtol=1e-5, atol=1e-3 * voxel))
    if "cifti" in a and "cifti" in b:
        return all(a["cifti"][key] == b["cifti"][key] for key in ("digest", "kept"))
    return True


def select_geometry(geometry: Geometry, picks: Sequence[int | range], axes: Sequence[str | None]) -> Geometry:
    """Return the geometry of the part that `picks` selects, one for each of `axes`. An int drops its axis."""
    kept = {
        axis: pick if isinstance(pick, range) else range(pick, pick + 1) for axis, pick in zip(axes, picks, strict=True)
    }
    to_old_indices = np.eye(4)
    for column, axis in enumerate(WORLD_AXES):
        if axis in kept:
            to_old_indices[column, [column, 3]] = kept[axis].step, kept[axis].start

    selected = dict(geometry)
    if "affine" in geometry:
        selected["affine"] = (geometry["affine"] @ to_old_indices).tolist()
    for form in {"qform", "sform"} & geometry.keys():
        selected[form] = {**geometry[form], "affine": (geometry[form]["affine"] @ to_old_indices).tolist()}
    if "spacing" in geometry:
        selected["spacing"] = {
            axis: step * abs(kept[axis].step) if axis in kept else step for axis, step in geometry["spacing"].items()
        }
    if "cifti" in geometry and (in_brain := [axis for axis in axes if axis in BRAIN_AXES]):
        start, _, step = geometry["cifti"]["kept"]
        pick = kept[in_brain[-1]]
        after = range(start + pick.start * step, start + pick.stop * step, pick.step * step)
        selected["cifti"] = {**geometry["cifti"], "kept": [after.start, after.stop, after.step]}
    return selected
