"""Means and sums of squares that merge without losing digits (Welford, Chan)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.arrays import Arrays, Floats, folded, named

SMALLEST = 1e-140
"""Below this, the squares of differences may vanish in float64."""
_FEW_ROWS = 64


class NotFiniteError(ArithmeticError):
    """A kernel met a NaN or an infinity, or overflowed. Whoever supplied the values can say where."""


def check_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise NotFiniteError


def exceeds_float64(values: NDArray[Any]) -> bool:
    """Whether these are integers that a cast would round."""
    if values.dtype.kind == "f" or values.itemsize < 8 or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > 2**53


def subtract(values: NDArray[Any], shift: Floats, out: Floats) -> Floats:
    """`values - shift`, rounded only after the subtraction."""
    if exceeds_float64(values):
        np.add((values >> 32) * 2.0**32 - shift, values & 0xFFFFFFFF, out=out, casting="same_kind")
        return out
    if values.dtype != out.dtype and np.can_cast(values.dtype, out.dtype) and shift.dtype == out.dtype:
        np.copyto(out, values)  # a plain cast and a subtraction in place beat NumPy's buffered mixed-type loop
        values = out
    if shift.ndim == 1 and out.flags.c_contiguous and (fold := folded(values)) > 1:
        body, width = len(values) // fold * fold, fold * values.shape[1]
        repeated = np.empty((fold, values.shape[1]), shift.dtype)
        repeated[...] = shift
        np.subtract(values[:body].reshape(-1, width), repeated.ravel(), out=out[:body].reshape(-1, width))
        np.subtract(values[body:], shift, out=out[body:])
    else:
        np.subtract(values, shift, out=out)
    return out


def column_sums(values: NDArray[Any]) -> Floats:
    """The sum of each column, in float64."""
    if (fold := folded(values)) > 1:
        body = len(values) // fold * fold
        partial = np.add.reduce(values[:body].reshape(-1, fold * values.shape[1]), 0, np.float64).reshape(fold, -1)
        partial[: len(values) - body] += values[body:]
        values = partial
    sums: Floats = np.einsum("ij->j", values, dtype=np.float64)
    return sums


@dataclass
class Moments:
    """The mean is `anchor + offset`, in two parts so that a large baseline cannot round the second away.

    The anchor is a row of the first block, and then a rounded mean, so that nothing saved gives a sample away.
    """

    weight: float
    rows: int
    anchor: Floats
    offset: Floats
    squares: Floats
    """Each feature's sum of squared deviations from its mean."""

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(0.0, 0, np.zeros(features), np.zeros(features), np.zeros(features))

    @classmethod
    def centre(cls, values: NDArray[Any], weights: Floats | None, out: Floats) -> Self:
        """The moments of `values`. `out` becomes their deviations, times the root of their weights."""
        anchor = values[0 if weights is None else weights.argmax()].astype(np.float64)
        subtract(values, anchor, out)
        each = np.ones(len(values)) if weights is None else weights
        weight = float(each.sum())
        offset = each @ out / weight
        subtract(out, offset, out)
        if weights is not None:
            out *= np.sqrt(weights)[:, None]
        squares = np.einsum("ij,ij->j", out, out)
        check_finite(squares)
        return cls(weight, len(values), anchor, offset, squares)

    @property
    def mean(self) -> Floats:
        return self.anchor + self.offset

    def merge(self, other: "Moments") -> Floats:
        """Take in `other`. Returns the row whose outer product is the scatter between the two means."""
        if not self.weight:
            self.anchor = other.anchor
        weight = self.weight + other.weight
        if not other.weight:
            return np.zeros_like(self.offset)
        step = (other.anchor - self.anchor) + (other.offset - self.offset)
        between: Floats = step * np.sqrt(self.weight / weight * other.weight)
        # New arrays rather than changes in place, so that `copy` is cheap and safe.
        self.offset = self.offset + step * (other.weight / weight)
        self.squares = self.squares + other.squares + between * between
        was_few, self.weight, self.rows = self.rows < _FEW_ROWS, weight, self.rows + other.rows
        if was_few:  # but values whose squares vanish must stay in sight, to be refused
            self._anchor_at(np.where((self.anchor != 0) & (np.abs(self.anchor) < SMALLEST), self.anchor, self.mean))
        return between

    def absorb(self, values: NDArray[Any], weights: Floats | None, out: Floats, *, center: bool = True) -> None:
        """Take in `values`. `out`, one row longer, becomes rows whose outer products are what they add to the scatter.

        Without `center` that is the scatter about zero.
        """
        part = Moments.centre(values, weights, out[:-1])
        between = self.merge(part)
        out[-1] = between if center else part.mean * np.sqrt(part.weight)

    def forget_samples(self) -> None:
        """Anchor the mean at its own rounded value, which is no row of the data."""
        self._anchor_at(self.mean)

    def _anchor_at(self, anchor: Floats) -> None:
        """`anchor` is the rounded mean, or the old anchor. Knuth's two-sum keeps exactly what the rounding drops."""
        moved = anchor - self.anchor
        self.anchor, self.offset = anchor, (self.anchor - (anchor - moved)) + (self.offset - moved)

    def copy(self) -> Self:
        return replace(self)

    def to_arrays(self) -> Arrays:
        counts = {"weight": self.weight, "rows": self.rows}
        return named({**counts, "anchor": self.anchor, "offset": self.offset, "squares": self.squares})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(float(arrays["weight"]), int(arrays["rows"]), arrays["anchor"], arrays["offset"], arrays["squares"])


def inverse_deviations(squares: Floats, weights: Floats | None = None) -> Floats:
    """What brings each feature's sum of squares to 1, or to the square of its weight; and a constant feature to 0."""
    sizes = 1 if weights is None else np.abs(weights)
    inverse: Floats = np.divide(sizes, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)
    return inverse
