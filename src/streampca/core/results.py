"""The arrays that applying a model makes: their axes and labels, and where each piece of rows goes in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, shape_of, whole
from streampca.core.projection import Backward, Forward, output_dtype
from streampca.matrix.matrix import Joined, Matrix, features_of
from streampca.matrix.pieces import Piece
from streampca.model import Coordinate, Features, FittedModel
from streampca.numerics.workspace import Floats, Workspace

Stage = Callable[[NDArray[Any], Workspace], Floats]
Placed = tuple[Box, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Result:
    """The samples' axes, then a tail of components or features, in a final order."""

    name: str
    stages: Sequence[Stage]
    dtype: np.dtype[Any]
    joined: Joined
    dims: tuple[str, ...]
    """Of the samples."""
    sample_axes: Sequence[tuple[Shape, Shape]]
    """Each run's, in its own order and as they are stored."""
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
    """With NaN for what is not kept."""
    if kept is None or kept.all():
        return values
    full = np.full((len(values), kept.size) if axis else (kept.size, values.shape[1]), np.nan, values.dtype)
    full[(slice(None),) * axis + (kept.ravel(),)] = values
    return full


def _result(
    name: str, stages: Sequence[Stage], fitted: FittedModel, matrix: Matrix, tail: Features, places: Sequence[int]
) -> Result:
    """`places` are those of the tail's axes in the result."""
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
    """In the input's own shape, with its own labels, or else the model's for the axes that are not time."""
    run, model = matrix.runs[0], fitted.features
    own = features_of(run)
    known = {dim: labels for dim, labels in model.coords.items() if dim in own.dims and dim != model.time}
    tail = replace(own, coords={**known, **own.coords}, mask=model.mask)
    stages: list[Stage] = [Forward.of(fitted, matrix.dtype), Backward.of(fitted, matrix.dtype)]
    leading = len(matrix.joined.shape) - len(run.sample_shape)
    return _result("data", stages, fitted, matrix, tail, [axis + leading for axis in run.axes.features])


def data_from_scores(fitted: FittedModel, matrix: Matrix) -> Result:
    """Laid out as the model's first input was; scores with fewer axes than its samples get the features last."""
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
