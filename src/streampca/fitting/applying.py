"""Streaming a model over data, into an array or a file: scores, reconstructions, and the way back from scores."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, shape_of, whole
from streampca.engine.fold import Engine
from streampca.errors import DataError, UsageError
from streampca.fitting.projection import Backward, Forward, output_dtype
from streampca.model import Coordinate, Features, Fitted, Reading
from streampca.numerics.worker import Floats, Worker
from streampca.solvers.base import FLOP32
from streampca.source.arrangement import Demand, arrange, block_shape
from streampca.source.inputs import Source, resolve
from streampca.source.matrix import Joined, Matrix
from streampca.source.missing import despite_gaps
from streampca.source.pieces import Piece
from streampca.source.reader import reading

Stage = Callable[[NDArray[Any], Worker], Floats]
Placed = tuple[Box, NDArray[Any]]


@dataclass(frozen=True)
class Output:
    path: str | os.PathLike[str]
    overwrite: bool
    protected: Sequence[str] = ()
    """Paths that it must not replace, besides the inputs."""


def check_output(out: Output, source: Source) -> None:
    """Before any work that would be lost."""
    from streampca.store import guard, outputs

    outputs.check_output_kind(out.path)
    guard.check_output(out.path, overwrite=out.overwrite, inputs=source.files)


@dataclass(frozen=True, eq=False)
class _Result:
    """The array to be made: the samples' axes, then a tail of components or features, in a final order."""

    name: str
    joined: Joined
    sample_axes: Sequence[tuple[Shape, Shape]]
    """Each run's, in its own order and as they are stored."""
    tail_dims: tuple[str, ...]
    tail_shape: Shape
    tail_coords: Mapping[str, Coordinate]
    tail_mask: NDArray[np.bool_] | None
    order: Shape
    dtype: np.dtype[Any]
    stages: Sequence[Stage]

    def ordered(self, samples: Sequence[Any], tail: Sequence[Any]) -> tuple[Any, ...]:
        return tuple((*samples, *tail)[axis] for axis in self.order)

    @property
    def shape(self) -> Shape:
        return self.ordered(self.joined.shape, self.tail_shape)

    def __call__(self, piece: Piece, worker: Worker) -> Placed:
        rows = piece.values
        for stage in self.stages:
            rows = stage(rows, worker)
        rows = _expanded(_expanded(rows.astype(self.dtype, copy=False), self.tail_mask, 1), piece.kept, 0)
        own, stored = self.sample_axes[piece.run]
        sizes = shape_of(piece.box)
        values = rows.reshape(*(sizes[axis] for axis in stored), -1).transpose(*map(stored.index, own), -1)
        box = self.joined.place(piece.run, tuple(piece.box[axis] for axis in own))
        values = values.reshape(*shape_of(box), *self.tail_shape)
        return self.ordered(box, whole(self.tail_shape)), values.transpose(self.order)


def _expanded(values: Floats, kept: NDArray[np.bool_] | None, axis: int) -> Floats:
    if kept is None or kept.all():
        return values
    full = np.full((len(values), kept.size) if axis else (kept.size, values.shape[1]), np.nan, values.dtype)
    full[(slice(None),) * axis + (kept.ravel(),)] = values
    return full


def _sample_axes(matrix: Matrix) -> list[tuple[Shape, Shape]]:
    return [(run.axes.samples, run.sample_order) for run in matrix.runs]


def _scores(fitted: Fitted, matrix: Matrix) -> _Result:
    count, rank = len(fitted.results.values), len(matrix.joined.shape)
    coords = {"component": Coordinate(np.arange(1, count + 1))}
    dtype, stages = output_dtype(fitted, matrix.dtype), [Forward.of(fitted, matrix.dtype)]
    return _Result(
        "scores",
        matrix.joined,
        _sample_axes(matrix),
        ("component",),
        (count,),
        coords,
        None,
        tuple(range(rank + 1)),
        dtype,
        stages,
    )


def _data(fitted: Fitted, matrix: Matrix, features: Features, places: Shape, stages: Sequence[Stage]) -> _Result:
    """`places` are those of the feature axes among an input's."""
    rank = len(matrix.joined.shape)
    places = tuple(place + (matrix.joined.along is None) for place in places)
    samples, tail = iter(range(rank)), iter(range(rank, rank + len(places)))
    order = tuple(next(tail if axis in places else samples) for axis in range(rank + len(places)))
    dtype = output_dtype(fitted, matrix.dtype)
    return _Result(
        "data",
        matrix.joined,
        _sample_axes(matrix),
        features.dims,
        features.shape,
        features.coords,
        features.mask,
        order,
        dtype,
        stages,
    )


def transform(fitted: Fitted, source: Source, engine: Engine, out: Output | None) -> Floats | None:
    if source.batches is not None:
        if out:
            raise UsageError("the scores of an iterator have no known size: transform its batches one by one")
        return _of_batches(fitted, source, engine)
    matrix = source.matrix(fitted.features)
    return _stream(fitted, matrix, _scores(fitted, matrix), engine, out)


