"""NaN and infinity. Passes assume that there are none; when a kernel meets one, the values are searched here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, whole
from streampca.errors import DataError, UsageError
from streampca.execution.engine import Engine
from streampca.execution.sweeps import SWEEP_BYTES, sweep
from streampca.matrix.matrix import Matrix, features_of, without_absent
from streampca.matrix.overlays import anywhere, split_mask
from streampca.matrix.pieces import part_of
from streampca.matrix.run import Flags, Run
from streampca.matrix.tiles import reading_bytes
from streampca.numerics.moments import NotFiniteError
from streampca.numerics.workspace import Workspace

T = TypeVar("T")


def retry_without_missing(matrix: Matrix, engine: Engine, job: Callable[[Matrix], T]) -> T:
    """Return `job(matrix)`. If it meets a value that is not finite, leave out what may be, and call it again."""
    while True:
        try:
            return job(matrix)
        except NotFiniteError:
            pass  # leaves the traceback, and the blocks that it holds
        matrix = without_missing(matrix, engine)


def without_missing(matrix: Matrix, engine: Engine) -> Matrix:
    """Find why a pass met a value that is not finite, and return a matrix for another try, or raise.

    Each call takes the next step that changes anything: it masks the series that are missing throughout the first run;
    it applies the option `missing` to the other gaps; or, with nothing missing, it blames overflow.
    """
    engine = engine.less(matrix.overlay_bytes)
    if not matrix.settled:
        matrix = replace(matrix, settled=True)
        if (absent := _absent_series(matrix.runs[0], engine)) is not None:
            runs = tuple(without_absent(run, absent) for run in matrix.runs)
            return replace(matrix, runs=runs, features=replace(features_of(runs[0]), absent=absent))
    if not matrix.surveyed:
        runs = tuple(_without_gaps(run, engine) if run.header.dtype.kind == "f" else run for run in matrix.runs)
        if any(new is not old for new, old in zip(runs, matrix.runs, strict=True)):
            return replace(matrix, runs=runs, surveyed=True)
    raise DataError(
        f"the values of {matrix.runs[0].header.name} are too large: their squares overflow. "
        "Scale them down, with feature_weights for instance"
    )


@dataclass
class _Marks:
    """Which of some groups of values (series, or samples) have been marked."""

    flags: Flags

    def mark(self, box: Box, found: Flags) -> None:
        part = part_of(self.flags, box)
        part |= found.any(axis=tuple(axis for axis, size in enumerate(self.flags.shape) if size == 1), keepdims=True)

    def merge(self, other: "_Marks", workspace: Workspace) -> None:
        self.flags |= other.flags


def _unmasked(run: Run, box: Box, found: Flags) -> Flags:
    """Clear, in place, the flags of `found` at the values in `box` that are masked, and return it."""
    features = run.kept_features
    if features is not None and run.averages:
        features = anywhere(features, run.axes.time)
    samples = run.kept_samples
    if run.steps and run.axes.time is not None and run.axes.time_is_sample:  # rows of weight 0 still enter the steps
        samples = run.with_all_axes(run.steps.kept, (run.axes.time,)) & run.kept_series
    for kept in (samples, features):
        if kept is not None:
            found &= part_of(kept, box)
    return found


def _first_place(run: Run, box: Box, found: Flags) -> str:
    """The first place that is marked, as an index into the file's own array."""
    offsets = np.unravel_index(found.argmax(), found.shape)
    return run.place([part.start + int(offset) for part, offset in zip(box, offsets, strict=True)])


def _search(run: Run, engine: Engine, over: tuple[int, ...], pick: Callable[[Run, Box, Flags], Flags]) -> Flags:
    """Read the run, and flag each position at which `pick` marks any value along the axes `over`.

    `pick` is given the run, a box, and where the NaNs in that box are. An infinity that is not masked is an error.
    """
    shape = tuple(1 if axis in over else size for axis, size in enumerate(run.shape))

    def visit(marks: _Marks, number: int, run: Run, box: Box, values: NDArray[Any], workspace: Workspace) -> None:
        if (infinite := _unmasked(run, box, np.isinf(values))).any():
            raise DataError(
                f"{run.header.name} holds an infinity at {_first_place(run, box, infinite)}: correct it or mask it"
            )
        marks.mark(box, pick(run, box, np.isnan(values)))

    label, size = "finding missing values", math.prod(shape)
    return sweep([run], lambda: _Marks(np.zeros(shape, bool)), visit, engine, label, summary_bytes=size).flags


def _empty_series(run: Run, engine: Engine) -> Flags:
    """Flag the series that are not masked and have no value at all."""
    assert run.axes.time is not None
    present = _search(run, engine, (run.axes.time,), lambda run, box, gaps: _unmasked(run, box, ~gaps))
    return ~present & run.kept_series


def _absent_series(run: Run, engine: Engine) -> Flags | None:
    """Flag the whole samples and whole features that have no value, or return None if there are none.

    Those that the run masks are not flagged, since another run may have another mask.
    """
    time = run.axes.time
    if time is None or run.shape[time] == 1 or run.header.dtype.kind != "f":
        return None
    series = math.prod(run.shape) // run.shape[time]  # a flag each, in up to seven arrays at once
    needed = 7 * series + reading_bytes([run]) + SWEEP_BYTES
    engine.budget.check(f"finding the missing series of {run.header.name}", needed)
    present = ~_empty_series(run, engine) & run.kept_series
    if not present.any():
        raise DataError(f"{run.header.name} holds nothing but NaN or fill values")
    samples, features = split_mask(present, run.axes)
    kept_samples, kept_features = split_mask(run.kept_series, run.axes)
    absent: Flags = (kept_samples & ~samples) | (kept_features & ~features)
    return absent if absent.any() else None


def _refuse_gaps(run: Run, box: Box, gaps: Flags) -> Flags:
    if _unmasked(run, box, gaps).any():
        raise DataError(
            f"{run.header.name} holds a NaN or a fill value at {_first_place(run, box, gaps)}: "
            "give --missing drop-samples or --missing mean, or mask it"
            + ("; with --time, series that are missing throughout are masked" if run.axes.time is None else "")
        )
    return gaps


def _without_gaps(run: Run, engine: Engine) -> Run:
    """Apply the option `missing` to a run: name its first gap, check that each series has a mean, or drop samples."""
    time, name = run.axes.time, run.header.name
    if run.reading.missing == "error":
        _search(run, engine, tuple(range(len(run.shape))), _refuse_gaps)
        return run
    if run.reading.missing == "mean":
        if (empty := _empty_series(run, engine)).any():
            place = _first_place(run, whole(run.shape), empty)
            raise DataError(f"{name}: the series that starts at {place} has no value, and so no mean: mask it")
        return run
    dropped = _search(run, engine, run.axes.features, _unmasked)
    if not dropped.any():
        return run
    if run.axes.samples == (time,):
        return run.restricted_to_times(~dropped.ravel())
    if run.steps and run.axes.time_is_sample:
        raise UsageError(
            f"{name}: dropping samples would cut its series unevenly before their steps: use --missing mean"
        )
    return run.restricted_to(samples=~dropped)
