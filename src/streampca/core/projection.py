"""Rows to scores and back, and where each piece of the result goes in its array."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca import solvers
from streampca.boxes import Box, Shape, shape_of, whole
from streampca.matrix.matrix import JoinedSamples, Matrix, features_of
from streampca.matrix.pieces import Piece
from streampca.model import Coordinate, Features, FittedModel, kept_weights
from streampca.numerics.arrays import Floats, even_spans
from streampca.numerics.moments import check_finite
from streampca.numerics.products import Shifted
from streampca.numerics.workspace import Workspace

_BAND_VALUES, _FEWEST_COLUMNS = 1 << 19, 2048
_FLOAT32_SPREAD = 1e3
_FLOAT32_SIZES = (1e-20, 1e20)


def output_dtype(fitted: FittedModel, given: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for float32 input, as in scikit-learn, if the values are within its range."""
    if given != np.float32:
        return np.dtype(np.float64)
    moments = fitted.moments  # under `standardize`, the variances say nothing of the data's own size
    sizes = (fitted.variances[0] ** 0.5, np.abs(moments.mean).max() + (moments.squares.max() / moments.weight) ** 0.5)
    in_range = all(_FLOAT32_SIZES[0] < size < _FLOAT32_SIZES[1] for size in sizes if size)
    return np.dtype(np.float32 if in_range else np.float64)


