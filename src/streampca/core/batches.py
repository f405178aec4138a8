"""Small batches of plain rows, gathered until they are worth a pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core import held
from streampca.model import FittedModel, Settings

_BYTES = 16 << 20
_MOST_ROWS, _WIDE_ROWS = 8192, 256
_SAFE_SQUARES = (1e-250, 1e280)


def _can_wait(fitted: FittedModel) -> bool:
    """Whether tables of rows mean the same when joined, and adding them later will read no input."""
    reading, features = fitted.reading, fitted.features
    plain = not (reading.per_run or reading.period or reading.bin or reading.stack) and reading.select is None
    masks_samples = features.time in features.dims and not (reading.mask is None and features.absent is None)
    as_rows = len(features.input_dims) > 2 or (features.input_dims[1:] == features.dims and not masks_samples)
    return plain and as_rows and (fitted.state_matrix is not None or not fitted.inputs)


class Buffer:
    def __init__(self, rows: int, features: int, dtype: np.dtype[Any], settings: Settings) -> None:
        self._rows, self._count = np.empty((rows, features), dtype), 0
        self.settings = settings
        """Those under which its rows are sure to be accepted."""
        self.parameters = tuple(vars(settings).values())

    @classmethod
    def after(cls, batch: object, fitted: FittedModel, room: float) -> "Buffer | None":
        """One for batches like `batch`, which the model has just taken, if they can wait to be added."""
        features = fitted.features.size
        if not (type(batch) is np.ndarray and batch.shape[1:] == (features,) and batch.dtype.char in "fdbBhHiIlL"):
            return None
        size = features * batch.itemsize
        rows = min(_MOST_ROWS, max(_WIDE_ROWS, _BYTES // size), room / 16 // size)
        if fitted.held:  # they will be held too, perhaps as float64
            rows = min(rows, (held.room_for(room) - fitted.held_bytes) // (8 * features) // 2)
        worthwhile = 2 * len(batch) <= rows and _can_wait(fitted)
        return cls(int(rows), features, batch.dtype, fitted.settings) if worthwhile else None

    def take(self, batch: object) -> bool:
        """Whether it has. What it leaves, a NaN for instance, must go the long way, which says what is wrong."""
        rows = self._rows
        if type(batch) is not np.ndarray or batch.dtype != rows.dtype or batch.shape[1:] != rows.shape[1:]:
            return False
        end = self._count + len(batch)
        if not self._count < end <= len(rows):
            return False
        target = rows[self._count : end]
        target[...] = batch
        if rows.dtype.kind == "f":
            squares = float(np.vdot(target, target))
            if not (_SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] or (squares == 0 and not target.any())):
                return False
        self._count = end
        return True

    @property
    def rows(self) -> NDArray[Any]:
        return self._rows[: self._count]

    def clear(self) -> None:
        self._count = 0
