"""MINC 2: one image whose integers are scaled slice by slice, with its axes described beside it."""

import functools
import posixpath
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.conventions.decoded import Scaling, decode, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable, text
from streampca.formats.geometry import WORLD_AXES, spaced
from streampca.model import Coordinate

FULL_RESOLUTION = "minc-2.0/image/0/image"
AXIS_NAMES = {f"{axis}space": axis for axis in WORLD_AXES}


def is_image(variable: TreeVariable) -> bool:
    return re.fullmatch(r"minc-2\.0/image/\d+/image", variable.path) is not None


def interpret(tree: Tree, variable: TreeVariable, raw: Array, scaling: Scaling | None) -> Array:
    """Decode `raw`, and give it the axis names, times and geometry that the file's dimensions describe."""
    names = _dimorder(tree, variable)
    axes = tuple(AXIS_NAMES.get(name, name) for name in names)
    time = axes.index("time") if "time" in axes else None
    if variable.path != FULL_RESOLUTION:  # the dimensions describe that one alone
        return decode(raw, scaling, axes=axes, time=time)
    described = (tree.variable(posixpath.join("minc-2.0/dimensions", name)) for name in names)
    dimensions = {axis: dimension for axis, dimension in zip(axes, described, strict=True) if dimension}
    labels = {
        axes.index(axis): _labeller(tree, dimension, variable.shape[axes.index(axis)])
        for axis, dimension in dimensions.items()
        if axis == "time" or _is_irregular(dimension)
    }
    regular = {axis: dimension for axis, dimension in dimensions.items() if not _is_irregular(dimension)}
    return decode(raw, scaling, labels, axes=axes, time=time, geometry=_geometry(tree, regular))


def scaling(tree: Tree, variable: TreeVariable, stored: np.dtype[Any]) -> Scaling | None:
    """Map the integers' valid range onto each slice's `image-min` to `image-max`. Floats need no scaling."""
    if stored.kind == "f":
        return None
    name, attrs, limits = tree.describe(variable.path), variable.attrs, np.iinfo(stored)
    given = attrs.get("valid_range", [attrs.get("valid_min", limits.min), attrs.get("valid_max", limits.max)])
    valid = np.sort(np.ravel(given))
    if valid.dtype.kind not in "iuf" or valid.size != 2 or not limits.min <= valid[0] < valid[1] <= limits.max:
        raise unusable(name, f"its valid_range {valid.tolist()} is not a range of {stored} values")
    low, high = valid.astype(np.float64)
    least, greatest = _extreme(tree, variable, "image-min", 0.0), _extreme(tree, variable, "image-max", 1.0)
    slope = np.asarray((greatest - least) / (high - low))
    offset = np.asarray(least - low * slope)
    if (slope == 1).all() and not offset.any():  # as in volumes of labels
        return None
    return Scaling(np.dtype(np.float64), scale=slope, offset=offset, clip=(low, high))


def _extreme(tree: Tree, image: TreeVariable, which: str, default: float) -> NDArray[np.float64]:
    """Read `image-min` or `image-max`, shaped to broadcast against the image."""
    if (extreme := tree.variable(image.sibling(which))) is None:
        return np.array(default)
    name = tree.describe(image.path)
    values = tree.loader(extreme)() if extreme.kind == REAL else np.array(np.nan)
    if not np.isfinite(values).all():
        raise unusable(name, f"{which} is not finite")
    if values.size == 1:
        return values.astype(np.float64).reshape(())
    sizes = dict(zip(_dimorder(tree, image), image.shape, strict=True))
    own = _dimorder(tree, extreme) if "dimorder" in extreme.attrs else list(sizes)[: values.ndim]
    if [(axis, size) for axis, size in sizes.items() if axis in own] != list(zip(own, values.shape, strict=False)):
        raise unusable(name, f"{which} {values.shape} over {', '.join(own)} does not match the image {image.shape}")
    return values.astype(np.float64).reshape([size if axis in own else 1 for axis, size in sizes.items()])


def _dimorder(tree: Tree, variable: TreeVariable) -> list[str]:
    """Return the names of the axes. Tools that drop an axis may leave its name at the end of the list."""
    names = [name.strip() for name in text(variable.attrs.get("dimorder")).split(",")][: len(variable.shape)]
    if len(set(filter(None, names))) != len(variable.shape):
        raise DataError(
            f"{tree.describe(variable.path)}: its dimorder does not name the {len(variable.shape)} axes of this MINC "
            "image. Correct that attribute"
        )
    return names


def _is_irregular(dimension: TreeVariable) -> bool:
    return text(dimension.attrs.get("spacing")) == "irregular"


def _start_and_step(tree: Tree, dimension: TreeVariable) -> tuple[float, float]:
    start, step = (factor(tree.describe(dimension.path), dimension.attrs, key) for key in ("start", "step"))
    return 0.0 if start is None else float(start), 1.0 if step is None else float(step)


def _labeller(tree: Tree, dimension: TreeVariable, size: int) -> Callable[[], Coordinate | None]:
    """Return a picklable function that gives the positions along a dimension, listed or evenly spaced."""
    units = text(dimension.attrs.get("units"))
    if _is_irregular(dimension):
        load = tree.loader(dimension) if dimension.kind == REAL and dimension.shape == (size,) else None
    else:
        load = (
            functools.partial(_evenly, *_start_and_step(tree, dimension), size) if "step" in dimension.attrs else None
        )
    return functools.partial(_coordinate, load, {"units": units} if units else {})


def _evenly(start: float, step: float, size: int) -> NDArray[Any]:
    return start + step * np.arange(size)


def _coordinate(load: Callable[[], NDArray[Any]] | None, attrs: dict[str, str]) -> Coordinate | None:
    return Coordinate(load().astype(np.float64), attrs) if load else None


def _geometry(tree: Tree, dimensions: dict[str, TreeVariable]) -> dict[str, Any]:
    """Return the steps of the evenly spaced `dimensions`, and the affine if x, y and z are among them."""
    lines = {axis: _start_and_step(tree, dimension) for axis, dimension in dimensions.items()}
    geometry = spaced(
        {
            axis: (abs(lines[axis][1]), text(dimension.attrs.get("units")) or None)
            for axis, dimension in dimensions.items()
            if "step" in dimension.attrs
        }
    )
    if not dimensions.keys() >= set(WORLD_AXES):
        return geometry
    affine = np.eye(4)
    for column, axis in enumerate(WORLD_AXES):
        direction = np.ravel(dimensions[axis].attrs.get("direction_cosines", np.eye(3)[column]))
        if direction.dtype.kind not in "iuf" or direction.size != 3 or not np.isfinite(direction).all():
            return geometry
        start, step = lines[axis]
        affine[:3, column] = direction * step
        affine[:3, 3] += direction * start
    return {**geometry, "affine": affine.tolist()}
