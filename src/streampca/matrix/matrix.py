"""The matrix that a solver sees: the rows of runs that share their features, one run after another."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streampca import formats
from streampca.boxes import Box, Shape
from streampca.errors import DataError, UsageError
from streampca.formats.geometry import Geometry, spaced
from streampca.matrix import overlays
from streampca.matrix.run import Run
from streampca.matrix.times import differing_rate, joined_times, stated_intervals, states_rate
from streampca.model import Coordinate, Features
from streampca.model.sharing import distinct_bytes, same_values, shared


class MismatchError(DataError):
    """An input has other features than the rest."""


def features_of(run: Run) -> Features:
    """Describe the features of a run: their shape, labels, geometry, mask and weights."""
    axes, header = run.axes, run.header
    labelled = [axis for axis in axes.features if not (axis == axes.time and run.averages)]
    return Features(
        dims=tuple(axes.dims[axis] for axis in axes.features),
        shape=run.feature_shape,
        input_dims=axes.dims,
        time=None if axes.time is None else axes.dims[axes.time],
        named=tuple(axes.dims[axis] for axis in axes.features if header.axes[axis] and axis != axes.time),
        coords=overlays.coordinates(run.view, axes.dims, labelled),
        geometry=_with_interval(run) if run.averages else header.geometry,
        mask=None
        if run.kept_features is None
        else overlays.in_c_order("the mask", run.over_features(run.kept_features)),
        weights=None if run.feature_weights is None else run.over_features(run.feature_weights),
    )


def _with_interval(run: Run) -> Geometry:
    """Return the run's geometry with the interval between its time labels, which averaging would otherwise lose."""
    assert run.axes.time is not None
    geometry, times = run.header.geometry, run.view.coordinate(run.axes.time)
    if not (stated := times and stated_intervals(times)):
        return geometry
    own = spaced({run.axes.dims[run.axes.time]: (stated[0][1], stated[1] or None)})
    return {**geometry, **{key: {**own[key], **geometry.get(key, {})} for key in own}}


def feature_difference(own: Features, other: Features) -> str | None:
    """Say how `own` features differ from the `other` ones, in words that follow an input's name, or return None."""
    if own.shape != other.shape:
        return f"has features of shape {own.shape}, not {other.shape}"
    if any(a != b and (a in other.named or b in own.named) for a, b in zip(own.dims, other.dims, strict=True)):
        return f"has the feature axes {', '.join(own.dims)}, not {', '.join(other.dims)}"
    # Where space is the samples, inputs may lie anywhere.
    if own.dims != (own.time,) and not formats.same_geometry(own.geometry, other.geometry):
        return "lies elsewhere in space (its affine or its brain models differ)"
    if name := overlays.differing_coordinate({n: c for n, c in own.coords.items() if n != own.time}, other.coords):
        return f"has other labels along {name}"
    if how := differing_rate(own, other):
        return how
    if not _equal(own.mask, other.mask):
        return "has another mask"
    if not _equal(*(None if each.weights is None else each.kept(each.weights) for each in (own, other))):
        return "has other feature weights"
    return None


def _equal(first: NDArray[Any] | None, second: NDArray[Any] | None) -> bool:
    return first is second if first is None or second is None else same_values(first, second)


