"""A run: one file, array or stack, with all that turns its values into rows of the matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.errors import DataError, UsageError
from streampca.formats import Array, Header
from streampca.matrix import overlays
from streampca.matrix.axes import Axes, ask_for_time, resolve_axes
from streampca.matrix.selection import View, as_index, as_range
from streampca.matrix.steps import Steps, averaged_length, regressors
from streampca.matrix.unwritten import check_worth_filling, written_times
from streampca.model import Features, ReadOptions
from streampca.model.sharing import parts, shared
from streampca.numerics.arrays import Floats

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Run:
    """One input with its axes, masks, weights and steps along time. `open_run` makes one.

    Its masks and weights have all the view's axes, with length 1 along those that they do not depend on, and None
    stands for no mask or no weights. A series is the values at one place over all time points.
    """

    view: View
    axes: Axes
    reading: ReadOptions
    stamp: str | None = None
    """The state of the file when the run was opened, by which a later change is noticed."""
    frames: tuple[str, ...] = ()
    """The files of a stack."""
    kept_samples: Flags | None = None
    kept_features: Flags | None = None
    kept_times: Flags | None = None
    """(time,): the time points that count, if some are unwritten or missing."""
    sample_weights: Floats | None = None
    feature_weights: Floats | None = None
    confounds: Floats | None = None
    """(time, confounds): the series to regress out."""
    basis: Floats | None = None
    """(time, regressors): an orthonormal basis of the trends and confounds, set by `with_regressors`."""
    staged: Array | None = None
    """A copy of the view that is cheaper to read."""
    sums: Mapping[str, Floats] = field(default_factory=dict)
    """The sums over each series that the steps need, by stage. They are taken first if blocks cut the series."""

    @property
    def array(self) -> Array:
        """The array that a pass reads: the staged copy if there is one."""
        return self.staged or self.view

    @property
    def header(self) -> Header:
        return self.view.header

    @property
    def shape(self) -> Shape:
        return self.view.header.shape

    @cached_property
    def final_shape(self) -> Shape:
        """The shape after `period` or `bin` has averaged time points."""
        return tuple(averaged_length(n, self.reading) if a == self.axes.time else n for a, n in enumerate(self.shape))

    @cached_property
    def sample_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes.samples)

    @cached_property
    def feature_shape(self) -> Shape:
        return tuple(self.final_shape[axis] for axis in self.axes.features)

    @cached_property
    def sample_order(self) -> Shape:
        """The sample axes as they are stored, which is the order of the rows in a block."""
        return tuple(axis for axis in self.header.order if axis in self.axes.samples)

    @cached_property
    def rows(self) -> int:
        """The number of samples that are kept."""
        count, kept = math.prod(self.sample_shape), self.kept_samples
        return count if kept is None else count // kept.size * int(np.count_nonzero(kept))

    @cached_property
    def kept_series(self) -> Flags:
        """Flags for the series that have a value that is not masked, with length 1 along time."""
        samples, features = (
            None if kept is None else overlays.anywhere(kept, self.axes.time)
            for kept in (self.kept_samples, self.kept_features)
        )
        series = _both(samples, features)
        return np.ones((1,) * len(self.shape), bool) if series is None else series

    @property
    def overlays(self) -> list[NDArray[Any] | None]:
        """The run's masks, weights and confounds, both as they were given and as they are laid over it."""
        laid = (self.kept_samples, self.kept_features, self.sample_weights, self.feature_weights, self.confounds)
        return [*self.reading.overlays, *laid]

    @property
    def averages(self) -> bool:
        """Whether `period` or `bin` averages its time points."""
        return bool(self.reading.period or self.reading.bin)

    @cached_property
    def steps(self) -> Steps | None:
        """The steps along time that need a whole series, or None if there are none."""
        reading = self.reading
        if self.header.dtype.kind != "f" and reading.missing == "mean":  # integers have no gaps
            reading = replace(reading, missing="error")
        if not reading.per_run:
            return None
        assert self.axes.time is not None
        kept = np.ones(self.shape[self.axes.time], bool) if self.kept_times is None else self.kept_times
        return Steps.of(reading, self.header.dtype, kept, self.confounds, self.basis)

    def with_regressors(self) -> "Run":
        """Return the run with its `basis`. Call this before a pass, once the time points that count are final."""
        if not self.steps or "trend" not in self.steps.stages:
            return self
        return replace(self, basis=regressors(self.steps.kept, self.reading.detrend, self.confounds))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the run's rows, which is float64 if they are computed and not simply read."""
        computed = self.steps or self.averages or self.feature_weights is not None
        return np.dtype(np.float64) if computed else self.header.dtype

    def with_all_axes(self, values: NDArray[Any], axes: Shape) -> NDArray[Any]:
        """Reshape `values`, which lie over `axes` alone, to all the run's axes, with length 1 along the others."""
        return values.reshape([size if axis in axes else 1 for axis, size in enumerate(self.final_shape)])

    def over_features(self, values: NDArray[Any]) -> NDArray[Any]:
        """Drop the sample axes from a mask or weights of this run, and broadcast the rest to `feature_shape`."""
        return np.broadcast_to(values.squeeze(self.axes.samples), self.feature_shape)

    def place(self, index: Sequence[int], *, series: bool = False) -> str:
        """Describe an index into the run, for a message, as one into the file: `[3, 0, 7] (time, y, x)`.

        With `series`, time is shown as `:`.
        """
        picks = self.view.picks
        shown: list[object] = [as_range(pick)[0] for pick in picks]
        names = [name or f"axis_{axis}" for axis, name in enumerate(self.view.array.header.axes)]
        for own, (axis, position) in enumerate(zip(self.view.kept, index, strict=True)):
            shown[axis] = ":" if series and own == self.axes.time else as_range(picks[axis])[position]
            names[axis] = self.axes.dims[own]
        return f"[{', '.join(map(str, shown))}] ({', '.join(names)})"

    def restricted_to(self, samples: Flags | None = None, features: Flags | None = None) -> "Run":
        """Return the run with only those of its samples and features that are true in these masks."""
        return replace(
            self, kept_samples=_both(self.kept_samples, samples), kept_features=_both(self.kept_features, features)
        )

    def restricted_to_times(self, kept: Flags) -> "Run":
        """Return the run with only those of its time points that are true in the one-dimensional `kept`."""
        assert self.axes.time is not None
        run, flags = replace(self, kept_times=_both(self.kept_times, kept)), self.with_all_axes(kept, (self.axes.time,))
        if run.kept_times is not None and run.kept_times.any():
            _check_enough_times(run)
        return run.restricted_to(samples=flags) if self.axes.time_is_sample else run.restricted_to(features=flags)


