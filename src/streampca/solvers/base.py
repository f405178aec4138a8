"""What every solver is given and returns, and the steps that they share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streampca.engine.blas import blas_threads, threads_for
from streampca.errors import AccuracyError, DataError, UsageError
from streampca.model import RULES, Settings, Solution, counted_samples
from streampca.numerics import rank
from streampca.numerics.basis import fix_signs
from streampca.numerics.eigen import Symmetric, eigen_cost, largest, spectrum_bytes
from streampca.numerics.factor import Factor
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments, check_finite
from streampca.numerics.products import Precision, Shifted, float32_may_hold
from streampca.numerics.scatter import Scatter
from streampca.numerics.worker import Floats
from streampca.source.arrangement import Demand
from streampca.source.matrix import Matrix
from streampca.source.reader import Reader

FLOP32, FLOP64 = 1e-11, 2e-11
"""Seconds on one core."""
FIRST_GUESS = 32
"""How many components are tried first for a fraction of the variance."""
_WORTH_ROUNDING = 2e9  # multiplications; fewer take less time than finding out whether float32 would do
_PILOT = 384

State = Scatter | Factor | Moments


class RoundingError(AccuracyError):
    """The products were rounded to float32, and cannot bear this many components."""


@dataclass(frozen=True, eq=False)
class Problem:
    matrix: Matrix
    settings: Settings
    rounding: bool = True
    """Whether inexact products are allowed: only if the data can be read again when they turn out too coarse."""
    start: Solution | None = None
    """Of a part of the data."""
    rank: int | None = None
    """Of the sketch that this data will join."""
    is_all: bool = True
    """Whether no other data will join it before it is solved."""
    patience: float = math.inf
    """How many more of krylov's passes the next best solver would cost."""

    @property
    def most(self) -> int:
        return min(counted_samples(self.matrix.rows, self.matrix.weight), self.matrix.columns)

    @property
    def count(self) -> int:
        """k, as far as it is known before solving."""
        return planned_count(self.settings, self.most)

    def may_round(self, size: int) -> bool:
        """Whether float32 is worth trying, for `size` multiplications a value."""
        work = self.matrix.rows * self.matrix.columns * (size + 32)  # narrow rows cost their bytes too
        partial = isinstance(self.settings.n_components, int | float) and self.count < self.most
        return self.rounding and self.settings.precision == "auto" and partial and work > _WORTH_ROUNDING


class Solver(Protocol):
    """A module. `summarize` and `solve` are apart so that summaries can be merged, and solved when they are needed."""

    def demands(self, problem: Problem, room: float) -> list[Demand]:
        """The ways in which it could run. Raises `UsageError` if it cannot give these settings an answer."""

    def summarize(self, reader: Reader, problem: Problem) -> tuple[State, Solution | None]:
        """The state; and the solution, if the state alone cannot give it."""


def planned_count(settings: Settings, most: int) -> int:
    wanted = settings.n_components
    return most if wanted is None else min(most, wanted if isinstance(wanted, int) else FIRST_GUESS)


def refuse_rules(settings: Settings, solver: str) -> None:
    if settings.n_components in RULES:
        raise UsageError(
            f"k = {settings.n_components!r} needs the whole spectrum, and {solver} finds only its top: "
            "give a count or a fraction, or use the covariance or the gram solver"
        )


