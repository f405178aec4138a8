"""Where an array lies in space. A geometry is strict JSON with any of these keys:

spacing, units   for each named axis, the distance between its points, and the unit of that
affine           4 × 4, from indices along the axes x, y and z to the world
qform, sform     NIfTI's own two affines where it has them, each as {"affine": ..., "code": ...}
cifti            the brain models or parcels along CIFTI's last axis (see `cifti`)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Geometry = Mapping[str, Any]
WORLD_AXES = ("x", "y", "z")


def same_geometry(a: Geometry, b: Geometry) -> bool:
    """Whether equal indices mean the same place, as far as both geometries say."""
    if "affine" in a and "affine" in b and a["affine"] != b["affine"]:
        first, second = np.array(a["affine"]), np.array(b["affine"])
        voxel = np.linalg.norm(first[:3, :3], axis=0).max()
        # Headers hold float32, and an affine rebuilt from a quaternion loses more than that.
        return bool(np.allclose(first, second, rtol=1e-5, atol=1e-3 * voxel))
    if "cifti" in a and "cifti" in b:
        return bool(a["cifti"]["digest"] == b["cifti"]["digest"])
    return True


def select_geometry(geometry: Geometry, picks: Sequence[int | range], axes: Sequence[str | None]) -> Geometry:
    """The geometry after taking `picks`, one for each of `axes`. An int drops its axis."""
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
    if "cifti" in geometry:
        start, _, step = geometry["cifti"]["kept"]
        pick = kept[axes[-1]]
        after = range(start + pick.start * step, start + pick.stop * step, pick.step * step)
        selected["cifti"] = {**geometry["cifti"], "kept": [after.start, after.stop, after.step]}
    return selected
