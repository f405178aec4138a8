"""The values that figures draw: where they come from, and how they are reduced.

A `Field` is some components over the features, or their scores over the samples. It may be larger than memory, so it is
read a block at a time. `thumbnail` reduces it, in one pass, to a `Trace` or to `Planes` that a picture can show.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, whole
from streampca.errors import DataError
from streampca.figures.paths import ShownPaths
from streampca.formats import Array, Header, allocate, open_path, wrap
from streampca.model import Coordinate, FittedModel
from streampca.numerics.arrays import Floats
from streampca.store.guard import read_output_attrs
from streampca.store.schema import check_scores

BLOCK_VALUES = 1 << 18  # read at a time

_LONGEST_COORDINATE = 200_000  # a coordinate is read whole, so longer axes are labelled by index
_REMEDY = "make them again with `streampca transform MODEL INPUT -o SCORES`"

# The most that a thumbnail holds.
TRACE_POINTS = 2000
IMAGE_SIDE = 512
MOST_TILES = 16


@dataclass(frozen=True, eq=False)
class Dimension:
    """One axis of a field, with what is needed to label it."""

    name: str
    size: int
    is_time: bool = False
    coordinate: Coordinate | None = None
    input_starts: tuple[int, ...] = ()
    """The indices at which a new input starts."""
    index_unit: str = "index"
    """What stands for the units in the axis label, if there are no `positions`."""

    @cached_property
    def positions(self) -> NDArray[Any] | None:
        """The coordinate, if it can be an axis of a plot: numbers or dates that only rise or only fall."""
        if self.coordinate is None or self.coordinate.values.dtype.kind not in "iufM":
            return None
        values = self.coordinate.values
        ordered = (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
        return values if ordered and np.isfinite(values).all() else None

    @property
    def labels(self) -> NDArray[Any] | None:
        """The coordinate, if it is text."""
        return self.coordinate.values if self.coordinate and self.coordinate.values.dtype.kind in "UTO" else None

    @property
    def units(self) -> str | None:
        units = self.coordinate.attrs.get("units") if self.coordinate and self.positions is not None else None
        return units if isinstance(units, str) else None

    def at(self, indices: NDArray[Any]) -> NDArray[Any]:
        """Where these indices lie on the axis of a plot."""
        return indices if self.positions is None else self.positions[indices]


@dataclass(frozen=True, eq=False)
class Field:
    """A few values, called layers, at each point of some labelled axes."""

    dimensions: tuple[Dimension, ...]
    geometry: Mapping[str, Any]
    layers: int
    """How many values each point has: one for each component."""
    blocks: Callable[[], Iterator[tuple[Box, Floats]]]
    """Makes one pass, yielding each box with its values, of shape (*box, layers) and NaN where masked."""

    @property
    def shape(self) -> Shape:
        return tuple(dimension.size for dimension in self.dimensions)


def feature_field(fitted: FittedModel, rows: Floats) -> Field:
    """Lay out `rows`, of shape (layers, kept features), in the features' shape, without copying them whole."""
    features, reading = fitted.features, fitted.reading
    names, shape = features.dims or ("feature",), features.shape or (1,)
    tile = grow((1,) * len(shape), shape, range(len(shape)), BLOCK_VALUES // len(rows))

    def blocks() -> Iterator[tuple[Box, Floats]]:
        start = 0  # these boxes are consecutive stretches in C order, as the kept features are
        for box in Grid(whole(shape), tile):
            kept = np.ones(shape_of(box), bool) if features.mask is None else features.mask.reshape(shape)[box]
            stop = start + int(kept.sum())
            values = np.full((*kept.shape, len(rows)), np.nan)
            values[kept] = rows[:, start:stop].T
            start = stop
            yield box, values

    folded = (
        f"bins of {reading.bin}" if reading.bin else f"mean cycle of {reading.period}" if reading.period else "index"
    )
    dimensions = tuple(
        Dimension(name, size, True, features.coords.get(name), index_unit=folded)
        if name == features.time
        else Dimension(name, size, False, features.coords.get(name))
        for name, size in zip(names, shape, strict=True)
    )
    return Field(dimensions, features.geometry, len(rows), blocks)


@dataclass(frozen=True, eq=False)
class Scores:
    """An open array of scores, of shape (*samples, k), with the names and coordinates of the samples' axes."""

    array: Array
    dimensions: tuple[Dimension, ...]
    geometry: dict[str, Any]
    verified: bool
    """Whether the scores say which model made them. An array or a `.npy` file does not."""

    def field(self, components: Sequence[int]) -> Field:
        """The scores of some components, counted from 0."""
        header, span = self.array.header, slice(min(components), max(components) + 1)
        columns = [component - span.start for component in components]

        def blocks() -> Iterator[tuple[Box, Floats]]:
            for box in Grid(whole(header.shape[:-1]), _block_shape(header, span.stop - span.start)):
                values = self.array.read((*box, span), allocate(header, shape_of((*box, span))))
                values = values[..., columns].astype(np.float64, copy=False)
                values[~np.isfinite(values)] = np.nan
                yield box, values

        return Field(self.dimensions, self.geometry, len(components), blocks)


def score_reading_bytes(scores: Any, layers: int) -> int:
    """The memory that reading the first `layers` scores takes, with the copies made in reducing a block."""
    header = _open_array(scores)[0].header
    return header.read_memory + 5 * 8 * layers * math.prod(_block_shape(header, layers))


def open_scores(scores: Any, fitted: FittedModel) -> Scores:
    """Open a path or an array of shape (*samples, k), and refuse it if it cannot have come from this model."""
    array, attrs = _open_array(scores)
    if attrs:
        check_scores(scores, fitted)
    count, shape = len(fitted.results.values), array.header.shape
    if len(shape) < 2 or shape[-1] != count or not math.prod(shape):
        raise DataError(
            f"{array.header.name} has shape {shape}, but this model's scores have shape (samples…, {count}): {_REMEDY}"
        )

    names = attrs["dims"] if attrs else _sample_axes(fitted, len(shape) - 1)
    time = attrs["time"] if attrs else fitted.features.time
    dimensions = tuple(
        Dimension(
            name,
            size,
            name == time,
            _coordinate(array, axis, name, fitted) if size <= _LONGEST_COORDINATE else None,
            _input_starts(fitted, size) if name == time else (),
        )
        for axis, (name, size) in enumerate(zip(names, shape[:-1], strict=True))
    )
    return Scores(array, dimensions, dict(attrs["geometry"] if attrs else fitted.features.geometry), bool(attrs))


def _coordinate(array: Array, axis: int, name: str, fitted: FittedModel) -> Coordinate | None:
    """The labels of an axis. Those of the axis along which inputs were joined are their paths, which are shortened."""
    found = array.coordinate(axis)
    if found is None or name not in ("input", "input_0") or found.values.dtype.kind not in "UTO":
        return found
    return replace(found, values=np.array(ShownPaths(fitted.inputs).labels([*map(str, found.values)])))


def _open_array(scores: Any) -> tuple[Array, Mapping[str, Any] | None]:
    """The array of scores, and the attributes that streampca stored with it, if any."""
    if not isinstance(scores, str | os.PathLike):
        return wrap(scores), None
    attrs = read_output_attrs(scores)
    if attrs and attrs["kind"] != "scores":
        raise DataError(f"{os.fspath(scores)} holds streampca's {attrs['kind']}, not scores: {_REMEDY}")
    return open_path(os.path.expanduser(scores), dataset="scores"), attrs


def _block_shape(header: Header, layers: int) -> Shape:
    """The shape of the samples that are read at a time: whole chunks, of about BLOCK_VALUES values."""
    return grow(header.chunks[:-1], header.shape[:-1], range(len(header.shape) - 1), BLOCK_VALUES // layers)


def _sample_axes(fitted: FittedModel, rank: int) -> list[str]:
    """Names for the `rank` sample axes of a bare array: the model's own, if their number fits."""
    names = [name for name in fitted.features.input_dims if name not in fitted.features.dims]
    if rank == len(names):
        return names
    if rank == len(names) + 1 and fitted.features.time not in names:
        return ["input", *names]
    return ["sample"] if rank == 1 else [f"axis {axis}" for axis in range(rank)]


def _input_starts(fitted: FittedModel, size: int) -> tuple[int, ...]:
    """The time points at which the model's second and later inputs start, if all together have `size` of them."""
    picks = [record.picks[record.time] for record in fitted.inputs if record.time is not None]
    ends = tuple(itertools.accumulate(len(pick) for pick in picks if isinstance(pick, range)))
    return ends[:-1] if ends and ends[-1] == size else ()


@dataclass(frozen=True, eq=False)
class Bins:
    """How one dimension is reduced: each bin stands for the `width` indices from its start."""

    dimension: Dimension
    starts: NDArray[np.intp]
    width: int = 1


@dataclass(frozen=True, eq=False)
class Trace:
    """A field reduced to a line: the mean, least and greatest value in each bin, of shape (bins, layers)."""

    field: Field
    along: Bins
    mean: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Planes:
    """A field reduced to images, one for each combination of the `tiled` bins."""

    field: Field
    tiled: tuple[Bins, ...]
    rows: Bins
    columns: Bins
    mean: Floats
    """(tiles, rows, columns, layers)"""

    @property
    def is_spatial(self) -> bool:
        return all(_is_space(bins.dimension) for bins in (self.rows, self.columns))


def thumbnail(field: Field) -> Trace | Planes:
    """Reduce a field in one pass: to a trace if only one axis is longer than 1, and otherwise to images."""
    shown = _shown_axes(field.dimensions)
    tiled = [axis for axis in range(len(field.shape)) if axis not in shown]
    bins = _choose_planes(field, tiled)
    tiles = math.prod(len(each.starts) for each in bins.values())
    limit = TRACE_POINTS if len(shown) == 1 else IMAGE_SIDE // math.ceil(math.sqrt(tiles))
    for axis in shown:
        width = math.ceil(field.shape[axis] / limit)
        bins[axis] = Bins(field.dimensions[axis], np.arange(0, field.shape[axis], width), width)
    in_order = [bins[axis] for axis in range(len(bins))]

    mean, *extremes = (
        values.transpose(*tiled, *shown, -1).reshape(tiles, *(len(bins[axis].starts) for axis in shown), -1)
        for values in _reduce(field, in_order, extremes=len(shown) == 1)
    )
    if len(shown) == 1:
        return Trace(field, bins[shown[0]], mean[0], extremes[0][0], extremes[1][0])
    return Planes(field, tuple(bins[axis] for axis in tiled), bins[shown[0]], bins[shown[1]], mean)


def _is_space(dimension: Dimension) -> bool:
    return not dimension.is_time and dimension.labels is None and dimension.name not in ("input", "grayordinate")


def _shown_axes(dimensions: tuple[Dimension, ...]) -> list[int]:
    """The axis of a trace, or the vertical and the horizontal axis of images."""
    long = {each.name: axis for axis, each in enumerate(dimensions) if each.size > 1}
    if len(long) < 2:
        return list(long.values()) or [0]
    if "y" in long and "x" in long:
        return [long["y"], long["x"]]
    best = sorted(long.values(), key=lambda axis: (_is_space(dimensions[axis]), dimensions[axis].size))[-2:]
    return sorted(best, key=lambda axis: (dimensions[axis].is_time, axis))


def _choose_planes(field: Field, axes: list[int]) -> dict[int, Bins]:
    """Choose evenly spaced indices along each of `axes`, with at most MOST_TILES combinations."""
    bins, room = {}, MOST_TILES
    for done, axis in enumerate(sorted(axes, key=lambda axis: field.shape[axis])):
        size = field.shape[axis]
        count = min(size, int(room ** (1 / (len(axes) - done)) + 1e-9))
        bins[axis] = Bins(field.dimensions[axis], (2 * np.arange(count) + 1) * size // (2 * count))
        room //= count
    return bins


def _reduce(field: Field, bins: list[Bins], *, extremes: bool) -> list[Floats]:
    """The mean in each bin and, with `extremes`, the least and the greatest value. An empty bin gets NaN."""
    shape = tuple(len(each.starts) for each in bins)
    total, count = np.zeros((*shape, field.layers)), np.zeros((*shape, 1))
    bounds = {ufunc: np.full(total.shape, np.nan) for ufunc in (np.fmin, np.fmax) if extremes}
    for box, values in field.blocks():
        target = _bins_in(box, bins)
        if any(part.start == part.stop for part in target):
            continue
        for ufunc, bound in bounds.items():
            bound[target] = ufunc(bound[target], _combine(ufunc, values, box, target, bins))
        missing = np.isnan(values[..., :1])  # a point is masked in every layer or in none
        total[target] += _combine(np.add, np.where(missing, 0, values), box, target, bins)
        count[target] += _combine(np.add, 1.0 - missing, box, target, bins)
    count[count == 0] = np.nan
    total /= count
    return [total, *bounds.values()]


def _bins_in(box: Box, bins: list[Bins]) -> Box:
    """The range of bins, along each axis, that `box` touches."""
    return tuple(
        slice(*np.searchsorted(each.starts, [part.start - each.width + 1, part.stop]))
        for part, each in zip(box, bins, strict=True)
    )


def _combine(ufunc: Any, values: Floats, box: Box, target: Box, bins: list[Bins]) -> Floats:
    """Reduce `values`, which lie in `box`, with `ufunc` within each of the bins `target`."""
    for axis, each in enumerate(bins):
        starts = np.maximum(each.starts[target[axis]] - box[axis].start, 0)
        values = values.take(starts, axis) if each.width == 1 else ufunc.reduceat(values, starts, axis)
    return values
