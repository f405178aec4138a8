"""OME-Zarr 0.1 to 0.6: an image is a pyramid of arrays, described by the group above them."""

import math
import posixpath
from collections.abc import Mapping
from typing import Any

from streampca.errors import DataError, StreamPCAError
from streampca.formats.base import Array
from streampca.formats.conventions.decoded import DecodedArray
from streampca.formats.conventions.tree import Tree, TreeVariable

_TRANSFORMS = "coordinateTransformations"
_Level = tuple[Mapping[str, Any], Mapping[str, Any]]
"""One resolution of a pyramid: an entry of `multiscales`, and the entry of its `datasets`."""


def _levels(tree: Tree, group: str) -> dict[str, _Level]:
    """Return the levels of the pyramids that `group` describes, by their arrays' paths, highest resolution first."""
    attrs = tree.group_attrs(group) or {}
    try:
        images = attrs.get("ome", attrs).get("multiscales", [])
        levels = ((image, level) for image in images for level in image["datasets"])
        return {posixpath.normpath(posixpath.join(group, str(level[1]["path"]))): level for level in levels}
    except (AttributeError, KeyError, TypeError):  # other conventions use the same words
        return {}


def full_resolutions(tree: Tree, group: str) -> list[str]:
    """List the path of the highest resolution of each pyramid that `group` describes."""
    return [path for path, (image, level) in _levels(tree, group).items() if level is image["datasets"][0]]


def level_of(tree: Tree, variable: TreeVariable) -> _Level | None:
    """Find `variable` in the pyramids of the groups above it. None if it is in none."""
    group = variable.path
    while group:
        group = posixpath.dirname(group)
        if level := _levels(tree, group).get(variable.path):
            return level
    return None


def is_derived(tree: Tree, variable: TreeVariable) -> bool:
    """Whether `variable` is a lower resolution of an image, or a segmentation of one."""
    found = level_of(tree, variable)
    return found is not None and (found[1] is not found[0]["datasets"][0] or "labels" in variable.path.split("/"))


def _axes(image: Mapping[str, Any], dataset: Mapping[str, Any], rank: int) -> list[Mapping[str, Any]] | None:
    """Return the axes of a level, or None if the pyramid does not state them.

    Version 0.6 keeps them in a named coordinate system, and 0.3 has bare names.
    """
    if "coordinateSystems" in image:
        output = dataset[_TRANSFORMS][0]["output"]
        systems = {system["name"]: system for system in image["coordinateSystems"]}
        return list(systems[output if isinstance(output, str) else output["name"]]["axes"])
    axes = image.get("axes") or ("tczyx" if rank == 5 else ())  # the first versions always have these five
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes] or None


def _scales(steps: list[Mapping[str, Any]]) -> list[list[float]]:
    """Collect the factors of every scaling among `steps`, those inside sequences too."""
    nested = [scale for step in steps for scale in _scales(step.get("transformations", []))]
    return [step["scale"] for step in steps if "scale" in step] + nested


def interpret(tree: Tree, variable: TreeVariable, level: _Level) -> Array:
    """Open a level of a pyramid with its axes, its time axis, and the spacing and unit of each axis."""
    image, dataset = level
    try:
        if (axes := _axes(image, dataset, len(variable.shape))) is None:
            return DecodedArray(tree.raw(variable), axes=tuple(name for name, _ in tree.dimensions(variable)))
        names = tuple(str(axis["name"]) for axis, _ in zip(axes, variable.shape, strict=True))
        scales = _scales(dataset.get(_TRANSFORMS) or [])
        if "coordinateSystems" not in image:  # in version 0.6, the image's transforms lead to systems with other axes
            scales += _scales(image.get(_TRANSFORMS) or [])
        spacing = {name: float(math.prod(scale[axis] for scale in scales)) for axis, name in enumerate(names)}
    except StreamPCAError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{tree.describe(variable.path)}: the OME axes or scales do not match its shape {variable.shape}. "
            "Correct the `multiscales` attribute"
        ) from error
    geometry = {
        "spacing": {name: step for name, step in spacing.items() if scales and math.isfinite(step)},
        "units": {name: str(axis["unit"]) for name, axis in zip(names, axes, strict=True) if axis.get("unit")},
    }
    time = next((index for index, axis in enumerate(axes) if axis.get("type") == "time"), None)
    return DecodedArray(tree.raw(variable), axes=names, time=time, geometry=geometry)
