"""Batches that are kept as they are, because a wide model has no small state to fold them into."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import formats
from streampca.boxes import Box, Grid, grow, within
from streampca.costs import Cost
from streampca.execution.engine import Engine
from streampca.execution.missing import retry_without_missing
from streampca.execution.reader import reading
from streampca.matrix.matrix import Matrix, adopting
from streampca.matrix.pieces import Piece
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View
from streampca.model import Features, FittedModel, ReadOptions
from streampca.model.sharing import PART_VALUES, STREAMING_BYTES
from streampca.numerics.moments import check_finite
from streampca.numerics.workspace import Floats, Workspace
from streampca.planning.scheduler import arrange

Batch = tuple[NDArray[Any], Floats | None]
_ROWS = ReadOptions(samples=(0,))
_JOINED_BYTES = 4 << 20


def room_for(room: float) -> float:
    """How many bytes of rows may be held. The rest of the room is for solving them."""
    return room / 2


def joined(held: Sequence[Batch], new: Sequence[Batch]) -> tuple[Batch, ...]:
    """Small batches are joined, since each is an array in the stored model and a run in every pass."""
    batches = list(held)
    for rows, weights in new:
        if batches and batches[-1][0].dtype == rows.dtype and batches[-1][0].nbytes + rows.nbytes <= _JOINED_BYTES:
            last = batches.pop()
            if weights is not None or last[1] is not None:
                weights = np.concatenate([np.ones(len(r)) if w is None else w for r, w in (last, (rows, weights))])
            rows = np.concatenate([last[0], rows])
        batches.append((rows, weights))
    return tuple(batches)


def _copy(piece: Piece, workspace: Workspace) -> Batch:
    check_finite(np.einsum("ij,ij->", piece.values, piece.values, dtype=np.float64))
    return piece.values.copy(), None if piece.weights is None else piece.weights.copy()


def rows_of(matrix: Matrix, engine: Engine) -> tuple[tuple[Batch, ...], Features]:
    """The finished rows, copied, and their features once missing series are masked."""
    engine = engine.local().using(1)

    def collect(matrix: Matrix) -> tuple[tuple[Batch, ...], Features]:
        batches: list[Batch] = []
        itemsize, lines = matrix.dtype.itemsize, max(1, 2**22 // matrix.features.size)
        way = arrange(matrix, Cost("rows", lines, 0, fixed_bytes=matrix.rows * matrix.columns * itemsize), engine)
        if matrix.overlay_bytes:  # otherwise `room_for` has left enough
            engine.budget.check("keeping these rows", way.bytes)
        with reading(matrix, way, engine, tallying=False) as reader:
            reader.map(_copy, batches.append, "keeping rows")
        return tuple(batch for batch in batches if len(batch[0])), matrix.features

    return retry_without_missing(matrix, engine, collect)


def held_runs(fitted: FittedModel) -> list[Run]:
    return [_as_run(rows, weights, fitted.features) for rows, weights in fitted.held]


class _Unmasked(formats.Array):
    """Rows of kept features, seen in the features' whole shape with 0 where masked. That is never laid out whole."""

    def __init__(self, rows: NDArray[Any], features: Features) -> None:
        self._rows, self._features = rows, features
        header = formats.wrap(np.broadcast_to(rows.flat[0], (len(rows), *features.shape))).header
        self.header = replace(
            header, order=tuple(range(len(header.shape))), read_cost=0.3e-9, read_memory=STREAMING_BYTES
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        assert self._features.mask is not None
        out[...] = 0
        for part in Grid(box, grow((1,) * len(box), out.shape, range(len(box)), PART_VALUES // len(box))):
            if (kept := self._features.mask[part[1:]]).any():
                out[within(part, box)][:, kept] = self._rows[part[0], self._features.columns_in(part[1:])]
        return out


def _as_run(rows: NDArray[Any], weights: Floats | None, features: Features) -> Run:
    array = formats.wrap(rows.reshape(-1, *features.shape)) if features.mask is None else _Unmasked(rows, features)
    run = open_run(View(array, tuple(map(range, array.header.shape))), _ROWS)
    return Matrix((adopting(run, features, weighted=False),), features, settled=True).with_weights(weights).runs[0]