def choose_precision(reader: Reader, problem: Problem, size: int) -> Precision:
    """For products of `size` × `size`."""
    settings, matrix = problem.settings, problem.matrix
    if settings.precision == "float64":
        return "float64"
    on_workers = reader.engine.client is not None and matrix.runs[0].header.location is None
    if not problem.may_round(size) or on_workers:
        return "exact"
    values, by_rows = reader.first_piece().values, reader.blocks.by_rows
    lines = max(_PILOT, 2 * problem.count)
    step = -(-values.shape[not by_rows] // lines)
    values = values[::step] if by_rows else values[:, ::step]
    sample = values - Shifted.roughly(values, axis=0).shift.astype(np.float64) * settings.center
    if settings.standardize:
        sample /= np.where((spread := sample.std(axis=0)) > 0, spread, np.inf)
    if not np.isfinite(sample).all():
        return "exact"
    assert isinstance(settings.n_components, int | float)
    total = matrix.rows if by_rows else matrix.columns
    whole_numbers = values.dtype.kind != "f" and not settings.standardize
    with blas_threads(1):
        holds = float32_may_hold(
            sample if by_rows else sample.T, settings.n_components, total, whole_numbers=whole_numbers
        )
    return "rounded" if holds else "exact"


def count_by_rule(settings: Settings, spectrum: Floats, samples: float, features: int) -> int:
    spectrum = spectrum[: int(min(samples, features))]
    if settings.n_components != "mle":
        return rank.gavish_donoho(spectrum, samples, features)
    check_mle(samples, features)
    return rank.minka(spectrum, samples)


def check_mle(samples: float, features: int) -> None:
    if samples < features:
        raise UsageError(
            f"k = 'mle' needs at least as many samples as features, and there are {samples:,g} and {features:,}: "
            "use 'gavish-donoho'"
        )


def leading(settings: Settings, most: int, total: float, top: Callable[[int], Eigen]) -> Eigen:
    """The pairs that a count, a fraction or None asks for, given a way to find any number of the top ones."""
    wanted, count = settings.n_components, planned_count(settings, most)
    while True:
        found = top(count)
        if not isinstance(wanted, float):
            return found
        if (enough := rank.for_fraction(found.values, total, wanted)) or count == most:
            return first(found, enough or most)
        # No later value is larger than the last one, so at least this many more are needed.
        lacking = (wanted * total - found.values.sum()) / max(found.values[-1], rank.NULL * total)
        count = int(min(most, max(2 * count, count + 1.25 * lacking)))


def first(found: Eigen, count: int) -> Eigen:
    if count >= len(found.values):
        return found
    return Eigen(found.values[:count], found.vectors[:count].copy(), found.errors[:count])


def dense_cost(settings: Settings, size: int, count: int, room: float) -> tuple[float, int]:
    """Seconds and bytes, besides the matrix, of `dense_leading`."""
    seconds, memory = eigen_cost(size, min(count, size), room)
    if settings.n_components in RULES:
        return seconds + 1e-10 * size**3, max(memory, spectrum_bytes(size))
    return seconds, memory


def dense_leading(
    symmetric: Symmetric, settings: Settings, shape: tuple[float, int], total: float, check: Callable[[float], float]
) -> Eigen:
    """The wanted pairs of a matrix in memory, for data of `shape`. `check` refuses bytes, or returns the room."""
    size = len(symmetric.matrix)
    most = min(size, int(min(shape)))

    def top(count: int) -> Eigen:
        return largest(symmetric, count, check(eigen_cost(size, count, 0)[1]))

    with threads_for(size**3):
        if settings.n_components in RULES:
            check(spectrum_bytes(size))
            return top(min(most, count_by_rule(settings, symmetric.spectrum(), *shape)))
        return leading(settings, most, total, top)


def check_rounding(values: Floats, errors: Floats) -> None:
    if (failing := errors > 1e-6 * values + 1e-13 * values[0]).any():
        most = int(failing.argmax())
        raise RoundingError(
            f"this model's sums were multiplied in float32 and hold k = {most} at most, not {len(values)}: lower k, "
            "update it where its inputs can be read again, or fit it again with precision='float64'"
        )


def finished(components: Floats, values: Floats, errors: Floats) -> Solution:
    """With signs fixed, and float64's own rounding added to the errors."""
    return Solution(fix_signs(components), values, errors + 1e-14 * values[0])


def padded(found: Eigen, count: int) -> Eigen:
    """With zero pairs up to `count`, for a caller that makes the vectors orthonormal afterwards."""
    if (extra := count - len(found.values)) <= 0:
        return found
    values, errors = (np.pad(each, (0, extra)) for each in (found.values, found.errors))
    return Eigen(values, np.pad(found.vectors, ((0, extra), (0, 0))), errors)


def check_range(moments: Moments, settings: Settings) -> None:
    """Refuse values whose squares overflow, or would vanish and be taken for constant."""
    check_finite(np.array([moments.squares.sum(), settings.total(moments)]))
    sizes = np.maximum(np.abs(moments.anchor) + np.abs(moments.offset), np.sqrt(moments.squares))
    sizes = sizes if settings.standardize else sizes.max(keepdims=True)
    if ((sizes > 0) & (sizes < 1e-140)).any():
        raise DataError("the values are too small: their squares vanish in float64. Scale them up first")
