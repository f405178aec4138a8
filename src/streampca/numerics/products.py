"""The one heavy kernel: YᵀY summed in float64, multiplied in float32 where that is exact or allowed."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.arrays import Arrays, Floats, even_spans, named, order_of, spans, under
from streampca.numerics.moments import Moments, check_finite, column_sums, exceeds_float64, subtract
from streampca.numerics.rounding import Rounding, stack_shape
from streampca.numerics.workspace import Workspace

TILE = 1024  # also keeps clear of OpenBLAS's crash in a wide threaded syrk
_EXACT_BELOW = 2.0**24
_FEWEST_EXACT_ROWS = 192  # below this, summing each product in float64 costs what float32 saves
_MOST_ROUNDED_ROWS = 4096  # the longer a sum stays in float32, the more it loses
_MOST_STACKED_VALUES = 5 << 19
_SAMPLED_ROWS = 128
FLOAT32_SQUARES = (1e-24, 1e34)


@dataclass(frozen=True, eq=False)
class Precision:
    """Where a pass multiplies in float32."""

    name: Literal["float64", "exact", "rounded"]
    """Nowhere; for integers whose products it holds exactly; or wherever it has the range, measuring the error."""
    spreads: Floats | None = None
    """Roughly each column's deviation, if the products are rounded and the columns will be standardised."""
    own_squares: bool = False
    """Whether the diagonal is summed apart, and more exactly. Squares of counts round down more often than up, and
    standardising would spread the diagonal's error to where the probes do not look."""
    probes_in_turn: bool = False
    """Whether the probes may take turns. That saves most of their time, and makes the estimate √8 times as cautious."""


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
        shift = sample[0] + np.add.reduce(sample - sample[0]) / len(sample)
        if values.dtype.kind == "f":
            # A shift of few bits keeps scaled counts on their grid; off it, their squares all round one way.
            spread = np.maximum.reduce(sample) - np.minimum.reduce(sample)
            step = np.ldexp(1.0, np.maximum(np.frexp(spread)[1] - 7, -1000))
            np.multiply(np.rint(shift / step), step, out=shift, where=spread > 0)
        else:
            shift = np.rint(shift)
        shift = shift.astype(np.float32) if np.can_cast(values.dtype, np.float32) else shift
        return cls(values, shift if axis == 0 else shift[:, None])

    def compute(self, dtype: type[np.floating[Any]], workspace: Workspace) -> Floats:
        return self._into(workspace.buffer("shifted", self.values.shape, dtype, order_of(self.values)), workspace)

    def _into(self, out: Floats, workspace: Workspace) -> Floats:
        shift = self.shift.astype(np.float64, copy=False) if out.dtype == np.float64 else self.shift
        if workspace.threads == 1:
            return subtract(self.values, shift, out)

        def compute_part(cut: tuple[slice, ...]) -> None:
            subtract(self.values[cut], shift[cut[shift.ndim == 1]], out[cut])

        workspace.each(compute_part, workspace.cuts(self.values))
        return out

    def rounded(self, workspace: Workspace, length: int = 0) -> tuple[Floats, Floats]:
        """In float32, and their column sums in float64: a mean's error gets multiplied by its distance to others.

        Rows of zeros follow, up to `length`.
        """
        count, size = self.values.shape
        is_direct = self.shift.ndim > 1 or self.shift.dtype == np.float32
        name, shape = "shifted" if is_direct else "rounded", (max(count, length), size)
        rounded = workspace.buffer(name, shape, np.float32, order_of(self.values))
        rounded[count:] = 0
        if self.shift.ndim > 1:  # shifted by row, so that the sums mean nothing
            sums = np.zeros(size)
        elif is_direct:  # float64 has digits to spare, and the shift can come off last
            sums = self._sums(workspace) - count * self.shift.astype(np.float64)
        else:
            exact = self.compute(np.float64, workspace)
            np.copyto(rounded[:count], exact, casting="same_kind")
            return rounded, np.dot(np.ones(count), exact)
        self._into(rounded[:count], workspace)
        return rounded, sums

    def _sums(self, workspace: Workspace) -> Floats:
        """The column sums of the values before the shift."""
        if workspace.threads == 1:
            return column_sums(self.values)
        sums, cuts = np.zeros(self.values.shape[1]), workspace.cuts(self.values)
        for cut, part in zip(cuts, workspace.each(lambda cut: column_sums(self.values[cut]), cuts), strict=True):
            sums[cut[1]] += part
        return sums

    def part(self, rows: slice) -> "Shifted":
        return Shifted(self.values[rows], self.shift if self.shift.ndim == 1 else self.shift[rows])

    @property
    def whole_numbers(self) -> bool:
        return self.values.dtype.kind != "f" and not exceeds_float64(self.values)

    def suits_float32(self, least: Floats, most: float) -> bool:
        """Whether columns whose sums of squares lie between these bounds neither overflow nor underflow."""
        if not most < FLOAT32_SQUARES[1]:
            return False
        if self.whole_numbers or not (faint := ~(least > FLOAT32_SQUARES[0])).any():
            return True
        return bool((self.values[:, faint] == (self.shift[faint] if self.shift.ndim == 1 else self.shift)).all())

    def moments(self, sums: Floats, squares: Floats) -> Moments:
        """Of the values, given the sums over each column of the shifted values and of their squares."""
        count, anchor = len(self.values), self.values[0].astype(np.float64)
        offset = (self.shift - anchor) + sums / count
        return Moments(float(count), count, anchor, offset, np.maximum(squares - sums * sums / count, 0))


