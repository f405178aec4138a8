"""Which types of value can be analysed, and what each is read as."""

from typing import Any

import numpy as np

from streampca.errors import DataError

_WAYS_ROUND = {
    "c": "complex numbers: take their magnitude, or put the real and imaginary parts side by side",
    "V": "records with several fields: pick the numeric fields (numpy.lib.recfunctions.structured_to_unstructured)",
    "O": "Python objects, not numbers: convert them with .astype(float)",
    **dict.fromkeys("SUT", "strings, not numbers: convert them with .astype(float)"),
    **dict.fromkeys("Mm", "dates or durations, not numbers: convert them to seconds"),
}


def decoded_dtype(stored: np.dtype[Any], name: str) -> np.dtype[Any]:
    """Return the native type that values of type `stored` are read as. Refuse types that are not real numbers."""
    if stored.kind == "f":
        return np.dtype(np.float32 if stored.itemsize <= 4 else np.float64)
    if stored.kind in "iu":
        return stored if stored.isnative else stored.newbyteorder("=")
    if stored.kind == "b":
        return np.dtype(np.uint8)
    raise DataError(f"{name} holds {_WAYS_ROUND.get(stored.kind, f'{stored}, not real numbers: convert it to float')}")
