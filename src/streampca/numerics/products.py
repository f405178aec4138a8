"""The one heavy kernel: YᵀY summed in float64, multiplied in float32 where that is exact or allowed."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.moments import Moments, check_finite, exceeds_float64, subtract
from streampca.numerics.rank import for_fraction
from streampca.numerics.worker import Floats, Worker, even_spans, order_of, spans

Precision = Literal["float64", "exact", "rounded"]
"""`exact` uses float32 only for integers whose products it holds exactly; `rounded` also measures and keeps errors."""

ROUNDOFF = 2.0**-24
TILE = 1024  # also keeps clear of OpenBLAS's crash in a wide threaded syrk
_EXACT_BELOW = 2.0**24
_FEWEST_EXACT_ROWS = 192  # below this, summing each product in float64 costs what float32 saves
_MOST_ROUNDED_ROWS = 4096  # the longer a sum stays in float32, the more it loses
_FLOAT32_SQUARES = (1e-24, 1e36)


@dataclass(frozen=True)
class Shifted:
    """`values - shift`, not yet computed, for a shift near the mean: one a column, or one a row as (rows, 1)."""

    values: NDArray[Any]
    shift: Floats

    @classmethod
    def roughly(cls, values: NDArray[Any], axis: int) -> Self:
        """Shift by the mean of a few lines along `axis`. A constant line becomes exactly zero; integers stay whole."""
        lines = values if axis == 0 else values.T
        sample = lines[:: max(min(32, len(lines) // 4), len(lines) // 32, 1)].astype(np.float64)
        shift = sample[0] + (sample - sample[0]).mean(axis=0)
        if values.dtype.kind == "f":
            # A shift of few bits keeps scaled counts on their grid; off it, their squares all round one way.
            spread = np.ptp(sample, axis=0)
            step = np.ldexp(1.0, np.maximum(np.frexp(spread)[1] - 7, -1000))
            shift = np.where(spread > 0, np.rint(shift / step) * step, shift)
        else:
            shift = np.rint(shift)
        shift = shift.astype(np.float32) if np.can_cast(values.dtype, np.float32) else shift
        return cls(values, shift if axis == 0 else shift[:, None])

    def compute(self, dtype: type[np.floating[Any]], worker: Worker) -> Floats:
        out = worker.buffer("shifted", self.values.shape, dtype, order_of(self.values))
        shift = self.shift.astype(np.float64, copy=False) if dtype is np.float64 else self.shift
        return subtract(self.values, shift, out)

    @property
    def whole_numbers(self) -> bool:
        return self.values.dtype.kind != "f" and not exceeds_float64(self.values)

    def suits_float32(self, squares: Floats) -> bool:
        """Whether columns with these sums of squares neither overflow nor underflow."""
        if not squares.max() < _FLOAT32_SQUARES[1]:
            return False
        if self.whole_numbers or not (faint := squares < _FLOAT32_SQUARES[0]).any():
            return True
        return bool((self.values[:, faint] == (self.shift[faint] if self.shift.ndim == 1 else self.shift)).all())

    def moments(self, sums: Floats, squares: Floats) -> Moments:
        """Of the values, given the sums over each column of the shifted values and of their squares."""
        count, anchor = len(self.values), self.values[0].astype(np.float64)
        offset = (self.shift - anchor) + sums / count
        return Moments(float(count), count, anchor, offset, np.maximum(squares - sums * sums / count, 0))


def lower_tiles(size: int, threads: int) -> list[tuple[slice, slice]]:
    """Tiles that cover the lower triangle, the costly ones first so that threads finish together."""
    sides = even_spans(size, TILE if threads == 1 else min(TILE, max(128, math.ceil(size / 2 / threads**0.5))))
    return [(a, b) for i, a in enumerate(sides) for b in sides[:i]] + [(a, a) for a in sides]


def column_squares(values: Floats) -> Floats:
    """Sums of 16 squares in float32, then float64: nearly as accurate as all in float64, at a fifth of the cost."""
    body = len(values) // 16 * 16
    groups, rest = values[:body].reshape(16, -1, values.shape[1]), values[body:].astype(np.float64)
    partial = np.einsum("iaj,iaj->aj", groups, groups)
    squares: Floats = np.einsum("aj->j", partial, dtype=np.float64) + np.einsum("ij,ij->j", rest, rest)
    return squares


@dataclass
class Products:
    matrix: Floats
    """Only the lower triangle holds, until `symmetric` is called."""
    gap: Floats
    """How far the diagonal is from sums that were not rounded to float32."""
    rounded: bool = False

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros((size, size)), np.zeros(size))

    def add(self, shifted: Shifted, precision: Precision, worker: Worker) -> Floats:
        """Add the products of the shifted values, and return their column sums."""
        whole_numbers = precision != "float64" and shifted.whole_numbers
        if whole_numbers or precision == "rounded":
            values = shifted.compute(np.float32, worker)
            squares = column_squares(values)
            largest = float(squares.max())
            # By Cauchy-Schwarz no partial sum of a product exceeds the largest square.
            if whole_numbers and largest < _EXACT_BELOW:
                return self.add_rows(values, worker)
            if precision == "rounded":
                if shifted.suits_float32(squares):
                    self.rounded = True
                    self.gap -= squares + self.matrix.diagonal()
                    parts = even_spans(len(values), _MOST_ROUNDED_ROWS)
                    sums = sum((self.add_rows(values[part], worker) for part in parts), np.zeros(()))
                    self.gap += self.matrix.diagonal()
                    return sums
            elif (length := int(0.85 * len(values) * _EXACT_BELOW / largest)) >= _FEWEST_EXACT_ROWS:
                parts = even_spans(len(values), length)
                return sum((self._add_exactly(values[part], worker) for part in parts), np.zeros(()))
        return self.add_rows(shifted.compute(np.float64, worker), worker)

    def _add_exactly(self, whole_numbers: Floats, worker: Worker) -> Floats:
        fits = column_squares(whole_numbers).max() < _EXACT_BELOW
        return self.add_rows(whole_numbers if fits else whole_numbers.astype(np.float64), worker)

    def add_rows(self, rows: Floats, worker: Worker, signs: Floats | None = None) -> Floats:
        """Add each row's outer product, in the rows' own precision, and return the column sums."""
        sums: Floats = (np.ones(len(rows), rows.dtype) @ rows).astype(np.float64)
        check_finite(sums)
        signed = rows if signs is None else rows * signs[:, None]

        def add_tile(tile: tuple[slice, slice]) -> None:
            self.matrix[tile] += signed[:, tile[0]].T @ rows[:, tile[1]]

        worker.each(add_tile, lower_tiles(len(self.matrix), worker.threads))
        return sums

    def merge(self, other: "Products", worker: Worker) -> None:
        self.matrix += other.matrix
        self.gap += other.gap
        self.rounded |= other.rounded

    def symmetric(self) -> Floats:
        """The whole matrix, mirrored in place."""
        check_finite(self.matrix.diagonal())
        sides = spans(len(self.matrix), 128)
        for position, rows in enumerate(sides):
            corner = self.matrix[rows, rows]
            corner[...] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
            for columns in sides[:position]:
                self.matrix[columns, rows] = self.matrix[rows, columns].T
        return self.matrix

    def errors(self, values: Floats, vectors: Floats, diagonal: Floats, scale: Floats | None = None) -> Floats:
        """How far float32 may have moved these eigenvalues of the matrix, with `scale` applied to both its sides."""
        if not self.rounded:
            return np.zeros_like(values)
        largest_gap = np.abs(self.gap if scale is None else self.gap * scale**2).max()
        # Copies of one column round alike, so their errors add up along a component instead of cancelling.
        relative = np.divide(self.gap, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        shared = np.abs(np.einsum("kj,kj,j->k", vectors, vectors, relative))
        measured = 5 * (largest_gap + ROUNDOFF * values) + 2 * shared * values
        # With few large columns their gaps can be small by luck, so the size of a component's own columns sets a floor.
        along = np.einsum("kj,kj,j->k", vectors, vectors, diagonal if scale is None else diagonal * scale**2)
        errors: Floats = np.maximum(measured, 4 * ROUNDOFF * along)
        return errors


def float32_may_hold(sample: Floats, count: int | float, lines: int, *, whole_numbers: bool) -> bool:
    """Whether rounded products are likely to meet the promise, judged from a centred sample of the `lines` lines.

    `count` is k, or a fraction of the variance. Only time is lost if this is wrong: every solve checks the outcome.
    """
    sample = sample / (np.abs(sample).max() or 1)
    spectrum = np.linalg.eigvalsh(sample.T @ sample if len(sample) > sample.shape[1] else sample @ sample.T)[::-1]
    if isinstance(count, float):
        count = for_fraction(spectrum, float(spectrum.sum()), count) or len(spectrum) + 1
    if count > len(spectrum):
        return False
    # Each diagonal entry is off by a few roundoffs a panel of some hundred lines, and panels are independent.
    # But squares of integers round one way more often than the other, and that does not average out.
    roundoffs = 13 / math.sqrt(max(1, lines / 512)) + (1.8 if whole_numbers else 0.2)
    squares = np.einsum("ij,ij->j", sample, sample)
    return bool(ROUNDOFF * max(5 * roundoffs * squares.max(), 4 * squares.mean()) < 7e-7 * spectrum[count - 1])