def exact_rows(mean_square: float) -> int:
    """How many rows of integers float32 can sum the products of exactly, given their largest mean square."""
    return int(0.85 * _EXACT_BELOW / max(mean_square, 1))


@functools.lru_cache(maxsize=8)
def lower_tiles(size: int, threads: int) -> list[tuple[slice, slice]]:
    """Tiles that cover the lower triangle, the costly ones first so that threads finish together."""
    sides = even_spans(size, TILE if threads == 1 else min(TILE, max(128, math.ceil(size / 2 / threads**0.5))))
    return [(a, b) for i, a in enumerate(sides) for b in sides[:i]] + [(a, a) for a in sides]


def _tile_product(left: Floats, right: Floats) -> Floats:
    """`left.T @ right`, of matrices or of stacks of them."""
    width = right.shape[-1]
    # Rows that lie a large power of two apart compete for the same few places in the cache.
    shape = (*left.shape[:-2], left.shape[-1], width + 16 * (width % 256 == 0))
    return np.matmul(left.mT, right, out=np.empty(shape, left.dtype)[..., :width])


def column_squares(values: Floats) -> Floats:
    """Sums of 16 squares in float32, then float64: nearly as accurate as all in float64, at a fifth of the cost."""
    body = len(values) // 16 * 16
    groups, rest = values[:body].reshape(16, -1, values.shape[1]), values[body:].astype(np.float64)
    partial = np.einsum("iaj,iaj->aj", groups, groups)
    squares: Floats = np.einsum("aj->j", partial, dtype=np.float64) + np.einsum("ij,ij->j", rest, rest)
    return squares


