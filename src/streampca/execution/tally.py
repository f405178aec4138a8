"""What the first pass notes on its way: checksums for the record of inputs, and figures for the summary."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.execution.passes import Sums
from streampca.matrix.fingerprint import partial_hashes
from streampca.matrix.matrix import Matrix
from streampca.matrix.pieces import Piece, UndividedSeries
from streampca.numerics.arrays import Arrays, Floats, named, under
from streampca.numerics.workspace import Workspace

FEW = 16
"""A note warns if at most this many series hold most of the variance."""
_SAMPLED_VALUES = 1 << 17
_SAMPLED_ROWS = 32


def _energies(piece: Piece) -> Floats:
    """Return each row's weighted sum of squares."""
    squares: Floats = np.einsum("ij,ij->i", piece.values, piece.values)
    return squares if piece.weights is None else squares * piece.weights


@dataclass
class Tally:
    """Facts about the data that are no part of the decomposition."""

    checksums: Sums = field(default_factory=Sums)
    """By run: sums of `partial_hashes`."""
    by_run: Sums = field(default_factory=Sums)
    """By run: the count, sum and sum of squares of some rows, for a few features."""
    undivided: UndividedSeries = field(default_factory=UndividedSeries)
    constant_rows: int = 0
    row_ranges: Floats = field(default_factory=lambda: np.empty((2, 0)))
    """Each row's lowest value, negated, and its highest, where blocks are columns."""
    row_energies: Floats = field(default_factory=lambda: np.empty(0))
    """The largest few sums of squares of a row, where blocks are rows."""
    row_squares: Sums = field(default_factory=Sums)
    """Each row's sum of squares, where blocks are columns."""

    def see_tile(self, matrix: Matrix, run: int, box: Box, values: NDArray[Any], workspace: Workspace) -> None:
        """Add a tile, before masks and steps, to its run's checksums."""
        if workspace.threads == 1:
            self.checksums.add(run, partial_hashes(values, box, matrix.runs[run]))
            return

        def hashes_of(cut: Box) -> NDArray[np.uint64]:
            part = tuple(slice(b.start + c.start, b.start + c.stop) for b, c in zip(box, cut, strict=True))
            return partial_hashes(values[cut], part, matrix.runs[run])

        for hashes in workspace.each(hashes_of, workspace.cuts(values)):
            self.checksums.add(run, hashes)

    def see_piece(self, matrix: Matrix, piece: Piece) -> None:
        """Gather from a piece the figures for `core.notes`. Those about series are taken only where rows are series."""
        if piece.undivided.count:
            self.undivided += piece.undivided
        run = matrix.runs[piece.run]
        if len(matrix.runs) > 1:
            self._sample_by_run(matrix, piece)
        if run.axes.features != (run.axes.time,):
            return
        values, is_dff = piece.values, (run.reading.normalize or "").startswith("dff")
        if piece.columns is not None:
            self._widen_ranges(np.stack([-values.min(axis=1).astype(np.float64), values.max(axis=1)]))
            if is_dff:
                self.row_squares.add(0, _energies(piece))
            return
        suspects = values[(values[:, 0] == values[:, -1]) & (values[:, 0] == values[:, values.shape[1] // 2])]
        self.constant_rows += int(np.count_nonzero((suspects == suspects[:, :1]).all(axis=1)))
        if is_dff:
            self._keep_largest(_energies(piece))

    def _sample_by_run(self, matrix: Matrix, piece: Piece) -> None:
        """Add a sample of the piece's rows and columns to `by_run`."""
        step = -(-matrix.columns // max(1, min(1024, _SAMPLED_VALUES // len(matrix.runs))))
        own: slice | NDArray[np.intp]
        slots: slice | NDArray[np.intp]
        if piece.columns is None:
            parts, own, slots = [(piece.run, piece.values)], slice(None, None, step), slice(None)
        else:
            parts = list(enumerate(np.split(piece.values, np.cumsum([run.rows for run in matrix.runs[:-1]]))))
            own = np.flatnonzero(piece.columns % step == 0)
            slots = piece.columns[own] // step
        for run, values in parts:
            seen = values[:: max(1, len(values) // _SAMPLED_ROWS), own].astype(np.float64)
            sums = self.by_run.arrays.setdefault(run, np.zeros((3, -(-matrix.columns // step))))
            sums[0, slots] += len(seen)
            sums[1, slots] += seen.sum(axis=0)
            sums[2, slots] += np.einsum("ij,ij->j", seen, seen)

    def _widen_ranges(self, ranges: Floats) -> None:
        if ranges.size:
            self.row_ranges = np.maximum(self.row_ranges, ranges) if self.row_ranges.size else ranges

    def _keep_largest(self, energies: Floats) -> None:
        self.row_energies = np.sort(np.concatenate([self.row_energies, energies]))[-FEW:]

    def merge(self, other: "Tally", workspace: Workspace) -> None:
        self.checksums.merge(other.checksums, workspace)
        self.by_run.merge(other.by_run, workspace)
        self.row_squares.merge(other.row_squares, workspace)
        self.undivided += other.undivided
        self.constant_rows += other.constant_rows
        self._widen_ranges(other.row_ranges)
        self._keep_largest(other.row_energies)

    def to_arrays(self) -> Arrays:
        undivided = self.undivided
        own = {
            "undivided": [undivided.count, undivided.run, undivided.first],
            "constant_rows": self.constant_rows,
            "row_ranges": self.row_ranges,
            "row_energies": self.row_energies,
        }
        return {
            **named(own),
            **named(self.checksums.to_arrays(), "checksums."),
            **named(self.by_run.to_arrays(), "by_run."),
            **named(self.row_squares.to_arrays(), "row_squares."),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            checksums=Sums.from_arrays(under("checksums.", arrays)),
            by_run=Sums.from_arrays(under("by_run.", arrays)),
            undivided=UndividedSeries(*map(int, arrays["undivided"])),
            constant_rows=int(arrays["constant_rows"]),
            row_ranges=arrays["row_ranges"],
            row_energies=arrays["row_energies"],
            row_squares=Sums.from_arrays(under("row_squares.", arrays)),
        )

    def constant_series(self) -> int:
        """How many series are constant, where time is the features."""
        return self.constant_rows + int(np.count_nonzero(-self.row_ranges[0] == self.row_ranges[1]))

    def series_energies(self) -> Floats:
        """Sums of squares of series, among them the largest few, where time is the features under `dff`."""
        return self.row_squares.arrays.get(0, self.row_energies)

    def share_between_runs(self) -> float:
        """An estimate of how much of the variance lies between the runs' means."""
        if len(self.by_run.arrays) < 2:
            return 0.0
        counts, sums, squares = np.stack(list(self.by_run.arrays.values()), axis=1)
        rows = counts.sum(axis=0)
        total = (squares.sum(axis=0) - sums.sum(axis=0) ** 2 / rows).sum()
        inside = (squares - sums**2 / np.maximum(counts, 1)).sum()
        if rows.min() < 4 * len(counts) or not total > 1e-12 * squares.sum():
            return 0.0
        return float(1 - inside / total * (rows.min() - 1) / (rows.min() - len(counts)))
