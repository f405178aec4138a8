"""The state of the solvers `sketch` and `dask-svd`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.budget import Budget
from streampca.errors import AccuracyError
from streampca.model import RULES, Settings, Solution, State, most_components
from streampca.numerics.arrays import Arrays, Floats, named, under
from streampca.numerics.basis import mix_in_place, orthonormalize
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments, check_finite, inverse_deviations
from streampca.numerics.rank import NULL, for_fraction
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum
from streampca.system.blas import threads_for

USUAL_RANK = 256
_COLUMNS = 1024
_FLOAT32_ERROR = 4e-6  # of the largest eigenvalue: generous, since it goes into a bound
_FLOAT32_WHEN_LOSING = 1e-5


def capacity(rank: int, features: int) -> int:
    """How many rows are held at most. A factor that keeps everything is cheapest to reduce in long stretches."""
    return rank + 2 + (max(rank, 32) if rank < features else max(2 * rank, 2**18 // features))


def usual_rank(settings: Settings, most: int, least: int = USUAL_RANK) -> int:
    """The rank of a sketch that the budget does not limit: four times k, and at least `least`."""
    wanted = settings.n_components
    count = wanted if isinstance(wanted, int) else spectrum.planned_count(settings, most)
    return max(count + 10, least, count * (1 if wanted is None else 4))


def factor_bytes(rank: int, features: int) -> int:
    """The size of a factor while rows are being added to it."""
    return 8 * (capacity(rank, features) + 8) * features


def solving_bytes(rank: int, features: int, count: int) -> int:
    """What finding `count` components of a factor takes, besides the factor."""
    rows = capacity(rank, features)
    decomposing = 40 * rows * rank if rank == features else 48 * rows**2
    return 8 * (count + 4) * features + decomposing + 8 * rows * min(features, 4096)


@dataclass
class FactorState(State):
    """Rows F such that FᵀF is the scatter matrix, less what had to be discarded to keep them few."""

    kind = "factor"
    merging_copies = 5  # a sketch's rank leaves room for these, so that one budget serves a model's whole life
    moments: Moments
    rows: Floats
    """F, in the data's own units, even when standardising: the deviations keep changing as data comes."""
    rank: int
    center: bool
    standardize: bool
    weights: Floats | None
    """The features' weights, when standardising."""
    lost: float
    """A bound on the spectral norm of what was discarded."""
    lost_scale: Floats | None
    """When standardising, the scale that `lost` was measured under."""
    losing: bool = True
    """Whether truncation has been losing so much more than float32 would that float32 is worth trying."""

    def __post_init__(self) -> None:
        self._room: Floats | None = None
        """The buffer of which `rows` is the start, so that adding rows copies nothing."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_room": None}

    @classmethod
    def empty(cls, features: int, rank: int, *, center: bool, standardize: bool, weights: Floats | None = None) -> Self:
        nothing = np.empty((0, features))
        return cls(Moments.empty(features), nothing, min(rank, features), center, standardize, weights, 0.0, None)

    def add(self, values: NDArray[Any], weights: Floats | None, workspace: Workspace) -> None:
        """Take in some rows of the data."""
        while len(values):
            space = self._extend(len(values) + 1, workspace)
            count = len(space) - 1
            self.moments.absorb(values[:count], None if weights is None else weights[:count], space, center=self.center)
            values, weights = values[count:], None if weights is None else weights[count:]

    def add_rows(self, rows: Floats, workspace: Workspace) -> None:
        """Add rows that are already part of the moments."""
        while len(rows):
            space = self._extend(len(rows), workspace)
            space[...], rows = rows[: len(space)], rows[len(space) :]

    def merge(self, other: Self, workspace: Workspace) -> None:
        between = self.moments.merge(other.moments)
        self._lose(other.bound(self.scale()))
        self.add_rows(other.rows, workspace)
        if self.center:
            self.add_rows(between[None], workspace)

    def bound(self, scale: Floats | None) -> float:
        """Return `lost`, converted to `scale`. A feature whose `lost_scale` is 0 was constant, and lost nothing."""
        if scale is None or self.lost_scale is None or not self.lost:
            return self.lost
        ratios = np.divide(scale, self.lost_scale, out=np.zeros_like(scale), where=self.lost_scale > 0)
        return self.lost * float(ratios.max()) ** 2

    def _lose(self, more: float) -> None:
        scale = self.scale()
        self.lost, self.lost_scale = self.bound(scale) + more, scale

    def _extend(self, wanted: int, workspace: Workspace) -> Floats:
        """Lengthen `rows` by up to `wanted`, at least two if that many are wanted, and return the new part."""
        most = capacity(self.rank, self.rows.shape[1])
        if len(self.rows) + 2 > most:
            self.reduce(workspace)
        held = len(self.rows)
        if self._room is None or self.rows.base is not self._room:
            self._room = np.empty((most, self.rows.shape[1]))
            self._room[:held] = self.rows
        self.rows = self._room[: held + wanted]
        return self.rows[held:]

    def scale(self) -> Floats | None:
        """When standardising, what gives each feature a sum of squares of 1, or of its weight squared."""
        return inverse_deviations(self.moments.squares, self.weights) if self.standardize else None

    def gram(self, dtype: type[np.floating[Any]], workspace: Workspace) -> Floats:
        """The products of the scaled rows with each other."""
        scale = self.scale()

        def part(share: slice) -> Floats:
            total = np.zeros((len(self.rows),) * 2)
            for start in range(share.start, share.stop, 4 * _COLUMNS):
                columns = slice(start, min(start + 4 * _COLUMNS, share.stop))
                tile = self.rows[:, columns] if scale is None else self.rows[:, columns] * scale[columns]
                tile = tile.astype(dtype, copy=False)
                total += tile @ tile.T
            return total

        width = self.rows.shape[1]
        gram: Floats = sum(workspace.each(part, workspace.shares(width, width)), np.zeros(()))
        return gram

    def reduce(self, workspace: Workspace) -> None:
        """Compress the rows to `rank` of them."""
        if len(self.rows) <= self.rank:
            return
        if self.rank == self.rows.shape[1]:
            self.rows[: self.rank] = np.linalg.qr(self.rows, mode="r")
        else:
            self._truncate(workspace)
        self.rows = self.rows[: self.rank]

    def forget_samples(self, workspace: Workspace) -> None:
        """Turn the rows to their principal axes, which depend on the scatter alone, and give up the room for more.

        A factor that has discarded nothing so far stays exact.
        """
        is_wide = self.rank < self.rows.shape[1]
        if is_wide and self.lost and len(self.rows) > self.rank:
            self.reduce(workspace)  # which turns them too
        elif len(self.rows):
            if not is_wide:
                self.reduce(workspace)  # by QR, which leaves a row as it is for each constant feature
            check_finite(gram := self.gram(np.float64, workspace))
            mix_in_place(np.linalg.eigh(gram)[1].T[::-1].copy(), self.rows)
        if self.lost:
            self.rows, self._room = self.rows.copy(), None
        self.moments.forget_samples()

    def _truncate(self, workspace: Workspace) -> None:
        """Turn the rows so that the first `rank` are the leading directions, and add the rest to `lost`."""
        # Any orthonormal mixing of the rows leaves a positive semidefinite remainder, so the bound is a true one.
        squares = self.moments.squares[self.moments.squares > 0]
        in_range = len(squares) and squares.min() > 1e-20 and (squares + self.moments.mean.max() ** 2).max() < 1e30
        dtype: type[np.floating[Any]]
        for dtype in (np.float32, np.float64) if self.losing and in_range else (np.float64,):
            gram = self.gram(dtype, workspace)
            if dtype is np.float32 and not np.isfinite(gram).all():
                continue
            check_finite(gram)
            values, vectors = np.linalg.eigh(gram)
            discarded = max(0.0, float(values[-self.rank - 1]))
            self.losing = discarded > _FLOAT32_WHEN_LOSING * float(values[-1])
            if self.losing:
                break
        rounding = _FLOAT32_ERROR * float(values[-1]) if dtype is np.float32 else 0.0
        self._lose(discarded + rounding)
        mixing = np.ascontiguousarray(vectors[:, : -self.rank - 1 : -1].T, dtype)

        def mix(columns: slice) -> None:
            self.rows[: self.rank, columns] = mixing @ self.rows[:, columns].astype(dtype, copy=False)

        workspace.each(mix, workspace.shares(self.rows.shape[1], _COLUMNS))

    def solve(self, settings: Settings, weights: Floats | None, budget: Budget, *, checked: bool = True) -> Solution:
        with threads_for(self.rows.size * min(self.rows.shape)):
            return self._solve(settings, budget)

    def _solve(self, settings: Settings, budget: Budget) -> Solution:
        moments, rows, scale = self.moments, self.rows, self.scale()
        features, most = rows.shape[1], most_components(moments)
        # From the factor's own scale, which gives a standardised feature unit squares, to a solution's.
        units = settings.divisor(moments.weight) if settings.standardize else 1.0
        if self.rank == features:  # an SVD keeps the digits that squaring would lose
            budget.check("solving", solving_bytes(features, features, 0))
            _, roots, vectors = np.linalg.svd(rows if scale is None else rows * scale, full_matrices=False)
            values = roots**2
        else:
            values, mixing = np.linalg.eigh(self.gram(np.float64, Workspace()))
            values, vectors = np.maximum(values[::-1], 0), mixing.T[::-1]
        is_whole = self.bound(scale) <= NULL * values[0]
        final_scale = settings.scale(moments, self.weights)
        total = settings.total(moments, final_scale)
        count = self._count(settings, values * units, total, most, most if is_whole else min(most, self.rank))
        budget.check(f"holding {count:,} components", 8 * (count + 4) * features)
        found = Eigen(values[:count] * units, vectors[:count].copy(), np.zeros(min(count, len(values))))
        found = spectrum.padded(found, count)
        components = found.vectors
        if self.rank < features:
            components = found.vectors @ rows
            if scale is not None:
                components *= scale
        # All that was discarded together is the total less what is left, which sometimes is the tighter bound.
        discarded = max(0.0, total - float(values.sum()) * units) + 1e-5 * total * (not is_whole)
        lost = min(self.bound(scale) * units, discarded + 1e-14 * total)
        return spectrum.finished(orthonormalize(components), found.values, np.full(count, lost), final_scale)

    def _count(self, settings: Settings, values: Floats, total: float, most: int, known: int) -> int:
        """Choose k. The data has `most` components, of which the factor has the first `known`."""
        wanted = settings.n_components
        if wanted in RULES:
            if known < most:
                spectrum.refuse_rules(settings, "a sketch")
            values = np.pad(values, (0, max(0, most - len(values))))
            return spectrum.count_by_rule(settings, values, max(self.moments.weight, most), self.rows.shape[1])
        if wanted is None:
            return known
        count = (for_fraction(values[:known], total, wanted) or most) if isinstance(wanted, float) else wanted
        assert isinstance(count, int)
        if min(count, most) > known:
            raise AccuracyError(
                f"this sketch holds k = {known} at most, which is short of {wanted}: lower k, or fit again"
            )
        return min(count, most)

    def rank_for(self, settings: Settings) -> int:
        """Return the factor's rank, or a higher one if k has outgrown it. What was discarded stays in the bound."""
        wanted = settings.n_components
        if isinstance(wanted, int) and wanted > self.rank:
            return min(self.rows.shape[1], 2 * wanted)
        return self.rank

    @classmethod
    def largest_rank(cls, outline: Arrays, settings: Settings) -> int:
        rows, features = outline["rows"].shape
        return int(min(features, max(rows, usual_rank(settings, features))))

    def copy_for(self, settings: Settings) -> Self:
        return replace(super().copy_for(settings), rank=self.rank_for(settings))

    def to_arrays(self) -> Arrays:
        own = {
            "rows": self.rows,
            "rank": self.rank,
            "center": self.center,
            "standardize": self.standardize,
            "weights": self.weights,
            "lost": self.lost,
            "lost_scale": self.lost_scale,
            "losing": self.losing,
        }
        return named(self.moments.to_arrays(), "moments.") | named(own)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            Moments.from_arrays(under("moments.", arrays)),
            rows=arrays["rows"],
            rank=int(arrays["rank"]),
            center=bool(arrays["center"]),
            standardize=bool(arrays["standardize"]),
            weights=arrays.get("weights"),
            lost=float(arrays["lost"]),
            lost_scale=arrays.get("lost_scale"),
            losing=bool(arrays["losing"]),
        )

    @property
    def matrix(self) -> Floats:
        return self.rows
