"""The matrix that would be fitted, as a lazy Dask array.

Its rows and columns are in C order, whatever the file's. So a chunk is a slab of the sample axes by a slab of the
feature axes, where a slab has one point along its first axes, a stretch of the next, and the whole of the others.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array
import dask.utils
import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, overlap, shape_of, whole, within
from streampca.costs import Cost
from streampca.errors import DataError
from streampca.execution.dask_graphs import array_of, unique_name
from streampca.execution.engine import Engine, Resources
from streampca.execution.missing import retry_without_missing, without_missing
from streampca.execution.passes import Collected
from streampca.execution.reader import open_reader
from streampca.execution.serialization import check_visible
from streampca.execution.sweeps import sweep, with_series_sums
from streampca.formats.base import reaches_end
from streampca.history import record
from streampca.matrix.matrix import Matrix
from streampca.matrix.pieces import Piece, make_piece, part_of
from streampca.matrix.run import Flags, Run
from streampca.matrix.tiles import grid_of, read, unit_of
from streampca.numerics.moments import check_finite
from streampca.numerics.workspace import Workspace
from streampca.planning.planner import NothingLeftError
from streampca.planning.scheduler import schedule_for

_IN_A_TASK = Resources(threads=1, progress=False)


def to_dask(matrix: Matrix) -> dask.array.Array:
    """The kept samples by the kept features, after every option. Only what decides the shape is read now."""
    for run in filter(record.was_touched, matrix.runs):
        record.opened_anew(run)  # a Source may outlive additions to its file, but not a new shape or type
    matrix = matrix.having([replace(run, stamp=run.view.array.stamp()) for run in matrix.runs])
    with Resources().engine() as engine:
        matrix = retry_without_missing(matrix, engine, functools.partial(_with_final_shape, engine))
    if not matrix.rows:
        raise NothingLeftError.of(matrix)

    size = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    sample_slabs, feature_slabs = _slabs(matrix, max(1, size // matrix.dtype.itemsize))
    bands = [band for slab in sample_slabs if (band := _Band.of(matrix, slab)).rows]
    mask = matrix.features.mask
    widths = [math.prod(shape_of(slab)) if mask is None else int(mask[slab].sum()) for slab in feature_slabs]
    name, tasks = unique_name("input"), []
    boxes: list[list[Box]] = [[] for _ in matrix.runs]
    for band, slab in itertools.product(bands, list(itertools.compress(feature_slabs, widths))):
        own = {number: _box_in(matrix.runs[number], samples, slab) for number, samples, _ in band.parts}
        for number, box in own.items():
            boxes[number].append(box)
        read_chunk = functools.partial(_read_chunk, band, list(own.values()), matrix.dtype)
        tasks.append((read_chunk, *((name, number) for number in own)))
    inputs = {
        (name, number): (functools.partial(_prepared, _alone(matrix, run), boxes[number]),)
        for number, run in enumerate(matrix.runs)
    }
    return array_of("matrix", tasks, ([band.rows for band in bands], list(filter(None, widths))), matrix.dtype, inputs)


def _alone(matrix: Matrix, run: Run) -> Matrix:
    """One run as a matrix whose features are final."""
    return replace(matrix, runs=(run,), settled=True, surveyed=False)


def _with_final_shape(engine: Engine, matrix: Matrix) -> Matrix:
    """Return `matrix` if no missing value can change its shape. Raise `NotFiniteError`, as a fit would, if one may."""
    first = matrix.runs[0]
    if matrix.surveyed or not matrix.rows:
        return matrix
    if first.reading.missing == "drop-samples":
        suspects = [run for run in matrix.runs if run.header.dtype.kind == "f"]
    else:  # only the series that are missing throughout the first run are left out
        suspects = [first] if not matrix.settled and _starts_with_gaps(first, engine) else []
    if suspects:
        part = matrix.having(suspects)
        schedule = schedule_for(part, Cost("rows", max(1, 2**20 // part.features.size), 0), engine)
        engine.budget.check("finding missing values", schedule.bytes)
        with open_reader(part, schedule, engine) as reader:
            reader.map(_check_piece, lambda nothing: None, "finding missing values")
    return matrix


def _check_piece(piece: Piece, workspace: Workspace) -> None:
    check_finite(piece.values)


def _starts_with_gaps(run: Run, engine: Engine) -> bool:
    """Whether a series has no value at the first time point that counts. If all have one, none is missing whole."""
    time = run.axes.time
    if time is None or run.header.dtype.kind != "f":
        return False

    def visit(found: Collected, number: int, run: Run, box: Box, values: NDArray[Any], workspace: Workspace) -> None:
        if (np.isnan(values) & part_of(run.kept_series, box)).any():
            found.items.append(box)

    first = 0 if run.kept_times is None else int(run.kept_times.argmax())
    box = tuple(slice(first, first + 1) if axis == time else part for axis, part in enumerate(whole(run.shape)))
    return bool(sweep([run], Collected, visit, engine, "finding missing series", boxes=[box]).items)


def _smallest_slab(run: Run, unit: Sequence[int], shape: Shape) -> Shape:
    """The smallest chunk of the Dask array that holds a box of the shape `unit`."""
    slab = list(map(min, unit, shape))
    for axes in (run.axes.samples, run.axes.features):
        for position, axis in enumerate(axes):
            if any(slab[earlier] > 1 for earlier in axes[:position]):
                slab[axis] = shape[axis]
    return tuple(slab)


def _chunk_shape(run: Run, shape: Shape, values: int) -> Shape:
    """A chunk of about `values` values, of whole chunks of the file and of whole series if that is not far more."""
    axes, unit = run.axes, unit_of(run.header)

    def with_series(unit: Shape, wanted: object) -> Shape:
        sizes = [shape[axis] if wanted and axis == axes.time else size for axis, size in enumerate(unit)]
        return _smallest_slab(run, sizes, shape)

    most = 2 * max(values, math.prod(unit))
    slab = with_series(unit, run.steps or run.averages)
    if math.prod(slab) > most:
        slab = with_series(unit, run.averages)
    if math.prod(slab) > most:  # the file's chunks must be cut. That is done on the longer side.
        sides = sorted((axes.samples, axes.features), key=lambda side: math.prod(slab[axis] for axis in side))
        least = with_series((1,) * len(shape), run.averages)
        return grow(grow(least, slab, sides[0], most), slab, sides[1], most)
    # Whole rows come first, since Dask's QR and SVD need those.
    return grow(grow(slab, shape, axes.features, values), shape, axes.samples, values)


def _slabs(matrix: Matrix, values: int) -> tuple[list[Box], list[Box]]:
    """The slabs of the joined sample axes, and those of the feature axes, each in C order."""
    joined, lead = matrix.joined, max(matrix.runs, key=lambda run: math.prod(run.shape))

    def cut(grid: Grid, axes: Shape) -> list[Box]:
        edges = [[0, *grid.cuts(axis)[1:], grid.box[axis].stop] for axis in axes]
        return list(itertools.product(*([slice(*ends) for ends in itertools.pairwise(own)] for own in edges)))

    if joined.along:  # the runs are joined along a later axis, so their rows alternate
        shape = _merged(lead, joined.shape, [lead.shape[axis] for axis in lead.axes.features])
        tile = _chunk_shape(lead, shape, values)
        grid = Grid(whole(shape), tile)
        samples = cut(grid, lead.axes.samples)
    else:
        tile, samples = _chunk_shape(lead, lead.shape, values), []
        grid = grid_of(lead, tile)
        for number, run in enumerate(matrix.runs):
            own = _merged(run, *([tile[axis] for axis in axes] for axes in (lead.axes.samples, lead.axes.features)))
            samples += [joined.place(number, slab) for slab in cut(grid_of(run, own), run.axes.samples)]
    sizes = lead.feature_shape  # which is shorter along time if that is averaged, and then time is never cut
    return samples, [overlap(slab, whole(sizes)) or slab for slab in cut(grid, lead.axes.features)]


def _merged(run: Run, samples: Sequence[Any], features: Sequence[Any]) -> tuple[Any, ...]:
    """One item for each axis of the run, from those for its sample axes and those for its feature axes."""
    items = dict(zip((*run.axes.samples, *run.axes.features), (*samples, *features), strict=True))
    return tuple(items[axis] for axis in range(len(run.shape)))


def _box_in(run: Run, samples: Box, features: Box) -> Box:
    """What must be read of a run for these of its samples and features."""
    box, time = _merged(run, samples, features), run.axes.time
    return tuple(slice(0, run.shape[axis]) if run.averages and axis == time else part for axis, part in enumerate(box))


def _kept_samples(run: Run, box: Box) -> Flags:
    """Flags over the sample axes, for which samples in a box of those axes are rows of the matrix."""
    kept = True if run.kept_samples is None else part_of(run.kept_samples.squeeze(run.axes.features), box)
    return np.broadcast_to(kept, shape_of(box))


@dataclass(frozen=True)
class _Band:
    """The rows of the matrix that come from one slab of the joined sample axes."""

    shape: Shape
    parts: list[tuple[int, Box, Box]]
    """For each run that has rows here: its number, the box of its own samples, and where that lies in the slab."""
    rows: int

    @classmethod
    def of(cls, matrix: Matrix, slab: Box) -> "_Band":
        joined, parts, rows = matrix.joined, [], 0
        along = slab[joined.along or 0]
        first, end = (int(np.searchsorted(joined.starts, edge, "right")) for edge in (along.start, along.stop - 1))
        for number in range(first - 1, end):
            run = matrix.runs[number]
            place = joined.place(number, whole(run.sample_shape))
            shared = overlap(place, slab)
            assert shared
            own = within(shared, place)[-len(run.sample_shape) :]
            if count := np.count_nonzero(_kept_samples(run, own)):
                parts.append((number, own, within(shared, slab)))
                rows += int(count)
        return cls(shape_of(slab), parts, rows)


def _changed(run: Run) -> DataError:
    return DataError(f"{run.header.name} has changed since its Dask array was made: call to_dask again")


def _prepared(matrix: Matrix, boxes: Sequence[Box]) -> Matrix:
    """The task that comes before a run's chunks: the run, with all that its steps need to be applied to `boxes`."""
    run = matrix.runs[0]
    check_visible([run.header.location])
    if record.was_touched(run):
        raise _changed(run)
    if not any(reaches_end(box, run.shape) for box in boxes):  # the end is masked, and with it the file's checksum
        run.view.array.verify()
    run, time = run.with_regressors(), run.axes.time
    if run.steps and time is not None and any(shape_of(box)[time] < run.shape[time] for box in boxes):
        with _IN_A_TASK.engine() as engine:
            run = with_series_sums([run], [0], engine, "")[0][0]
    return matrix.having([run])


