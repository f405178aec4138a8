"""What every solver is given and returns, and the steps that they share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streampca.costs import Cost
from streampca.errors import AccuracyError, DataError, UsageError
from streampca.execution.reader import Reader
from streampca.matrix.matrix import Matrix
from streampca.model import RULES, Settings, Solution, counted_samples, kept_weights
from streampca.numerics import rank
from streampca.numerics.basis import fix_signs
from streampca.numerics.eigen import Symmetric, eigen_cost, largest, spectrum_bytes
from streampca.numerics.factor import Factor
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import SMALLEST, Moments, check_finite
from streampca.numerics.products import FLOAT32_SQUARES, Precision, Shifted, exact_rows
from streampca.numerics.rounding import PROBES, float32_margin, variance_tolerance
from streampca.numerics.scatter import Scatter
from streampca.numerics.workspace import Floats
from streampca.system.blas import blas_threads, threads_for

FLOP32, FLOP64 = 1e-11, 2e-11
"""Seconds on one core."""
FIRST_GUESS = 32
"""How many components are tried first for a fraction of the variance."""
_WORTH_ROUNDING = 2e9  # multiplications; fewer take less time than finding out whether float32 would do
_PILOT = 384
_NARROWEST = 48  # below this size, measuring the error costs what float32 saves
_LONG_EXACT_SUM = 1536  # rows; exact sums as long as this are as fast as rounded ones with their probes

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

    @property
    def is_centred_late(self) -> bool:
        """Whether columns are only shifted near their means, which is cheaper, and centred on the samples' side."""
        return self.settings.center and not self.settings.standardize and not self.matrix.weighted

    @property
    def feature_weights(self) -> Floats | None:
        """Those that standardising must put back."""
        return kept_weights(self.matrix.features) if self.settings.standardize else None

    def may_round(self, size: int) -> bool:
        """Whether float32 is worth trying, for `size` multiplications a value."""
        worthwhile = size >= _NARROWEST and self.matrix.rows * self.matrix.columns * (size + 32) > _WORTH_ROUNDING
        partial = isinstance(self.settings.n_components, int | float) and self.count < self.most
        return self.rounding and self.settings.precision == "auto" and partial and worthwhile


class Solver(Protocol):
    """A module. `summarize` and `solve` are apart so that summaries can be merged, and solved when they are needed."""

    def costs_of(self, problem: Problem, room: float) -> list[Cost]:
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
    """For products of `size` × `size`, judged from a sample of the first piece."""
    settings, matrix = problem.settings, problem.matrix
    if settings.precision == "float64":
        return Precision("float64")
    on_workers = reader.engine.client is not None and matrix.runs[0].header.location is None
    if not problem.may_round(size) or on_workers:
        return Precision("exact")
    piece, by_rows = reader.first_piece(), reader.blocks.by_rows
    step = -(-piece.values.shape[not by_rows] // max(_PILOT, 2 * problem.count))
    values = piece.values[::step] if by_rows else piece.values[:, ::step]
    sample, spreads = values - Shifted.roughly(values, axis=0).shift.astype(np.float64) * settings.center, None
    if not np.isfinite(sample).all():
        return Precision("exact")
    whole_numbers = values.dtype.kind != "f" and (by_rows or problem.is_centred_late)
    if whole_numbers and exact_rows(np.square(sample).mean(axis=int(not by_rows)).max()) >= _LONG_EXACT_SUM:
        return Precision("exact")
    few_bits = not (np.ldexp(np.frexp(sample)[0], 16) % 1).any()  # counts, though perhaps scaled and stored as floats
    if settings.standardize:
        spreads = sample.std(axis=0)
        varying = spreads[spreads > 0]
        if not (len(varying) and FLOAT32_SQUARES[0] < varying.min() ** 2 <= varying.max() ** 2 < FLOAT32_SQUARES[1]):
            return Precision("exact")
        sample /= np.where(spreads > 0, spreads, np.inf)
        spreads = np.where(spreads > 0, spreads, np.median(varying))
    assert isinstance(settings.n_components, int | float)
    leeway = 1 if by_rows else 3  # the last pass over columns mends the variances
    lines, sample = (matrix.rows, sample) if by_rows else (matrix.columns, sample.T)
    with blas_threads(1):
        margin = float32_margin(sample, settings.n_components, lines, leeway)
    if margin < 1:
        return Precision("exact")
    if not by_rows:  # the columns come standardised, and these products are too large for the extras to count
        return Precision("rounded", own_squares=True)
    in_turn = margin > 1.25 * math.sqrt(PROBES)
    return Precision("rounded", spreads, own_squares=settings.standardize or few_bits, probes_in_turn=in_turn)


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
    return Eigen(found.values[:count], found.vectors[:count].copy(), found.errors[:count], float(found.values[count]))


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


def check_rounding(values: Floats, errors: Floats, residuals: Floats) -> None:
    if (failing := np.maximum(errors, residuals / 10) > variance_tolerance(values)).any():
        most = int(failing.argmax())
        raise RoundingError(
            f"this model's sums were multiplied in float32 and hold k = {most} at most, not {len(values)}: lower k, "
            "update it where its inputs can be read again, or fit it again with precision='float64'"
        )


def float64_errors(values: Floats) -> Floats:
    """What float64 may lose in the eigensolver, and in long sums of equal terms, which all round one way."""
    errors: Floats = 2e-14 * values[0] + 1e-11 * values
    return errors


def finished(components: Floats, values: Floats, errors: Floats, scale: Floats | None) -> Solution:
    """With signs fixed, and float64's own rounding added to the errors."""
    return Solution(fix_signs(components), values, errors + float64_errors(values), scale)


def padded(found: Eigen, count: int) -> Eigen:
    """With zero pairs up to `count`, for a caller that makes the vectors orthonormal afterwards."""
    if (extra := count - len(found.values)) <= 0:
        return found
    values, errors = (np.pad(each, (0, extra)) for each in (found.values, found.errors))
    return Eigen(values, np.pad(found.vectors, ((0, extra), (0, 0))), errors)


def check_range(moments: Moments, problem: Problem) -> None:
    """Refuse values whose squares overflow, or would vanish and be taken for constant."""
    settings = problem.settings
    total = settings.total(moments, settings.scale(moments, problem.feature_weights))
    check_finite(np.array([moments.squares.sum(), total]))
    sizes = np.maximum(np.abs(moments.anchor) + np.abs(moments.offset), np.sqrt(moments.squares))
    sizes = sizes if settings.standardize else sizes.max(keepdims=True)
    if ((sizes > 0) & (sizes < SMALLEST)).any():
        raise DataError("the values are too small: their squares vanish in float64. Scale them up first")
