"""Headerless binary in C order, described as `int16:-1,385`."""

import math
import os
import re
from typing import Any

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError, UsageError
from streampca.formats.base import Array
from streampca.formats.binary.contiguous import ByteLayout, UncompressedArray
from streampca.formats.files import explained

# Only types that state their size: "int" and "float" mean different things in C, MATLAB and NumPy.
_TYPE = re.compile(r"([<>=|]?)(u?int(?:8|16|32|64)|float(?:16|32|64)|[iu][1248]|f[248])")
_SIZE = re.compile(r"-1|[1-9][0-9]{0,17}")
_MOST_AXES = 32


def parse(raw: str) -> tuple[np.dtype[Any], Shape]:
    """Parse `raw` into the type and the shape, in which one size may be -1."""
    kind, _, rest = raw.partition(":")
    sizes = [size.strip() for size in rest.split(",")]
    if not (match := _TYPE.fullmatch(kind.strip().lower())):
        problem = f"{kind!r} is not a type such as uint8, int16, float32 or, for big-endian, >int16"
    elif not all(map(_SIZE.fullmatch, sizes)) or sizes.count("-1") > 1 or len(sizes) > _MOST_AXES:
        problem = "the sizes must be positive whole numbers, or -1 for at most one that follows from the file's length"
    else:
        return np.dtype(match[2]).newbyteorder(match[1] or "="), tuple(map(int, sizes))  # type: ignore[arg-type]
    raise UsageError(f"raw={raw!r}: {problem}. Write TYPE:SHAPE, as in int16:-1,385")


def open_file(path: str, raw: str) -> Array:
    dtype, shape = parse(raw)
    with explained(path):
        length = os.path.getsize(path)
    unit = abs(math.prod(shape)) * dtype.itemsize
    count, left_over = divmod(length, unit)
    if left_over or (count != 1 and -1 not in shape):
        needed = f"a multiple of {unit:,}" if -1 in shape else f"{unit:,}"
        raise DataError(
            f"{path} has {length:,} bytes, but {raw} needs {needed}: check the type and the shape, "
            "and that the file is whole and has no header"
        )
    return UncompressedArray(path, ByteLayout(0, tuple(count if size == -1 else size for size in shape), dtype))
