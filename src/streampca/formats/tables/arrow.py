"""Tables of polars and pyarrow, which slice alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, shape_of
from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.objects import numpy_array
from streampca.formats.objects.adapters import LazyArray
from streampca.formats.tables.dataframe import with_column_names

_NAME = "the table"


class ArrowArray(LazyArray):
    """A polars or pyarrow table. It is converted a box at a time, since converting it whole would copy it."""

    def fetch(self, box: Box) -> NDArray[Any]:
        values, (rows, columns) = np.empty(shape_of(box), self.header.dtype, "F"), box
        for target, number in zip(values.T, range(columns.start, columns.stop), strict=True):
            target[:] = np.asarray(_column(self.source, number).slice(rows.start, len(target)))
        return values


def wrap(table: Any) -> Array:
    if hasattr(table, "collect"):
        raise DataError(f"a {type(table).__name__} has no values yet: pass .collect(), or its batches to partial_fit")
    if len(getattr(table, "shape", ())) != 2 or not hasattr(table, "columns"):
        return numpy_array.convert(table)
    names = getattr(table, "column_names", None) or table.columns
    dtype = np.result_type(np.bool_, *(_dtype(name, _column(table, number)) for number, name in enumerate(names)))
    return with_column_names(
        ArrowArray(table, _NAME, dtype, chunks=(1, 1), order=(1, 0), cost=costs.READ_COLUMNS), names
    )


def _column(table: Any, number: int) -> Any:
    return table.column(number) if hasattr(table, "column") else table.to_series(number)


def _dtype(name: str, column: Any) -> np.dtype[Any]:
    """Return the NumPy type of a column, which is a float if the column has nulls."""
    stated = str(column.type if hasattr(column, "type") else column.dtype)
    if not stated.lower().startswith(("bool", "int", "uint", "halffloat", "float", "double")) or "128" in stated:
        raise DataError(f"column {name!r} of {_NAME} holds {stated}, not real numbers: drop it, or cast it to float")
    dtype: np.dtype[Any] = np.asarray(column.slice(0, 0)).dtype
    has_nulls = column.null_count() if callable(column.null_count) else column.null_count
    return np.dtype(np.float64) if has_nulls and dtype.kind != "f" else dtype
