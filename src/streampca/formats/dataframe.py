"""pandas DataFrames and Series."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats import memory
from streampca.formats.base import Array
from streampca.formats.labelled import Labelled
from streampca.formats.sliced import Sliced
from streampca.model import Coordinate

_NAME = "the DataFrame"


class Columns(Sliced):
    """Converts a box at a time: converting a frame whole would copy it."""

    def fetch(self, box: Box) -> NDArray[Any]:
        return _values(self.source.iloc[box], self.header.dtype)


def wrap(table: Any) -> Array:
    if table.ndim == 1:
        return memory.wrap(
            _values(table, _common_dtype({getattr(table, "name", 0): table.dtype}.items())), "the Series"
        )
    dtype = _common_dtype(table.dtypes.items())
    columns = Columns(table, _NAME, dtype, chunks=(1, 1), order=(1, 0), cost=0.5e-9)
    names = np.asarray(table.columns)
    labels = names if names.dtype.kind in "iuf" else np.array([str(name) for name in table.columns], str)
    return Labelled(columns, (None, None), {1: Coordinate(labels)})


def _common_dtype(columns: Any) -> np.dtype[Any]:
    dtypes = set()
    for name, dtype in columns:
        if dtype.kind not in "biuf":
            raise DataError(
                f"column {name!r} of {_NAME} holds {dtype}, not real numbers: "
                "drop it, or keep only the numbers with .select_dtypes('number')"
            )
        dtypes.add(dtype if isinstance(dtype, np.dtype) else np.dtype(np.float64))  # the others can hold NA
    return np.result_type(np.uint8 if not dtypes else np.bool_, *dtypes)


def _values(table: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    values: NDArray[Any] = table.to_numpy(dtype)
    return values