def _read_chunk(band: _Band, boxes: Sequence[Box], dtype: np.dtype[Any], *inputs: Matrix) -> NDArray[Any]:
    """The task of one chunk: a box of each of the band's runs, with the rows put into C order."""
    kept = np.zeros(band.shape, bool)
    for (_, samples, place), matrix in zip(band.parts, inputs, strict=True):
        kept[place] = _kept_samples(matrix.runs[0], samples)
    numbers, workspace, chunk = kept.cumsum().reshape(band.shape) - 1, Workspace(), None
    for (_, samples, place), box, matrix in zip(band.parts, boxes, inputs, strict=True):
        run, piece = matrix.runs[0], _finite_piece(matrix, box, workspace)
        as_stored = [run.axes.samples.index(axis) for axis in run.sample_order]
        rows = numbers[place].reshape(shape_of(samples)).transpose(as_stored).ravel()
        if chunk is None:
            chunk = np.empty((band.rows, piece.values.shape[1]), dtype)
        chunk[rows if piece.kept is None else rows[piece.kept]] = piece.values
    assert chunk is not None
    return chunk


def _finite_piece(matrix: Matrix, box: Box, workspace: Workspace) -> Piece:
    """A box of the only run, after every option. A NaN or an infinity raises the error that it does in a fit."""
    run = matrix.runs[0]
    check_visible([run.header.location])
    with np.errstate(all="ignore"):
        piece = make_piece(run, 0, box, read(run, box, workspace), workspace)
    if not np.isfinite(piece.values).all():
        with _IN_A_TASK.engine() as engine:
            without_missing(matrix, engine)
        raise _changed(run)  # what may be left out was left out when the array was made
    return piece
