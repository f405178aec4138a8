"""Neurodata Without Borders: a TimeSeries' `data` is time first, and in units once it is scaled."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.conventions.decoded import Scaling, decode, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable, python_value, text
from streampca.model import Coordinate

EXTERNAL = "in other files"
"""The kind of a series' `data` whose frames are in other files, such as videos."""
_SECONDS = {"units": "s"}


def is_series(tree: Tree, variable: TreeVariable) -> bool:
    """Whether `variable` is the `data` of a TimeSeries."""
    if variable.basename != "data":
        return False
    kind = text((tree.group_attrs(variable.group) or {}).get("neurodata_type"))
    # Extensions name their series as they like, but each has its times.
    times = (tree.variable(variable.sibling(name)) for name in ("starting_time", "timestamps"))
    return bool(kind) and (kind.endswith("Series") or any(times))


def is_data(tree: Tree, variable: TreeVariable) -> bool:
    """Whether `variable` is the data of a series in this file, or of one in another file that links to it."""
    return is_series(tree, variable) or all(key in variable.attrs for key in ("conversion", "resolution", "unit"))


def series_among(tree: Tree, variables: list[TreeVariable]) -> list[TreeVariable]:
    """Return the data of each series. Where that is in other files, it is of the kind `EXTERNAL`."""
    found = {variable.path: variable for variable in variables if is_series(tree, variable)}
    for variable in variables:
        if variable.basename == "external_file":
            data = found.get(path := variable.sibling("data"), TreeVariable(path, (), EXTERNAL, {}))
            if is_series(tree, data) and _external_files(tree, data):
                found[path] = replace(data, kind=EXTERNAL)
    return list(found.values())


def check_not_external(tree: Tree, variable: TreeVariable) -> None:
    if is_series(tree, variable) and (listed := _external_files(tree, variable)):
        names = [text(name) for name in np.ravel(tree.loader(listed)())]
        raise DataError(
            f"{tree.describe(variable.group)} is an NWB series whose frames are in other files "
            f"({', '.join(names[:3])}{', ...' * (len(names) > 3)}). Give those as the input, a video as TIFF frames"
        )


def _external_files(tree: Tree, data: TreeVariable) -> TreeVariable | None:
    """Return the list of files that a series has in place of values, or None. Some writers leave one dummy value."""
    listed = tree.variable(data.sibling("external_file")) if math.prod(data.shape) <= 1 else None
    return listed if listed and listed.kind != "empty" and math.prod(listed.shape) else None


def interpret(tree: Tree, variable: TreeVariable, raw: Array, scaling: Scaling | None) -> Array:
    """Decode the data of a series, and label its time axis in seconds."""
    stamps = tree.variable(variable.sibling("timestamps"))
    if stamps and (stamps.kind != REAL or not math.prod(stamps.shape)):
        stamps = None
    time = _time_axis(tree, variable, stamps)
    times = functools.partial(_listed_times, tree.loader(stamps)) if stamps else _even_times(tree, variable, time)
    axes = tuple("time" if axis == time else None for axis in range(len(variable.shape)))
    return decode(raw, scaling, {time: times} if times else {}, axes=axes, time=time)


def _time_axis(tree: Tree, variable: TreeVariable, stamps: TreeVariable | None) -> int:
    """Return 0, as the format requires, unless the timestamps or the channels show that time is another axis."""
    shape = variable.shape
    if stamps is None:
        lists = (tree.variable(variable.sibling(name)) for name in ("electrodes", "rois", "roi_names", "electrode_idx"))
        channels = next((each.shape for each in lists if each), None)
        return int(len(shape) == 2 and channels == shape[:1] != shape[1:])
    count = math.prod(stamps.shape)
    matching = [axis for axis, size in enumerate(shape) if size == count]
    if matching[:1] == [0] or len(matching) == 1:
        return matching[0]
    raise DataError(
        f"{tree.describe(variable.path)} has the shape {shape} but {count:,} timestamps, so its time axis is in doubt, "
        f"or part of it is lost. In a copy of the file, correct or delete {variable.sibling('timestamps')}"
    )


def scaling(tree: Tree, variable: TreeVariable) -> Scaling | None:
    """Return NWB's scaling, data × conversion × channel_conversion + offset. In float64, an offset loses nothing."""
    name = tree.describe(variable.path)
    stated = python_value(variable.attrs.get("conversion"))
    is_unset = stated != stated and "ancestry" in (tree.group_attrs(variable.group) or {})  # NaN, in NWB 1
    conversion = None if is_unset else factor(name, variable.attrs, "conversion")
    offset = factor(name, variable.attrs, "offset")
    scale = np.asarray(1 if conversion is None else conversion, np.float64)
    if channels := tree.variable(variable.sibling("channel_conversion")):
        scale = scale * _by_channel(tree, variable, channels)
    if (scale == 1).all() and not offset:
        return None
    return Scaling(np.dtype(np.float64), scale=scale, offset=offset or None)


def _by_channel(tree: Tree, variable: TreeVariable, channels: TreeVariable) -> NDArray[Any]:
    """Read `channel_conversion`, shaped to broadcast against the data."""
    name, axis = tree.describe(variable.path), python_value(channels.attrs.get("axis", 1))
    expected = variable.shape[axis : axis + 1] or (1,) if isinstance(axis, int) else None
    if channels.kind != REAL or channels.shape != expected:
        raise unusable(name, f"channel_conversion {channels.shape} does not match axis {axis} of {variable.shape}")
    factors = tree.loader(channels)()
    if not np.isfinite(factors).all():
        raise unusable(name, "channel_conversion is not finite")
    return factors.reshape([-1 if other == axis else 1 for other in range(len(variable.shape))])


def _even_times(tree: Tree, variable: TreeVariable, time: int) -> Callable[[], Coordinate] | None:
    """Return a function that gives the times of a series that has a starting time and a rate, or else None."""
    start = tree.variable(variable.sibling("starting_time"))
    if not start or start.kind != REAL or math.prod(start.shape) != 1:
        return None
    if isinstance(rate := python_value(start.attrs.get("rate")), int | float) and 0 < rate < math.inf:
        return functools.partial(_regular_times, tree.loader(start), rate, variable.shape[time])
    return None


def _listed_times(load: Callable[[], NDArray[Any]]) -> Coordinate:
    return Coordinate(load().astype(np.float64).ravel(), _SECONDS)


def _regular_times(load_start: Callable[[], NDArray[Any]], rate: float, count: int) -> Coordinate:
    return Coordinate(load_start().item() + np.arange(count) / rate, _SECONDS)
