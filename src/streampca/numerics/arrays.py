"""Small helpers for arrays, and for the named sets of arrays in which summaries are stored."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
"""float64, unless a kernel is working in float32."""

Arrays = Mapping[str, NDArray[Any]]

_LONG_ROW = 4200  # NumPy copies rows of up to half its buffer of 8,192 values


def spans(length: int, step: int) -> list[slice]:
    """Slices of `step` that cover `length`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_spans(length: int, most: int, multiple: int = 1) -> list[slice]:
    """Nearly equal spans of at most `most`, whose count is a multiple of `multiple` where the length allows."""
    count = math.ceil(length / most / multiple) * multiple
    return spans(length, math.ceil(length / count)) if length else []


def folded(matrix: NDArray[Any]) -> int:
    """How many rows to lay end to end, since NumPy pays for each row of a broadcast or a sum. 1 if that cannot help."""
    fold = -(-_LONG_ROW // max(1, matrix.shape[-1]))
    return fold if matrix.ndim == 2 and fold <= len(matrix) // 8 and matrix.flags.c_contiguous else 1


def order_of(matrix: NDArray[Any]) -> Literal["C", "F"]:
    return "F" if abs(matrix.strides[0]) < abs(matrix.strides[-1]) else "C"


def slowest_first(values: NDArray[Any]) -> list[int]:
    """The axes as they lie in memory."""
    return sorted(range(values.ndim), key=lambda axis: (values.shape[axis] > 1, -abs(values.strides[axis])))


def named(values: Mapping[str, Any], prefix: str = "") -> dict[str, NDArray[Any]]:
    """Each of the `values` that is not None as an array, under `prefix` and its key."""
    return {prefix + key: np.asarray(value) for key, value in values.items() if value is not None}


def under(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """The arrays whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
