"""Streaming a model over data, into an array or a file: scores, reconstructions, and the way back from scores."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, shape_of, whole
from streampca.core import projection
from streampca.core.projection import Placed, Result
from streampca.errors import DataError, UsageError
from streampca.execution.blocks import block_shape
from streampca.execution.engine import Engine
from streampca.execution.missing import retry_without_missing
from streampca.execution.reader import open_reader
from streampca.history import record
from streampca.matrix.matrix import Matrix
from streampca.matrix.source import Source, as_source
from streampca.model import FittedModel, ReadOptions
from streampca.numerics.arrays import Floats
from streampca.planning.scheduler import schedule_for, transform_cost
from streampca.store.disk import AnyPath

_SCORES = ReadOptions(dataset="scores", features=(-1,), unwritten="fill")


@dataclass(frozen=True)
class Output:
    """A file or folder to stream a result to."""

    path: AnyPath
    overwrite: bool
    protected: Sequence[str] = ()
    """Paths that it must not replace, besides the inputs."""

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise UsageError(f"out must be a path that ends in .zarr, .h5 or .npy, not {self.path!r}")


def check_output(out: Output, source: Source) -> None:
    """Refuse an output that cannot be written. Call this before a fit, whose work would otherwise be lost."""
    from streampca.store import guard, outputs

    outputs.check_output_kind(out.path)
    guard.check_output(out.path, overwrite=out.overwrite, inputs=[*source.files, *out.protected])


def transform(fitted: FittedModel, source: Source, engine: Engine, out: Output | None) -> Floats | None:
    if source.batches is not None:
        if out:
            raise UsageError("the scores of an iterator have no known size: transform its batches one by one")
        return _of_batches(fitted, source, engine)
    matrix = source.matrix(fitted.features)
    return _stream(fitted, matrix, projection.scores(fitted, matrix), engine, out)


def _of_batches(fitted: FittedModel, source: Source, engine: Engine) -> Floats:
    """Transform each batch, and join the scores along time if that is a sample axis, or else along the first."""
    parts: list[Floats] = []
    for batch in map(source.of_batch, source.batches or ()):
        matrix = batch.matrix(fitted.features)
        scores = _stream(fitted, matrix, projection.scores(fitted, matrix), engine, None)
        assert scores is not None
        parts.append(scores)
        engine = engine.less(2 * scores.nbytes)
    if not parts:
        raise DataError("the iterator has no batches left: an iterator can be read only once")
    axes = matrix.runs[0].axes
    try:
        return np.concatenate(parts, axis=axes.samples.index(axes.time) if axes.time_is_sample else 0)
    except ValueError:
        raise DataError("the batches' samples have shapes that cannot be joined: transform them one by one") from None


def reconstruct(fitted: FittedModel, source: Source, engine: Engine, out: Output | None) -> Floats | None:
    if source.batches is not None:
        raise UsageError("an iterator has no known size: reconstruct its batches one by one")
    matrix = source.matrix(fitted.features)
    return _stream(fitted, matrix, projection.reconstruction(fitted, matrix), engine, out)


def inverse_transform(fitted: FittedModel, scores: Any, engine: Engine, out: Output | None) -> Floats | None:
    from streampca.store.schema import check_scores

    arrays = as_source(scores, _SCORES).arrays
    if len(arrays) != 1:
        raise UsageError("give the scores as one array or one path")
    header, count = arrays[0].header, len(fitted.results.values)
    if header.location:
        check_scores(header.location, fitted)
    if len(header.shape) < 2 or header.shape[-1] != count:
        raise DataError(f"{header.name} has the shape {header.shape}, but scores are (samples, ..., {count})")
    matrix = Source(_SCORES, arrays).matrix()
    return _stream(fitted, matrix, projection.data_from_scores(fitted, matrix), engine, out)


def _stream(fitted: FittedModel, matrix: Matrix, result: Result, engine: Engine, out: Output | None) -> Floats | None:
    """Compute `result` in one pass over `matrix`, and return it as an array or write it to `out`."""
    size = math.prod(result.shape) * result.dtype.itemsize
    model_bytes = fitted.nbytes + fitted.overlay_bytes(besides=matrix.overlays)
    tail = None if result.name == "scores" else result.tail
    cost = transform_cost(matrix, len(fitted.results.values), model_bytes, tail, len(result.stages))
    if out is None:
        schedule = schedule_for(matrix, cost, engine.less(size))
        remedy = ", or stream them to a file with out="
        engine.budget.check(f"holding the {result.name} in memory", size + schedule.bytes, remedy)
        engine = engine.less(size)
    else:
        schedule = schedule_for(matrix, cost, engine)
        engine.budget.check(f"computing the {result.name}", schedule.bytes)
    run = matrix.runs[0]
    piece = block_shape(run, "rows", (1,) * len(run.shape), schedule.lines)
    samples = matrix.joined.place(0, whole([piece[axis] for axis in run.axes.samples]))
    chunks = result.ordered(shape_of(samples), result.tail.shape)

    with _destination(fitted, matrix, result, chunks, out) as (array, write):

        def attempt(matrix: Matrix) -> None:
            with open_reader(matrix, schedule, engine) as reader:
                reader.map(result, write, result.name, anywhere=out is not None)

        retry_without_missing(matrix, engine, attempt)
        for run in filter(record.was_touched, matrix.runs):
            if out:
                raise record.changed(run)
            record.opened_anew(run)  # a Source may outlive additions to its file, but not a new shape or type
    return array


@dataclass(frozen=True)
class _Writing:
    """Writes a placed piece. It is a class and not a closure so that it can be pickled for a cluster."""

    write: Callable[[Box, NDArray[Any]], None]

    def __call__(self, placed: Placed) -> None:
        self.write(*placed)


@contextlib.contextmanager
def _destination(
    fitted: FittedModel, matrix: Matrix, result: Result, chunks: Shape, out: Output | None
) -> Iterator[tuple[Floats | None, _Writing]]:
    """Yield the array in memory, or None if there is an `out`, and what writes each piece to it."""
    if out is None:
        array = np.empty(result.shape, result.dtype)
        yield array, _Writing(array.__setitem__)
        return
    from streampca.store.outputs import create_output
    from streampca.store.schema import model_digest

    attrs = {
        "state": model_digest(fitted),
        "dims": list(result.dims),
        "time": result.time,
        "geometry": dict(result.geometry),
    }
    with create_output(
        out.path,
        result.name,
        shape=result.shape,
        dtype=result.dtype,
        dims=result.ordered(result.dims, result.tail.dims),
        coords={**matrix.joined.coords(matrix.runs), **result.tail.coords},
        chunks=chunks,
        attrs=attrs,
        overwrite=out.overwrite,
        inputs=[*matrix.files, *record.protected_files(fitted, out.path), *out.protected],
    ) as writer:
        yield None, _Writing(writer.write)
