"""Batches of rows from `partial_fit`, which cannot be read again.

Small ones wait in a buffer until they are worth a pass. A wide model has no small state to sum them into, so it holds
them as they are.
"""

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
from streampca.execution.reader import open_reader
from streampca.matrix.matrix import Matrix, with_model_features
from streampca.matrix.pieces import Piece
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View
from streampca.model import Features, FittedModel, ReadOptions, Settings, State
from streampca.model.sharing import PART_VALUES, STREAMING_BYTES
from streampca.numerics.arrays import Floats
from streampca.numerics.moments import check_finite
from streampca.numerics.workspace import Workspace
from streampca.planning.scheduler import schedule_for
from streampca.solvers import small_batches

Batch = tuple[NDArray[Any], Floats | None]
"""Rows, (n, kept features), and their sample weights if they have any."""
_ROWS = ReadOptions(samples=(0,))
_JOINED_BYTES = 4 << 20
_BUFFER_BYTES = 16 << 20
_MOST_ROWS, _FEWEST_ROWS = 8192, 256  # in a buffer, if the budget allows
_FEW_VALUES = 512
_SAFE_SQUARES = (1e-250, 1e280)  # a batch whose sum of squares is outside these may be refused, so it cannot wait


def room_for(room: float) -> float:
    """How many bytes of rows may be held. The rest of the room is for solving them."""
    return room / 2


def joined(held: Sequence[Batch], new: Sequence[Batch]) -> tuple[Batch, ...]:
    """Both lists of batches, with small ones joined: each is an array in the stored model and a run in each pass."""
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
    """Copy out the matrix's rows, after masks and steps. Also return its features, with missing series masked."""
    engine = engine.local().using(1)

    def collect(matrix: Matrix) -> tuple[tuple[Batch, ...], Features]:
        batches: list[Batch] = []
        itemsize, lines = matrix.dtype.itemsize, max(1, 2**22 // matrix.features.size)
        schedule = schedule_for(
            matrix, Cost("rows", lines, 0, fixed_bytes=matrix.rows * matrix.columns * itemsize), engine
        )
        if matrix.overlay_bytes:  # otherwise `room_for` has left enough
            engine.budget.check("keeping these rows", schedule.bytes)
        with open_reader(matrix, schedule, engine) as reader:
            reader.map(_copy, batches.append, "keeping rows")
        return tuple(batch for batch in batches if len(batch[0])), matrix.features

    return retry_without_missing(matrix, engine, collect)


def held_runs(fitted: FittedModel) -> list[Run]:
    """The batches that a model holds, as runs of a matrix."""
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
    return (
        Matrix((with_model_features(run, features, weighted=False),), features, settled=True)
        .with_weights(weights)
        .runs[0]
    )


def _can_wait(fitted: FittedModel) -> bool:
    """Whether tables of rows mean the same when joined, and adding them later will read no input."""
    reading, features = fitted.reading, fitted.features
    plain = not (reading.per_run or reading.period or reading.bin or reading.stack) and reading.select is None
    masks_samples = features.time in features.dims and not (reading.mask is None and features.absent is None)
    as_rows = len(features.input_dims) > 2 or (features.input_dims[1:] == features.dims and not masks_samples)
    return plain and as_rows and (fitted.has_sufficient_state or not fitted.inputs)


class Buffer:
    """Rows that a model has accepted, and has yet to add."""

    def __init__(self, rows: int, features: int, dtype: np.dtype[Any], settings: Settings) -> None:
        self._rows, self._count = np.empty((rows, features), dtype), 0
        self._capacity, self._features, self._dtype = rows, features, dtype
        self._bytes, self._row_bytes = self._rows.reshape(-1).view(np.uint8).data, features * dtype.itemsize
        self._few = _FEW_VALUES // features if dtype == "<f4" else 0
        """A batch of at most this many rows is checked by its bytes. No finite float32 is out of range."""
        self._workspaces: list[Workspace] = []  # kept, since touching new memory would cost as much as the products
        self.settings = settings
        """The settings under which its rows are sure to be accepted."""
        self.parameters = tuple(vars(settings).values())
        """The same as a tuple, which is quicker to compare for each batch."""

    @classmethod
    def after(cls, batch: object, fitted: FittedModel, room: float) -> "Buffer | None":
        """A buffer for batches like `batch`, which the model has just taken, if they can wait to be added."""
        features = fitted.features.size
        if not (type(batch) is np.ndarray and batch.shape[1:] == (features,) and batch.dtype.char in "fdbBhHiIlL"):
            return None
        size = features * batch.itemsize
        rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _BUFFER_BYTES // size), room / 16 // size)
        if fitted.held:  # they will be held too, perhaps as float64
            rows = min(rows, (room_for(room) - fitted.held_bytes) // (8 * features) // 2)
        worthwhile = 2 * len(batch) <= rows and _can_wait(fitted)
        return cls(int(rows), features, batch.dtype, fitted.settings) if worthwhile else None

    def take(self, batch: object) -> bool:
        """Copy `batch` in, and return True; or return False if it needs the checks of a pass, as a NaN does."""
        if type(batch) is not np.ndarray or batch.dtype != self._dtype or batch.ndim != 2:
            return False
        count, features = batch.shape
        start, end = self._count, self._count + count
        if features != self._features or not start < end <= self._capacity:
            return False
        if count <= self._few:  # each call to NumPy would cost more than all of this
            stored = batch.tobytes()
            self._bytes[start * self._row_bytes : end * self._row_bytes] = stored
            exponents = stored[3::4]
            if 0x7F not in exponents and 0xFF not in exponents:  # so neither NaN nor infinity
                self._count = end
                return True
        target = self._rows[start:end]
        target[...] = batch
        if self._dtype.kind == "f":
            squares = float(np.vdot(target, target))
            if not (_SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] or (squares == 0 and not target.any())):
                return False
        self._count = end
        return True

    def summed_with(self, fitted: FittedModel, engine: Engine) -> State | None:
        """Return the model's state with the rows added, or None if they need a pass, as masks and weights do."""
        features, each = fitted.features, small_batches.thread_bytes(fitted.state)
        may_vanish = self.settings.standardize and self._rows.dtype == np.float64  # a pass checks each feature's range
        is_plain = features.mask is None and features.weights is None and fitted.reading.mask is None
        if each is None or may_vanish or not is_plain or self.settings != fitted.settings:
            return None
        if not (threads := min(engine.threads, int(engine.budget.room / 4 // each))):
            return None
        assert fitted.state is not None
        self._workspaces = [*self._workspaces, *(Workspace() for _ in range(threads))][:threads]
        return small_batches.with_rows(fitted.state, self.rows, self.settings, self._workspaces)

    @property
    def rows(self) -> NDArray[Any]:
        return self._rows[: self._count]

    def clear(self) -> None:
        self._count = 0
