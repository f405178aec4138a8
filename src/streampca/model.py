"""Frozen settings and results."""

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.errors import UsageError
from streampca.numerics.factor import Factor, inverse_deviations
from streampca.numerics.moments import Moments
from streampca.numerics.scatter import Scatter
from streampca.numerics.worker import Floats

SOLVERS = ("auto", "covariance", "gram", "krylov", "sketch", "dask-svd")
RULES = ("mle", "gavish-donoho")
_DOUBLE_ENDINGS = (
    ".nii.gz",
    ".mgh.gz",
    ".dtseries.nii",
    ".dscalar.nii",
    ".ptseries.nii",
    ".ome.tif",
    ".ome.tiff",
    ".ome.zarr",
)

Count = int | float | str | None
Axis = int | str
Pick = int | range
"""What is selected along one axis of a file; a number drops the axis."""
Picks = tuple[Pick, ...]


def is_whole(value: object, least: int) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    n_components: Count = None
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    ddof: int = 1
    solver: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        count: Any = self.n_components
        if is_whole(count, 1):
            object.__setattr__(self, "n_components", int(count))
        elif isinstance(count, float | np.floating) and 0 < count < 1:
            object.__setattr__(self, "n_components", float(count))
        elif count is not None and not (isinstance(count, str) and count in RULES):
            raise UsageError(
                "n_components (-k) must be a count of 1 or more, a fraction between 0 and 1, 'mle', 'gavish-donoho', "
                f"or None (all), not {count!r}"
            )
        for name in ("center", "standardize", "whiten"):
            check_choice(name, getattr(self, name), (True, False))
            object.__setattr__(self, name, bool(getattr(self, name)))
        if not is_whole(self.ddof, 0):
            raise UsageError(f"ddof must be a whole number, 0 or more, not {self.ddof!r}")
        object.__setattr__(self, "ddof", int(self.ddof))
        check_choice("solver", self.solver, SOLVERS)
        check_choice("precision", self.precision, ("auto", "float64"))

    def allows(self, solver: str) -> bool:
        return self.solver in ("auto", solver)

    def divisor(self, weight: float) -> float:
        """What turns sums of squares into variances. Until enough rows have come, it is their count."""
        return weight - self.ddof if weight > self.ddof else weight

    def scale(self, moments: Moments) -> Floats | None:
        """What each feature is multiplied by."""
        if not self.standardize:
            return None
        return inverse_deviations(moments.squares) * math.sqrt(self.divisor(moments.weight))

    def total(self, moments: Moments) -> float:
        """The sum of all the eigenvalues, as sums of squares."""
        squares = moments.squares if self.center else moments.squares + moments.weight * moments.mean**2
        scale = self.scale(moments)
        return float((squares if scale is None else squares * scale * scale).sum())


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The labels along one axis: numbers or text, with strict JSON attributes such as CF `units`."""

    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Named:
    """A mask, weights or confounds by value, with the names of its axes if it has them."""

    values: NDArray[Any]
    dims: tuple[str | None, ...] = ()
    geometry: Mapping[str, Any] = field(default_factory=dict)
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    location: str | None = None


def named_after(template: str, location: str) -> str:
    """`template`, with `{dir}` and `{stem}` as those of an input."""
    folder, name = os.path.split(location.rstrip("/"))
    ending = next((ending for ending in _DOUBLE_ENDINGS if name.lower().endswith(ending)), os.path.splitext(name)[1])
    return folder.join(part.replace("{stem}", name[: len(name) - len(ending)]) for part in template.split("{dir}"))


@dataclass(frozen=True, eq=False)
class Reading:
    """How inputs are read. A text `mask`, `confounds` or `feature_weights` is a path with `{dir}` or `{stem}` in it."""

    dataset: str | None = None
    raw: str | None = None
    stack: bool = False
    select: str | None = None
    time: Axis | None = None
    samples: tuple[Axis, ...] | None = None
    features: tuple[Axis, ...] | None = None
    mask: Named | str | None = None
    missing: str = "error"
    unwritten: str = "error"
    detrend: int = 0
    confounds: Named | str | None = None
    normalize: str | None = None
    period: int | None = None
    bin: int | None = None
    feature_weights: Named | str | None = None

    def files(self, location: str | None, members: Sequence[str] = ()) -> list[str]:
        """All that is read for the input at `location`, and so must not be written over."""
        overlays = (self.mask, self.confounds, self.feature_weights)
        named = [each.location for each in overlays if isinstance(each, Named)]
        templated = [named_after(each, location) for each in overlays if isinstance(each, str) and location]
        return [file for file in (location, *members, *named, *templated) if file]

    @property
    def per_run(self) -> bool:
        """Whether a value depends on the rest of its series, so that a run cannot grow."""
        return bool(self.detrend or self.normalize or self.confounds is not None or self.missing == "mean")


@dataclass(frozen=True, eq=False)
class Features:
    """The columns of the matrix, in the recording's own shape."""

    dims: tuple[str, ...]
    shape: Shape
    input_dims: tuple[str, ...]
    """All the axes of an input, in its order."""
    time: str | None = None
    """The one of `input_dims` that is time."""
    named: tuple[str, ...] = ()
    """Those of `dims` that the input itself gave."""
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    geometry: Mapping[str, Any] = field(default_factory=dict)
    mask: NDArray[np.bool_] | None = None
    weights: Floats | None = None
    absent: NDArray[np.bool_] | None = None
    """The series that were missing throughout the first run, over `input_dims` with one point in time."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def count(self) -> int:
        return self.size if self.mask is None else int(self.mask.sum())

    def shaped(self, kept: Floats) -> Floats:
        """Values over the kept features (the last axis) in the features' shape, NaN where masked."""
        if self.mask is None:
            return kept.reshape(*kept.shape[:-1], *self.shape)
        shaped = np.full((*kept.shape[:-1], *self.shape), np.nan, kept.dtype)
        shaped[..., self.mask] = kept
        return shaped

    def kept(self, shaped: Floats) -> Floats:
        """The inverse of `shaped`."""
        flat = shaped.reshape(*shaped.shape[: shaped.ndim - len(self.shape)], self.size)
        return flat if self.mask is None else flat.compress(self.mask.ravel(), axis=-1)