def without_absent(run: Run, absent: NDArray[np.bool_] | None) -> Run:
    """Mask in `run` the series that were missing throughout the first run, as far as its axes are the same."""
    if absent is None or absent.ndim != len(run.shape):
        return run
    series = [1 if axis == run.axes.time else size for axis, size in enumerate(run.shape)]
    if absent.squeeze().shape == tuple(size for size in series if size > 1):  # time may be another axis here
        absent = absent.reshape(series)

    def if_it_fits(kept: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
        return kept if all(size in (1, own) for size, own in zip(kept.shape, series, strict=True)) else None

    return run.restricted_to(*map(if_it_fits, overlays.split_mask(shared(~absent), run.axes)))


def with_model_features(run: Run, features: Features, *, weighted: bool) -> Run:
    """Give `run` a model's mask and, if `weighted`, its feature weights.

    The run must be known to have the model's features, though it may have them along one flat axis.
    """
    mask, weights = features.mask, features.weights if weighted else None
    return replace(
        run,
        kept_features=None if mask is None else run.with_all_axes(mask, run.axes.features),
        feature_weights=None if weights is None else run.with_all_axes(weights, run.axes.features),
    )


@dataclass(frozen=True, eq=False)
class Matrix:
    """Runs with the same features, as one matrix of `rows` × `columns`. It describes the data and reads none."""

    runs: tuple[Run, ...]
    features: Features
    settled: bool
    """Whether the features are final. Until then, series that are missing throughout the first run can be masked."""
    surveyed: bool = False
    """Whether all the values have been searched for missing ones."""

    @classmethod
    def of(cls, runs: Sequence[Run], model: Features | None = None) -> "Matrix":
        """Make a matrix of runs. Raise unless they match the `model`'s features, or else the first run's."""
        features = model or features_of(runs[0])
        runs = [without_absent(run, features.absent) for run in runs]
        first = "the model" if model else runs[0].header.name if runs[0].header.location else "the first input"
        standards, has_rate = [(first, features)], states_rate(features)
        for run in runs[0 if model else 1 :]:
            own = features_of(run)
            for name, standard in standards:
                if how := feature_difference(own, standard):
                    raise MismatchError(
                        f"{run.header.name} does not match {name}: it {how}. "
                        "Leave it out, or bring it to the same features"
                    )
            if not has_rate and (has_rate := states_rate(own)):  # the first to state one sets it for the rest
                standards.append((run.header.name, own))
        matrix = cls(tuple(runs), features, settled=model is not None)
        matrix.joined  # noqa: B018 (checks the sample axes)
        return matrix

    @cached_property
    def rows(self) -> int:
        return sum(run.rows for run in self.runs)

    @property
    def columns(self) -> int:
        return self.features.count

    @cached_property
    def weight(self) -> float:
        """The sum of the sample weights, which is the number of rows if there are none."""

        def of(run: Run) -> float:
            if run.sample_weights is None:
                return run.rows
            return float(run.sample_weights.sum(where=True if run.kept_samples is None else run.kept_samples))

        return float(sum(map(of, self.runs)))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{run.dtype for run in self.runs})

    @cached_property
    def weighted(self) -> bool:
        return any(run.sample_weights is not None for run in self.runs)

    @cached_property
    def overlays(self) -> list[NDArray[Any] | None]:
        """All the masks, weights and confounds that are in memory for as long as the matrix is."""
        return [*self.features.overlays, *(values for run in self.runs for values in run.overlays)]

    @cached_property
    def overlay_bytes(self) -> int:
        return distinct_bytes(self.overlays)

    @cached_property
    def has_columns(self) -> bool:
        """Whether the matrix can be read in blocks of columns, with the same box of features from every run."""
        shapes = {tuple(run.shape[axis] for axis in run.axes.features) for run in self.runs}
        exact = all(run.dtype == self.dtype or run.dtype.kind == "f" or run.dtype.itemsize < 8 for run in self.runs)
        return len(shapes) == 1 and exact

    @cached_property
    def joined(self) -> "JoinedSamples":
        """How the samples of all the runs are laid out together in an output."""
        return JoinedSamples.of(self.runs)

    @property
    def files(self) -> list[str]:
        """The files that the matrix is read from, with those of its masks, weights and confounds."""
        return [file for run in self.runs for file in run.reading.files(run.header.location, run.header.members)]

    def having(self, runs: Sequence[Run]) -> "Matrix":
        """Return this matrix with other runs, which are not checked against its features."""
        return replace(self, runs=tuple(runs))

    def with_weights(self, sample_weight: ArrayLike | None) -> "Matrix":
        """Check the user's sample weights and give each run its part. Samples of weight 0 are left out."""
        if sample_weight is None:
            return self
        shape, dims = self.joined.shape, self.joined.dims
        try:
            if np.iscomplexobj(sample_weight):
                raise TypeError("they are complex")
            weights = np.asarray(sample_weight, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"sample_weight must be numbers: {error}") from None
        if set(own_dims := getattr(sample_weight, "dims", ())) == set(dims):  # xarray's go by name
            weights = weights.transpose([own_dims.index(dim) for dim in dims])
        if weights.shape not in (shape, (math.prod(shape),), ()):
            raise UsageError(
                f"sample_weight has the shape {weights.shape}, and the samples have {shape}: give one each"
            )
        if not (weights.min() >= 0 and np.isfinite(weights.sum())):
            raise UsageError("sample_weight must be finite and not negative")
        weights = weights.reshape(shape) if weights.ndim else np.broadcast_to(weights, shape)
        runs = []
        for number, run in enumerate(self.runs):
            own = weights[self.joined.place(number, tuple(slice(0, size) for size in run.sample_shape))]
            own = run.with_all_axes(own, run.axes.samples)
            runs.append(replace(run, sample_weights=own).restricted_to(samples=own > 0))
        return self.having(runs)