def _of_batches(fitted: Fitted, source: Source, engine: Engine) -> Floats:
    parts = []
    for batch in map(source.of_batch, source.batches or ()):
        matrix = batch.matrix(fitted.features)
        scores = _stream(fitted, matrix, _scores(fitted, matrix), engine, None)
        assert scores is not None
        parts.append(scores)
        engine = engine.less(2 * scores.nbytes)
    if not parts:
        raise DataError("the iterator has no batches left: an iterator can be read only once")
    return np.concatenate(parts, axis=matrix.joined.along or 0)


def reconstruct(fitted: Fitted, source: Source, engine: Engine, out: Output | None) -> Floats | None:
    matrix, features = source.matrix(fitted.features), fitted.features
    run = matrix.runs[0]
    if run.feature_shape != features.shape:
        features = replace(features, dims=("feature",), shape=run.feature_shape, coords={})
    stages = [Forward.of(fitted, matrix.dtype), Backward.of(fitted, matrix.dtype)]
    return _stream(fitted, matrix, _data(fitted, matrix, features, run.axes.features, stages), engine, out)  # type: ignore[arg-type]


def inverse_transform(fitted: Fitted, scores: Any, engine: Engine, out: Output | None) -> Floats | None:
    from streampca.store.schema import check_scores

    source, features = resolve(scores, Reading(dataset="scores", features=(-1,), unwritten="fill")), fitted.features
    if len(source.arrays) != 1:
        raise UsageError("give the scores as one array or one path")
    header, count = source.arrays[0].header, len(fitted.results.values)
    if header.location:
        check_scores(header.location, fitted)
    if header.shape[-1:] != (count,):
        raise DataError(f"{header.name} has the shape {header.shape}, but the last axis of scores has k = {count}")
    matrix = Source(source.reading, source.arrays).matrix()
    places = tuple(features.input_dims.index(dim) for dim in features.dims)
    # Scores with an axis more than an input has samples are those of several inputs; with fewer, they are flat.
    extra = len(header.shape) - 1 - (len(features.input_dims) - len(places))
    first = len(header.shape) - 1
    places = tuple(place + extra for place in places) if extra >= 0 else tuple(range(first, first + len(places)))
    return _stream(
        fitted, matrix, _data(fitted, matrix, features, places, [Backward.of(fitted, matrix.dtype)]), engine, out
    )


def _stream(fitted: Fitted, matrix: Matrix, result: _Result, engine: Engine, out: Output | None) -> Floats | None:
    components, width = fitted.results.components, math.prod(result.tail_shape)
    size = math.prod(result.shape) * result.dtype.itemsize
    demand = Demand(
        "rows",
        lines=max(128, 2**18 // max(width, matrix.columns)),
        seconds=(3 * components.size * FLOP32 * len(result.stages) + 2e-9 * width) / matrix.columns,
        overhead=16,
        line_bytes=8 * len(components) + 32 * width,
        thread_bytes=8 << 20,
        fixed_bytes=fitted.nbytes + len(result.stages) * components.nbytes,
    )
    if out is None:
        needed = size + demand.fixed_bytes + demand.thread_bytes
        engine.budget.check(f"holding the {result.name} in memory", needed, ", or stream them to a file with out=")
        engine = engine.less(size)
    way = arrange(matrix, demand, engine)
    engine.budget.check(f"computing the {result.name}", way.bytes)
    run = matrix.runs[0]
    piece = block_shape(run, "rows", (1,) * len(run.shape), way.lines)
    chunks = result.ordered(
        [1] * (matrix.joined.along is None) + [piece[axis] for axis in run.axes.samples], result.tail_shape
    )

    with _destination(fitted, matrix, result, chunks, out) as (array, write):

        def attempt(matrix: Matrix) -> None:
            with reading(matrix, way, engine, tallying=False) as reader:
                reader.map(result, write, result.name, anywhere=out is not None)

        despite_gaps(matrix, engine, attempt)
        for run in matrix.runs:
            if run.stamp is not None and run.view.array.stamp() != run.stamp and out:
                raise DataError(f"{run.header.name} changed while it was being read: run again once it is complete")
    return array


@dataclass(frozen=True)
class _Writing:
    write: Callable[[Box, NDArray[Any]], None]

    def __call__(self, placed: Placed) -> None:
        self.write(*placed)


@contextlib.contextmanager
def _destination(
    fitted: Fitted, matrix: Matrix, result: _Result, chunks: Shape, out: Output | None
) -> Iterator[tuple[Floats | None, _Writing]]:
    if out is None:
        array = np.empty(result.shape, result.dtype)
        yield array, _Writing(array.__setitem__)
        return
    from streampca.store.outputs import create_output
    from streampca.store.schema import state_id

    run, joined = matrix.runs[0], matrix.joined
    attrs = {
        "state": state_id(fitted),
        "dims": list(joined.dims),
        "time": None if run.axes.time is None else run.axes.dims[run.axes.time],
        "geometry": dict(run.header.geometry),
    }
    with create_output(
        out.path,
        result.name,
        shape=result.shape,
        dtype=result.dtype,
        dims=result.ordered(joined.dims, result.tail_dims),
        coords={**joined.coords(matrix.runs), **result.tail_coords},
        chunks=chunks,
        attrs=attrs,
        overwrite=out.overwrite,
        inputs=[*matrix.files, *fitted.files, *out.protected],
    ) as writer:
        yield None, _Writing(writer.write)