def _working_dtype(fitted: FittedModel, given: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 only where its rounding, which follows the largest score, leaves the smallest one its digits."""
    values, settings = fitted.results.values, fitted.settings
    harmless = values[0] <= _FLOAT32_SPREAD * values[-1] and settings.precision == "auto" and not settings.standardize
    return np.float32 if harmless and output_dtype(fitted, given) == np.float32 else np.float64


def _spreads(fitted: FittedModel) -> Floats | None:
    """What whitening divides each score by; 0 for a direction with no variance."""
    if not fitted.settings.whiten:
        return None
    variances = fitted.variances
    return np.where(variances > solvers.find(fitted.solver).resolution * variances[0], np.sqrt(variances), 0)


@dataclass(frozen=True, eq=False)
class Forward:
    """Turns rows into scores."""

    shift: Floats
    scale: Floats | None
    components: Floats
    bias: Floats
    """The scores of what the shift misses of the mean."""
    gain: Floats | None
    """With `whiten`, what each score is multiplied by."""

    @classmethod
    def of(cls, fitted: FittedModel, given: np.dtype[Any]) -> Self:
        moments, components, center = fitted.moments, fitted.results.components, fitted.settings.center
        shift = moments.mean * center
        if np.can_cast(given, np.float32) and np.abs(shift).max() < 1e38:
            shift = shift.astype(np.float32)
        scale, spreads = fitted.scale, _spreads(fitted)
        missed = ((moments.anchor - shift) + moments.offset) * center
        bias = components @ (missed if scale is None else missed * scale)
        gain = None if spreads is None else np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        dtype = _working_dtype(fitted, given)
        return cls(shift, scale, components.astype(dtype, copy=False), bias.astype(dtype), gain)

    def __call__(self, rows: NDArray[Any], workspace: Workspace) -> Floats:
        # Wide rows go a band of columns at a time, which stays in the cache where a centred copy of them all would not.
        first, *others = even_spans(rows.shape[1], max(_FEWEST_COLUMNS, _BAND_VALUES // max(1, len(rows))))
        scores = self._product(rows, first, workspace)
        for band in others:
            scores += self._product(rows, band, workspace)
        check_finite(scores)
        scores -= self.bias
        if self.gain is not None:
            scores *= self.gain
        return scores

    def _product(self, rows: NDArray[Any], band: slice, workspace: Workspace) -> Floats:
        """What these columns add to the scores."""
        dtype = self.components.dtype.type
        values = Shifted(rows[:, band], self.shift[band]).compute(dtype, workspace)
        if self.scale is not None:
            values *= self.scale[band]
        return workspace.matmul(values, self.components[:, band].T, np.empty((len(rows), len(self.bias)), dtype))


@dataclass(frozen=True, eq=False)
class Backward:
    """Turns scores into rows."""

    spreads: Floats | None
    components: Floats
    """In the input's own units."""
    mean: Floats

    @classmethod
    def of(cls, fitted: FittedModel, given: np.dtype[Any]) -> Self:
        components, features = fitted.results.components, fitted.features
        mean, units = fitted.moments.mean * fitted.settings.center, fitted.deviations
        if units is not None:
            units = units * (fitted.moments.squares > 0)
        if (weights := kept_weights(features)) is not None:
            undone = np.divide(1, weights, out=np.full_like(weights, np.nan), where=weights != 0)
            mean, units = mean * undone, undone if units is None else units * undone
        dtype = _working_dtype(fitted, given) if features.weights is None else np.float64
        scaled = components.astype(dtype, copy=False) if units is None else components * units
        return cls(_spreads(fitted), scaled, mean.astype(dtype))

    def __call__(self, scores: NDArray[Any], workspace: Workspace) -> Floats:
        dtype = self.components.dtype
        scores = (scores if self.spreads is None else scores * self.spreads).astype(dtype, copy=False)
        rows = workspace.matmul(scores, self.components, np.empty((len(scores), len(self.mean)), dtype))
        rows += self.mean
        return rows


Stage = Callable[[NDArray[Any], Workspace], Floats]
Placed = tuple[Box, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Result:
    """An output to be computed: the `stages` that rows go through, and the layout of the array that they fill.

    Its axes are those of the samples and those of the `tail`, which is components or features, permuted by `order`.
    Called with a piece, it returns that piece's box in the array and its values.
    """

    name: str
    stages: Sequence[Stage]
    dtype: np.dtype[Any]
    joined: JoinedSamples
    dims: tuple[str, ...]
    """The names of the sample axes."""
    sample_axes: Sequence[tuple[Shape, Shape]]
    """For each run, its sample axes in their logical order, and in the order in which they are stored."""
    tail: Features
    order: Shape
    time: str | None
    geometry: Mapping[str, Any]

    def ordered(self, samples: Sequence[Any], tail: Sequence[Any]) -> tuple[Any, ...]:
        return tuple((*samples, *tail)[axis] for axis in self.order)

    @property
    def shape(self) -> Shape:
        return self.ordered(self.joined.shape, self.tail.shape)

    def __call__(self, piece: Piece, workspace: Workspace) -> Placed:
        rows = piece.values
        for stage in self.stages:
            rows = stage(rows, workspace)
        rows = _expanded(_expanded(rows.astype(self.dtype, copy=False), self.tail.mask, 1), piece.kept, 0)
        own, stored = self.sample_axes[piece.run]
        sizes = shape_of(piece.box)
        values = rows.reshape(*(sizes[axis] for axis in stored), -1).transpose(*map(stored.index, own), -1)
        box = self.joined.place(piece.run, tuple(piece.box[axis] for axis in own))
        values = values.reshape(*shape_of(box), *self.tail.shape)
        return self.ordered(box, whole(self.tail.shape)), values.transpose(self.order)


def _expanded(values: Floats, kept: NDArray[np.bool_] | None, axis: int) -> Floats:
    """Put back, as NaN, the rows or columns that are not `kept`."""
    if kept is None or kept.all():
        return values
    full = np.full((len(values), kept.size) if axis else (kept.size, values.shape[1]), np.nan, values.dtype)
    full[(slice(None),) * axis + (kept.ravel(),)] = values
    return full


def _result(
    name: str, stages: Sequence[Stage], fitted: FittedModel, matrix: Matrix, tail: Features, places: Sequence[int]
) -> Result:
    """Lay out a result in which the tail's axes are at the positions `places`, and the sample axes fill the rest."""
    joined, first = matrix.joined, matrix.runs[0]
    rank = len(joined.shape) + len(places)
    sample_numbers, tail_numbers = iter(range(len(joined.shape))), iter(range(len(joined.shape), rank))
    return Result(
        name=name,
        stages=stages,
        dtype=output_dtype(fitted, matrix.dtype),
        joined=joined,
        dims=joined.dims,
        sample_axes=[(run.axes.samples, run.sample_order) for run in matrix.runs],
        tail=tail,
        order=tuple(next(tail_numbers if axis in places else sample_numbers) for axis in range(rank)),
        time=None if first.axes.time is None else first.axes.dims[first.axes.time],
        geometry=first.header.geometry,
    )


def scores(fitted: FittedModel, matrix: Matrix) -> Result:
    count = len(fitted.results.values)
    tail = Features(("component",), (count,), (), coords={"component": Coordinate(np.arange(1, count + 1))})
    return _result("scores", [Forward.of(fitted, matrix.dtype)], fitted, matrix, tail, [len(matrix.joined.shape)])


def reconstruction(fitted: FittedModel, matrix: Matrix) -> Result:
    """Describe the denoised data. It has the input's shape and labels, or the model's labels where it has none."""
    run, model = matrix.runs[0], fitted.features
    own = features_of(run)
    known = {dim: labels for dim, labels in model.coords.items() if dim in own.dims and dim != model.time}
    tail = replace(own, coords={**known, **own.coords}, mask=model.mask)
    stages: list[Stage] = [Forward.of(fitted, matrix.dtype), Backward.of(fitted, matrix.dtype)]
    leading = len(matrix.joined.shape) - len(run.sample_shape)
    return _result("data", stages, fitted, matrix, tail, [axis + leading for axis in run.axes.features])


def data_from_scores(fitted: FittedModel, matrix: Matrix) -> Result:
    """Describe the data that the scores in `matrix` stand for, laid out as the model's first input was.

    If the scores have fewer sample axes than that input, the features come last.
    """
    model, run = fitted.features, matrix.runs[0]
    dims = [dim for dim in model.input_dims if dim not in model.dims]
    rank = len(run.sample_shape)
    if rank >= len(dims):  # an axis more is that of several inputs
        places = [model.input_dims.index(dim) + rank - len(dims) for dim in model.dims]
    else:
        places = list(range(rank, rank + len(model.dims)))
    result = _result("data", [Backward.of(fitted, matrix.dtype)], fitted, matrix, model, places)
    if not any(run.header.axes) and rank - len(dims) in (0, 1):
        result = replace(result, dims=("input", *dims)[-rank:])
    return replace(result, time=model.time, geometry=model.geometry)
