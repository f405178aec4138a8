"""Small helpers for arrays, and for the named sets of arrays in which summaries are stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


def named(values: Mapping[str, Any], prefix: str = "") -> dict[str, NDArray[Any]]:
    """Each of the `values` that is not None as an array, under `prefix` and its key."""
    return {prefix + key: np.asarray(value) for key, value in values.items() if value is not None}


def under(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    """The arrays whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