@dataclass(frozen=True, eq=False)
class Solution:
    components: Floats
    """(k, kept features)"""
    values: Floats
    """The eigenvalues as sums of squares: the squares of the singular values."""
    errors: Floats
    cut_from: "Solution | None" = None
    """Kept so that k can be raised again. Never saved."""

    @property
    def longest(self) -> "Solution":
        return self.cut_from or self

    def first(self, count: int) -> "Solution":
        if count == len(self.values):
            return self
        return Solution(self.components[:count].copy(), self.values[:count], self.errors[:count], self.longest)


@dataclass(frozen=True, eq=False)
class Segment:
    """One entry in the record of inputs: a part of an array that the model has taken in."""

    name: str
    location: str | None
    dataset: str | None
    frames: tuple[str, ...]
    """The files of a stack."""
    shape: Shape
    dtype: str
    picks: Picks
    time: int | None
    """Counted among all the axes of the file."""
    samples: tuple[int, ...]
    total: int
    """Hashes of a fixed sample of blocks, and a checksum of every value."""
    stamp: str | None
    reading: Reading
    weighted: bool = False
    borrowed: Any = None
    """The run itself, where the record cannot open it again: it has neither the caller's arrays, nor sample weights,
    nor a URL's secret. Never saved."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.frames or ((self.location,) if self.location else ())


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a model knows."""

    settings: Settings
    reading: Reading
    features: Features
    solver: str
    state: Scatter | Factor | Moments | None
    """Moments alone where no small state is exact; None while the batches in `held` await their first solve."""
    solution: Solution | None = None
    inputs: tuple[Segment, ...] = ()
    patterns: tuple[tuple[tuple[str, ...], Reading], ...] = ()
    """The paths and globs that were given together, and how they were read."""
    copies: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """What was found to be a copy: its stamp at the time, and where its original is."""
    held: tuple[tuple[NDArray[Any], Floats | None], ...] = ()
    """Rows and their weights that came in batches, kept because there is no state to fold them into."""
    unrecorded: bool = False
    """Whether the state has rows that are neither among `inputs` nor `held`."""
    marks: tuple[str, ...] = ()
    """Hashes of the first batches of this model and of each that was merged into it."""
    passes: int = 0
    notes: tuple[str, ...] = ()

    @property
    def moments(self) -> Moments:
        assert self.state is not None
        return self.state if isinstance(self.state, Moments) else self.state.moments

    @property
    def files(self) -> list[str]:
        return [file for each in self.inputs for file in each.reading.files(each.location, each.frames)]

    @property
    def held_bytes(self) -> int:
        return sum(rows.nbytes for rows, _ in self.held)

    @property
    def state_matrix(self) -> Floats | None:
        state = self.state
        return (
            state.products.matrix if isinstance(state, Scatter) else state.rows if isinstance(state, Factor) else None
        )

    @property
    def nbytes(self) -> int:
        parts = (self.state_matrix, self.solution.longest.components if self.solution else None)
        return sum(part.nbytes for part in parts if part is not None) + self.held_bytes + 48 * self.features.count

    @property
    def results(self) -> Solution:
        assert self.solution is not None
        return self.solution

    @property
    def variances(self) -> Floats:
        return self.results.values / self.settings.divisor(self.moments.weight)

    @property
    def variance_errors(self) -> Floats:
        return self.results.errors / self.settings.divisor(self.moments.weight)

    @property
    def ratios(self) -> Floats:
        # Rounding must not take the sum above 1.
        return self.results.values / (max(self.settings.total(self.moments), self.results.values.sum()) or 1)

    @property
    def deviations(self) -> Floats | None:
        """What each feature is divided by; 1 for a constant one."""
        scale = self.settings.scale(self.moments)
        return None if scale is None else np.divide(1, scale, out=np.ones_like(scale), where=scale > 0)

    @property
    def sample_count(self) -> int | float:
        weight = self.moments.weight
        return int(weight) if weight.is_integer() else weight

    def having(self, **changes: Any) -> "Fitted":
        return replace(self, **changes)

    def summed_into(self, state: Scatter | Factor) -> "Fitted":
        """With a state that has all its data, so that the held rows can go."""
        return self.having(state=state, solution=None, held=(), unrecorded=self.unrecorded or bool(self.held))

    def without_borrowed(self) -> "Fitted":
        return self.having(
            inputs=tuple(replace(each, borrowed=None) if each.borrowed else each for each in self.inputs)
        )


def counted_samples(rows: int, weight: float) -> int:
    """The n that limits k, in which a row of weight 2 counts twice."""
    return max(rows, int(min(weight, 1e15)))


def most_components(moments: Moments) -> int:
    return min(counted_samples(moments.rows, moments.weight), len(moments.anchor))