@dataclass
class Products:
    """YᵀY, summed over blocks of rows Y."""

    matrix: Floats
    """Only the lower triangle holds, until `symmetric` is called."""
    rounding: Rounding | None = None
    """None if the products are exact."""

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros((size, size)))

    def add(self, shifted: Shifted, precision: Precision, workspace: Workspace) -> Floats:
        """Add the products of the shifted values, and return their column sums."""
        count, size = shifted.values.shape
        if precision.name == "rounded":
            parts = even_spans(count, max(_MOST_ROUNDED_ROWS, _MOST_STACKED_VALUES // size))
            return sum((self._add_rounded(shifted.part(part), precision, workspace) for part in parts), np.zeros(()))
        if precision.name == "exact" and shifted.whole_numbers:
            sample = shifted.part(slice(None, None, max(1, count // _SAMPLED_ROWS))).compute(np.float32, workspace)
            length = exact_rows(float(np.einsum("ij,ij->j", sample, sample).max()) / len(sample))
            parts = even_spans(count, length if length >= _FEWEST_EXACT_ROWS else count)
            return sum((self._add_integers(shifted.part(part), workspace) for part in parts), np.zeros(()))
        return self.add_rows(shifted.compute(np.float64, workspace), workspace)

    def _add_integers(self, shifted: Shifted, workspace: Workspace) -> Floats:
        """Add whole numbers: in float32 if they are exact there, all together or in parts, and otherwise in float64."""
        values = shifted.compute(np.float32, workspace)
        # By Cauchy-Schwarz no partial sum of a product exceeds the largest square.
        if (largest := float(column_squares(values).max())) < _EXACT_BELOW:
            return self.add_rows(values, workspace)
        if (length := exact_rows(largest / len(values))) >= _FEWEST_EXACT_ROWS:
            parts = even_spans(len(values), length)
            return sum((self._add_exactly(values[part], workspace) for part in parts), np.zeros(()))
        return self.add_rows(shifted.compute(np.float64, workspace), workspace)

    def _add_exactly(self, whole_numbers: Floats, workspace: Workspace) -> Floats:
        fits = column_squares(whole_numbers).max() < _EXACT_BELOW
        return self.add_rows(whole_numbers if fits else whole_numbers.astype(np.float64), workspace)

    def _add_rounded(self, shifted: Shifted, precision: Precision, workspace: Workspace) -> Floats:
        """Multiply a stack of short parts in float32, in one call, and add up their products in float64."""
        size, spreads = len(self.matrix), precision.spreads
        rounding = self.rounding or Rounding.empty(np.ones(size) if spreads is None else 1 / spreads)
        parts, length = stack_shape(len(shifted.values), _MOST_ROUNDED_ROWS)
        rows, sums = shifted.rounded(workspace, parts * length)
        stack = rows.reshape(parts, length, size)
        expected, energy = rounding.expected(
            stack, workspace, in_turn=precision.probes_in_turn and rounding.is_well_under_way
        )
        # The probes bound each column's sum of squares: from below by Cauchy-Schwarz, and roughly from above.
        least = np.vecdot(expected, expected) / (energy or 1)
        if not shifted.suits_float32(least, energy * max(1, rounding.scale.min() ** -2)):
            return self.add_rows(shifted.compute(np.float64, workspace), workspace)
        squares = column_squares(rows) if precision.own_squares else None
        probes = rounding.double_probes

        def add_tile(tile: tuple[slice, slice]) -> list[tuple[slice, Floats]]:
            down, across = tile
            product = _tile_product(stack[:, :, down], stack[:, :, across])
            product = product[0].astype(np.float64) if parts == 1 else np.add.reduce(product, 0, np.float64)
            if down == across and squares is not None:
                np.fill_diagonal(product, squares[down])
            self.matrix[tile] += product
            mirrored = [] if down == across else [(across, product.T @ probes[down])]
            return [(down, product @ probes[across]), *mirrored]

        found, tiles = np.zeros(probes.shape), lower_tiles(size, workspace.threads)
        for batch in spans(len(tiles), 8 * workspace.threads):  # few results wait at a time
            for part, image in itertools.chain(*workspace.each(add_tile, tiles[batch])):
                found[part] += image
        rounding.add(stack, found, expected, workspace)
        self.rounding = rounding
        return sums

    def add_rows(self, rows: Floats, workspace: Workspace, signs: Floats | None = None) -> Floats:
        """Add each row's outer product, which the rows' type must hold without loss, and return the column sums."""
        sums: Floats = np.dot(np.ones(len(rows), rows.dtype), rows).astype(np.float64)
        check_finite(sums)
        signed = rows if signs is None else rows * signs[:, None]

        def add_tile(tile: tuple[slice, slice]) -> None:
            self.matrix[tile] += _tile_product(signed[:, tile[0]], rows[:, tile[1]])

        workspace.each(add_tile, lower_tiles(len(self.matrix), workspace.threads))
        return sums

    def merge(self, other: "Products", workspace: Workspace) -> None:
        self.matrix += other.matrix
        if other.rounding:
            self.rounding = (self.rounding or Rounding.empty(other.rounding.scale)).merged(other.rounding)

    def to_arrays(self) -> Arrays:
        rounding = self.rounding.to_arrays() if self.rounding else {}
        return {"products.matrix": self.matrix, **named(rounding, "rounding.")}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        rounding = under("rounding.", arrays)
        return cls(arrays["products.matrix"], Rounding.from_arrays(rounding) if rounding else None)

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
