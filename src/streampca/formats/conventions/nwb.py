"""Neurodata Without Borders: a TimeSeries' `data` is time first, and in units once it is scaled."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.formats.base import Array
from streampca.formats.conventions.decoded import Decoded, Scaling, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, Variable, plain, text
from streampca.model import Coordinate

_SECONDS = {"units": "s"}


def is_series(tree: Tree, variable: Variable) -> bool:
    if variable.basename != "data":
        return False
    kind = text((tree.group_attrs(variable.group) or {}).get("neurodata_type"))
    # Extensions name their series as they like, but each has its times.
    times = (tree.variable(variable.sibling(name)) for name in ("starting_time", "timestamps"))
    return bool(kind) and (kind.endswith("Series") or any(times))


def interpret(tree: Tree, variable: Variable) -> Array:
    raw = tree.raw(variable)
    times = _times(tree, variable)
    axes = ("time", *raw.header.axes[1:])
    return Decoded(raw, _scaling(tree, variable), {0: times} if times else {}, axes=axes, time=0)


def _scaling(tree: Tree, variable: Variable) -> Scaling | None:
    """data × conversion × channel_conversion + offset, in float64 so that an offset loses nothing."""
    name = tree.describe(variable.path)
    conversion, offset = factor(name, variable.attrs, "conversion"), factor(name, variable.attrs, "offset")
    scale = np.asarray(1 if conversion is None else conversion, np.float64)
    if channels := tree.variable(variable.sibling("channel_conversion")):
        scale = scale * _by_channel(tree, variable, channels)
    if (scale == 1).all() and not offset:
        return None
    return Scaling(np.dtype(np.float64), scale=scale, offset=offset or None)


def _by_channel(tree: Tree, variable: Variable, channels: Variable) -> NDArray[Any]:
    name, axis = tree.describe(variable.path), plain(channels.attrs.get("axis", 1))
    expected = variable.shape[axis : axis + 1] or (1,) if isinstance(axis, int) else None
    if channels.kind != REAL or channels.shape != expected:
        raise unusable(name, f"channel_conversion {channels.shape} does not match axis {axis} of {variable.shape}")
    factors = tree.loader(channels)()
    if not np.isfinite(factors).all():
        raise unusable(name, "channel_conversion is not finite")
    return factors.reshape([-1 if other == axis else 1 for other in range(len(variable.shape))])


def _times(tree: Tree, variable: Variable) -> Callable[[], Coordinate] | None:
    stamps = tree.variable(variable.sibling("timestamps"))
    if stamps and stamps.kind == REAL and stamps.shape == variable.shape[:1]:
        return functools.partial(_listed_times, tree.loader(stamps))
    start = tree.variable(variable.sibling("starting_time"))
    if start and isinstance(rate := plain(start.attrs.get("rate")), int | float) and rate > 0:
        return functools.partial(_regular_times, tree.loader(start), rate, variable.shape[0])
    return None


def _listed_times(load: Callable[[], NDArray[Any]]) -> Coordinate:
    return Coordinate(load().astype(np.float64), _SECONDS)


def _regular_times(load_start: Callable[[], NDArray[Any]], rate: float, count: int) -> Coordinate:
    return Coordinate(load_start().item() + np.arange(count) / rate, _SECONDS)
