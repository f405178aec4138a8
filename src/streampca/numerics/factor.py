"""The low-rank summary: rows F with FᵀF the scatter, less what had to be discarded to keep them few."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.basis import mix_in_place
from streampca.numerics.moments import Moments, check_finite
from streampca.numerics.workspace import Floats, Workspace

_COLUMNS = 1024
_FLOAT32_ERROR = 4e-6  # of the largest eigenvalue: generous, since it goes into a bound
_FLOAT32_WHEN_LOSING = 1e-5


def capacity(rank: int, features: int) -> int:
    """How many rows are held at most. A factor that keeps everything is cheapest to reduce in long stretches."""
    return rank + 2 + (max(rank, 32) if rank < features else max(2 * rank, 2**18 // features))


def inverse_deviations(squares: Floats, weights: Floats | None = None) -> Floats:
    """What brings each feature's sum of squares to 1, or to the square of its weight; and a constant feature to 0."""
    sizes = 1 if weights is None else np.abs(weights)
    inverse: Floats = np.divide(sizes, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)
    return inverse


@dataclass
class Factor:
    moments: Moments
    rows: Floats
    """In the data's own units, even when standardising: the deviations keep changing as data comes."""
    rank: int
    center: bool
    standardize: bool
    weights: Floats | None
    """Of the standardised features."""
    lost: float
    """A bound on the spectral norm of what was discarded."""
    lost_scale: Floats | None
    """When standardising, the scale that `lost` was measured under."""
    losing: bool = True
    """Whether truncation has been losing so much more than float32 would that float32 is worth trying."""

    def __post_init__(self) -> None:
        self._room: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_room": None}

    @classmethod
    def empty(cls, features: int, rank: int, *, center: bool, standardize: bool, weights: Floats | None = None) -> Self:
        nothing = np.empty((0, features))
        return cls(Moments.empty(features), nothing, min(rank, features), center, standardize, weights, 0.0, None)

    def add(self, values: NDArray[Any], weights: Floats | None, workspace: Workspace) -> None:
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

    def merge(self, other: "Factor", workspace: Workspace) -> None:
        between = self.moments.merge(other.moments)
        self._lose(other.bound(self.scale()))
        self.add_rows(other.rows, workspace)
        if self.center:
            self.add_rows(between[None], workspace)

    def bound(self, scale: Floats | None) -> float:
        """`lost`, under another scale. A feature that had none then was constant, and has lost nothing."""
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
        """Keep `rank` rows."""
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
        self.moments.forget_samples(workspace)

    def _truncate(self, workspace: Workspace) -> None:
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