def _both(first: Flags | None, second: Flags | None) -> Flags | None:
    """Return the intersection of two masks, of which None keeps everything."""
    if second is None or second.all():
        return first
    return second if first is None else shared(first & second)


def open_run(view: View, reading: ReadOptions, model: Features | None = None, frames: tuple[str, ...] = ()) -> Run:
    """Make a run of `view` with the options `reading`, and check all that can be checked without its values."""
    header = view.header
    if 0 in header.shape:
        raise DataError(f"{header.name} is empty: its shape is {header.shape}")
    axes = resolve_axes(header, reading, model)
    _check_steps(header, axes, reading)
    run = Run(view, axes, reading, view.array.stamp(), frames)
    run = _without_unwritten(run if reading.mask is None else _masked(run))
    if reading.feature_weights is not None:
        weights = overlays.for_input("feature_weights", reading.feature_weights, header)
        laid = overlays.lay_over("feature_weights", weights, view, axes, axes.features, run.final_shape)
        if not _is_finite(laid, run.kept_features):
            raise DataError("feature_weights holds NaN or infinity: give those features a number, or mask them")
        run = replace(run, feature_weights=laid)
    if reading.confounds is not None:
        run = replace(run, confounds=_confounds(run))
    _check_enough_times(run)
    return run


def _is_finite(weights: Floats, kept: Flags | None) -> bool:
    """Tell whether every feature that is kept has a finite weight."""
    values, flags = np.broadcast_arrays(weights, True if kept is None else kept)
    return all(np.isfinite(values[box]).all(where=flags[box]) for box in parts(values.shape))