def _check_joins(run: Run, first: Run, along: int | None) -> None:
    """Raise unless two runs have the same samples but for time, which is sample axis number `along`, if any."""
    name, sizes = run.header.name, itertools.zip_longest(run.sample_shape, first.sample_shape)
    same_rank = len(run.sample_shape) == len(first.sample_shape)
    if not same_rank or any(a != b for axis, (a, b) in enumerate(sizes) if axis != along):
        raise DataError(
            f"{name} has the shape {run.shape}, but {first.header.name} has {first.shape}: inputs may differ only in "
            "time, where that is a sample axis. Leave it out, or name that axis with --time"
        )
    if first.axes.samples == (first.axes.time,):
        return
    if not formats.same_geometry(run.header.geometry, first.header.geometry):
        raise DataError(
            f"{name} lies elsewhere in space than {first.header.name} (its affine or its brain models differ): "
            "resample the inputs to one grid first"
        )
    own, wanted = ([each.header.axes[axis] for axis in each.axes.samples] for each in (run, first))
    if any(a and a != b and a in wanted for a, b in zip(own, wanted, strict=True)):
        raise DataError(f"{name} has its sample axes in another order than {first.header.name}: transpose it first")
    if dim := overlays.differing_coordinate(_labels_in_space(run), _labels_in_space(first)):
        raise DataError(f"{name} has other labels along {dim} than {first.header.name}: align them first")


def _labels_in_space(run: Run) -> dict[str, Coordinate]:
    return overlays.coordinates(run.view, run.axes.dims, [axis for axis in run.axes.samples if axis != run.axes.time])


@dataclass(frozen=True, eq=False)
class JoinedSamples:
    """The layout of all the runs' samples in one array: joined along time, or stacked under a new leading axis."""

    dims: tuple[str, ...]
    shape: Shape
    along: int | None
    """The sample axis along which the runs are joined, or None if they are stacked."""
    starts: Shape
    """Where each run starts along that axis, or along the leading one."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "JoinedSamples":
        first = runs[0]
        axes, shape = first.axes, first.sample_shape
        dims = tuple(axes.dims[axis] for axis in axes.samples)
        if len(runs) == 1:
            return cls(dims, shape, 0, (0,))
        along = axes.samples.index(axes.time) if axes.time is not None and axes.time_is_sample else None
        for run in runs[1:]:
            _check_joins(run, first, along)
        if along is None:
            leading = "input_0" if "input" in axes.dims else "input"
            return cls((leading, *dims), (len(runs), *shape), None, tuple(range(len(runs))))
        *starts, length = itertools.accumulate((run.sample_shape[along] for run in runs), initial=0)
        return cls(dims, (*shape[:along], length, *shape[along + 1 :]), along, tuple(starts))

    def place(self, run: int, box: Box) -> Box:
        """Return where a box of the samples of run number `run` lies in the whole."""
        start = self.starts[run]
        if self.along is None:
            return (slice(start, start + 1), *box)
        part = box[self.along]
        return (*box[: self.along], slice(start + part.start, start + part.stop), *box[self.along + 1 :])

    def coords(self, runs: Sequence[Run]) -> dict[str, Coordinate]:
        """Return the labels of the sample axes. Stacked runs are labelled by their names."""
        first = runs[0]
        coords = overlays.coordinates(first.view, first.axes.dims, first.axes.samples)
        if self.along is None:
            return {self.dims[0]: Coordinate(np.array([run.header.name for run in runs], str)), **coords}
        if len(runs) > 1 and self.dims[self.along] in coords:
            del coords[self.dims[self.along]]
            parts = [part for run in runs if (part := run.view.coordinate(run.axes.samples[self.along]))]
            if len(parts) == len(runs) and (times := joined_times(parts)):
                coords[self.dims[self.along]] = times
        return coords
