"""Small batches of plain rows, gathered until they are worth a pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.model import Fitted
from streampca.numerics.factor import Factor
from streampca.numerics.scatter import Scatter

_BYTES = 16 << 20
_MOST_ROWS, _WIDE_ROWS = 8192, 256
_SAFE_SQUARES = (1e-250, 1e280)


class Buffer:
    def __init__(self, rows: int, features: int, dtype: np.dtype[Any]) -> None:
        self._rows, self._count = np.empty((rows, features), dtype), 0

    @classmethod
    def after(cls, batch: object, fitted: Fitted, room: float) -> "Buffer | None":
        """One for batches like `batch`, if they are the model's rows just as they come and can wait to be added."""
        reading, features = fitted.reading, fitted.features
        plain = not (reading.per_run or reading.period or reading.bin or reading.stack) and reading.select is None
        as_rows = len(features.input_dims) > 2 or features.input_dims[1:] == features.dims
        waits = isinstance(fitted.state, Scatter | Factor) or not fitted.inputs
        if not (plain and as_rows and waits and type(batch) is np.ndarray and batch.shape[1:] == (features.size,)):
            return None
        size = features.size * batch.itemsize
        rows = int(min(_MOST_ROWS, max(_WIDE_ROWS, _BYTES // size), room / 16 // size))
        return (
            cls(rows, features.size, batch.dtype)
            if batch.dtype.char in "fdbBhHiIlL" and 2 * len(batch) <= rows
            else None
        )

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
