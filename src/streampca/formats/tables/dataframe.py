"""pandas DataFrames and Series."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.objects import numpy_array
from streampca.formats.objects.adapters import AnnotatedArray, LazyArray
from streampca.model import Coordinate

_NAME = "the DataFrame"


class PandasArray(LazyArray):
    """A pandas DataFrame. It is converted a box at a time, since converting it whole would copy it."""

    def fetch(self, box: Box) -> NDArray[Any]:
        return _values(self.source.iloc[box], self.header.dtype)


def wrap(table: Any) -> Array:
    if not hasattr(table, "to_numpy") or not hasattr(table, "ndim"):
        raise DataError(f"a pandas {type(table).__name__} is not a table: give a DataFrame")
    if table.ndim == 1:
        return numpy_array.wrap(_values(table, common_dtype(table)), "the Series")
    columns = PandasArray(table, _NAME, common_dtype(table), chunks=(1, 1), order=(1, 0), cost=costs.READ_COLUMNS)
    return with_column_names(columns, table.columns)


def with_column_names(table: Array, columns: Any) -> Array:
    """Give `table` the names of its columns as the labels of its second axis."""
    names = np.asarray(columns)
    labels = names if names.dtype.kind in "iuf" else np.array([str(name) for name in columns], str)
    return AnnotatedArray(table, (None, None), {1: Coordinate(labels)})


def common_dtype(table: Any) -> np.dtype[Any]:
    """Return the type that holds every column of a DataFrame or a Series, of pandas or of Dask."""
    dtypes = set()
    columns = [(getattr(table, "name", 0), table.dtype)] if table.ndim == 1 else table.dtypes.items()
    for name, dtype in columns:
        if dtype.kind not in "biuf":
            raise DataError(
                f"column {name!r} of {_NAME} holds {dtype}, not real numbers: "
                "drop it, convert it with .astype(float), or keep only the numbers with .select_dtypes('number')"
            )
        dtypes.add(dtype if isinstance(dtype, np.dtype) else np.dtype(np.float64))  # the others can hold NA
    return np.result_type(np.uint8 if not dtypes else np.bool_, *dtypes)


def _values(table: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    values: NDArray[Any] = table.to_numpy(dtype)
    return values