def _check_enough_times(run: Run) -> None:
    """Raise if the run has so few time points that the steps along time would leave nothing of a series."""
    reading, name = run.reading, run.header.name
    if not (reading.normalize or reading.detrend or reading.confounds is not None):
        return
    assert run.steps
    count = np.count_nonzero(run.steps.kept)
    if count == 1:
        raise DataError(
            f"{name} has one time point, and the steps along time would leave nothing of it: "
            "give whole runs, or join single time points with --stack"
        )
    if reading.detrend >= count - 1:
        raise DataError(f"{name} has {count} time points, so detrend={reading.detrend} leaves nothing: lower it")
    if run.confounds is not None and _regressor_count(run) >= count - 1:
        raise DataError(
            f"the {run.confounds.shape[1]} confounds of {name} explain all its {count} time points: keep fewer columns"
        )


def _check_steps(header: Header, axes: Axes, reading: ReadOptions) -> None:
    """Raise if the mask or the steps along time do not suit the input's time axis."""
    size, option = reading.period or reading.bin, "period" if reading.period else "bin"
    if axes.time is None:
        if reading.per_run or size or reading.mask is not None:
            raise ask_for_time(header, "a mask and the steps along time need")
        return
    length = header.shape[axes.time]
    if size and axes.time_is_sample:
        unnamed = ", and --time to say which axis that is" * (axes.dims[axes.time] == "sample")
        raise UsageError(f"{option} averages time points that are features: add --features time{unnamed}")
    if size and length % size:
        raise DataError(f"{header.name} has {length} time points, which {option}={size} does not divide: use select")


def _without_unwritten(run: Run) -> Run:
    """Leave out the time points that were never stored, or raise, or keep them, as the option `unwritten` says."""
    rule, time = run.reading.unwritten, run.axes.time
    if rule == "fill":
        check_worth_filling(run.view, time)
        return run
    written = written_times(run.view, time, run.kept_series, may_skip=rule == "skip", averages=run.averages)
    return run if written is None else run.restricted_to_times(written)


def _masked(run: Run) -> Run:
    """Apply the option `mask`, which must keep whole samples or whole features."""
    assert run.reading.mask is not None
    mask = overlays.for_input("mask", run.reading.mask, run.header)
    series = tuple(axis for axis in range(len(run.shape)) if axis != run.axes.time)
    kept = overlays.lay_over("mask", mask, run.view, run.axes, series, run.shape)
    if not kept.any():
        raise DataError(f"the mask keeps nothing of {run.header.name}: it must be true where values are to be kept")
    samples, features = overlays.split_mask(kept, run.axes)
    if np.count_nonzero(samples) * np.count_nonzero(features) != np.count_nonzero(kept):
        raise DataError(
            f"the mask keeps different features of different samples of {run.header.name}, which leaves no matrix: "
            "mask whole samples or whole features"
        )
    return run.restricted_to(samples, features)


def _confounds(run: Run) -> Floats:
    """Load the run's confounds as (time, confounds). They may also have a row for each time before `select`."""
    assert run.reading.confounds is not None and run.axes.time is not None
    table = overlays.for_input("confounds", run.reading.confounds, run.header).values
    length, name = run.shape[run.axes.time], run.header.name
    before = run.view.kept[run.axes.time]
    if table.ndim <= 2 and len(table) == run.view.array.header.shape[before]:
        table = table[as_index(run.view.picks)[before]]  # a slice: a range would become a list, and then a copy
    if table.ndim > 2 or len(table) != length:
        raise DataError(
            f"the confounds have the shape {table.shape}, but {name} has {length} time points: give a row each"
        )
    table = table.reshape(length, -1)
    if np.isinf(table).any():
        raise DataError(f"the confounds of {name} hold an infinity: remove that column")
    return table


def _regressor_count(run: Run) -> int:
    """Count the independent regressors, or return a cheap upper bound if they cannot use up the time points."""
    assert run.steps
    most = run.steps.stages.get("trend", 0)
    if most < np.count_nonzero(run.steps.kept) - 1:
        return most
    return int(regressors(run.steps.kept, run.reading.detrend, run.confounds).any(axis=0).sum())
