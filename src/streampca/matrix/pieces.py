"""Turning a box of a run's values into a piece of the matrix: flattened, masked, weighted, and after the steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, shape_of
from streampca.matrix.run import Flags, Run
from streampca.matrix.steps import average
from streampca.numerics.arrays import Floats, order_of
from streampca.numerics.workspace import Workspace


@dataclass(frozen=True)
class UndividedSeries:
    """A count of the series that `normalize` set to 0 because it had nothing to divide them by."""

    count: int = 0
    run: int = 0
    """The number of the first run that has such a series."""
    first: int = 0
    """The flat index in that run of the first such series, at the first time point."""

    def __add__(self, other: "UndividedSeries") -> "UndividedSeries":
        if not (self.count and other.count):
            return self if self.count else other
        return UndividedSeries(self.count + other.count, *min((self.run, self.first), (other.run, other.first)))


_NONE_UNDIVIDED = UndividedSeries()


@dataclass(frozen=True, eq=False)
class Piece:
    """What a kernel is given: some rows with all the columns, or some columns with all the rows.

    Its memory is reused, so it is valid only until the next piece is made.
    """

    values: NDArray[Any]
    """(kept samples, kept features), not to be changed."""
    weights: Floats | None
    """(kept samples,): the sample weights, if there are any."""
    run: int
    """The number of the run that the piece comes from."""
    box: Box
    kept: Flags | None
    """Which samples of `box` the rows are, in the run's `sample_order`. None means all of them."""
    columns: NDArray[np.intp] | None = None
    """Which of the kept features these are, if not all."""
    undivided: UndividedSeries = _NONE_UNDIVIDED


def as_matrix(values: NDArray[Any], run: Run) -> NDArray[Any]:
    """Reshape a box of values to (samples, features): a view if possible, or a copy with the same fastest axis."""
    samples, features = run.sample_order, run.axes.features
    if values.ndim == 2:
        return values.T if samples[0] else values
    rows = math.prod(values.shape[axis] for axis in samples)
    if run.header.order[-1] in features:
        return values.transpose(*samples, *features).reshape(rows, -1)
    return values.transpose(*features, *samples).reshape(-1, rows).T


def part_of(overlay: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return the part of a mask or weights that lies over `box`. Axes of length 1 are kept whole."""
    return overlay[tuple(part if size > 1 else slice(None) for part, size in zip(box, overlay.shape, strict=True))]


def _flat(overlay: NDArray[Any] | None, box: Box, axes: tuple[int, ...]) -> NDArray[Any] | None:
    """Return the part of a mask or weights that lies over `box`, flattened along `axes` in that order."""
    if overlay is None:
        return None
    shape = [size if axis in axes else 1 for axis, size in enumerate(shape_of(box))]
    others = [axis for axis in range(len(box)) if axis not in axes]
    return np.broadcast_to(part_of(overlay, box), shape).transpose(*axes, *others).ravel()


def _take(matrix: NDArray[Any], kept: Flags | None, axis: int) -> NDArray[Any]:
    """Keep the rows or the columns that are true in `kept`, without changing the order in memory."""
    if kept is None or kept.all():
        return matrix
    if order_of(matrix) == "F":
        return matrix.T.compress(kept, axis=1 - axis).T
    return matrix.compress(kept, axis=axis)


def final_box(run: Run, box: Box) -> Box:
    """Return where `box` lies after `period` or `bin`. Runs with those options are never cut along time."""
    if not run.averages:
        return box
    return tuple(slice(0, run.final_shape[axis]) if axis == run.axes.time else part for axis, part in enumerate(box))


def make_piece(run: Run, number: int, box: Box, values: NDArray[Any], workspace: Workspace) -> Piece:
    """Turn the `values` in `box` of run number `number` into a piece of the matrix."""
    final, undivided = final_box(run, box), _NONE_UNDIVIDED
    rows, columns = _flat(run.kept_samples, final, run.sample_order), _flat(run.kept_features, final, run.axes.features)
    if not (run.steps or run.averages):
        matrix = _take(_take(as_matrix(values, run), rows, 0), columns, 1)
    elif run.axes.time_is_alone:  # masked series need no steps
        side = 0 if run.axes.time_is_sample else 1

        def series(array: NDArray[Any]) -> NDArray[Any]:
            kept = _take(as_matrix(array, run), rows if side else columns, 1 - side)
            return kept.T if side else kept

        matrix, undivided = _along_time(run, number, box, values, series, workspace)
        matrix = _take(matrix.T if side else matrix, columns if side else rows, side)
    else:
        time = run.axes.time
        assert time is not None
        finished, undivided = _along_time(
            run, number, box, values, lambda array: np.moveaxis(array, time, 0), workspace
        )
        matrix = _take(_take(as_matrix(np.moveaxis(finished, 0, time), run), rows, 0), columns, 1)
    if (factors := _flat(run.feature_weights, final, run.axes.features)) is not None:
        matrix = matrix * (factors if columns is None else factors[columns])
    weights = _flat(run.sample_weights, final, run.sample_order)
    if weights is not None and rows is not None:
        weights = weights[rows]
    return Piece(matrix, weights, number, box, rows, undivided=undivided)


def known_sums(run: Run, box: Box) -> dict[str, Floats]:
    """Return the sums that an earlier pass took for the steps, for the series in `box`, with the run's own axes."""
    series = tuple(slice(None) if axis == run.axes.time else part for axis, part in enumerate(box))
    return {stage: sums[series] for stage, sums in run.sums.items()}


def _along_time(
    run: Run,
    number: int,
    box: Box,
    values: NDArray[Any],
    time_first: Callable[[NDArray[Any]], NDArray[Any]],
    workspace: Workspace,
) -> tuple[Floats, UndividedSeries]:
    """Apply the steps and the averaging to a box, and count the series that had no divisor.

    `time_first` rearranges an array with the run's axes so that time is its first axis, as it is in the result.
    """
    assert run.axes.time is not None
    values, span, undivided = time_first(values), box[run.axes.time], UndividedSeries()
    if not values.size:
        return np.empty((run.final_shape[run.axes.time] if run.averages else len(values), 0)), undivided
    if run.steps:
        sums = {stage: time_first(known) for stage, known in known_sums(run, box).items()}
        values = run.steps.apply(values, span, sums, workspace)
        counts_them = span.start <= run.steps.kept.argmax() < span.stop  # only one piece of each series does
        if counts_them and (divisor := run.steps.divisor(sums)) is not None and not divisor.all():
            start = tuple(slice(0, 1) if axis == run.axes.time else part for axis, part in enumerate(box))
            kept = time_first(np.broadcast_to(part_of(run.kept_series, box), shape_of(start)))
            places = time_first(np.ravel_multi_index(np.ogrid[start], run.shape))[(divisor == 0) & kept]
            undivided = UndividedSeries(len(places), number, int(places.min())) if len(places) else undivided
    return average(values, run.reading), undivided
