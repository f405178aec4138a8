"""The contract that every format meets: an `Array` has a `Header`, and reads any box of its values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Shape
from streampca.errors import DataError
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.model import Coordinate

MAX_POSITIONS = 1 << 24
"""The longest list that is allocated on a header's word alone, since a damaged header may claim any size."""
_TYPE_REMEDIES = {
    "c": "complex numbers: take their magnitude, or put the real and imaginary parts side by side",
    "V": "records with several fields: pick the numeric fields (numpy.lib.recfunctions.structured_to_unstructured)",
    "O": "Python objects, not numbers: convert them with .astype(float)",
    **dict.fromkeys("SUT", "strings, not numbers: convert them with .astype(float)"),
    **dict.fromkeys("Mm", "dates or durations, not numbers: convert them to seconds"),
}


@dataclass(frozen=True, kw_only=True)
class Header:
    """What is known of an array without reading its values."""

    name: str
    """What messages call it: the path as the user gave it, and the dataset. Never a URL's secret part."""
    shape: Shape
    dtype: np.dtype[Any]
    """The type of the decoded values: a native integer or float. Booleans are read as uint8, fill values as NaN."""
    chunks: Shape
    """The shape of what must be decoded whole to get one value. All ones where any value can be read alone."""
    edges: tuple[Shape, ...] = ()
    """Where chunks start along each axis, if they differ in size; `chunks` is then the largest."""
    order: Shape
    """The axes as stored, slowest first: (0, 1, ...) for C order."""
    axes: tuple[str | None, ...]
    """The name of each axis, where the file gives one."""
    time: int | None = None
    """The axis that the format itself says is time."""
    location: str | None = None
    """The absolute path, or the URL less its secret part, that opens it again. None for an array in memory."""
    dataset: str | None = None
    """Which of the arrays at `location` it is, if there may be several."""
    members: tuple[str, ...] = ()
    """Other files that hold its values: a stack's frames, a virtual dataset's sources."""
    geometry: Mapping[str, Any] = field(default_factory=dict)
    """Strict JSON that places the other axes in space, so that maps can be exported."""
    read_cost: float = costs.READ
    """Roughly the seconds that one core takes for a decoded byte. Zero for a NumPy array in memory."""
    read_memory: int = 0
    """The bytes that one call of `read` may hold besides `out`, whatever the box."""
    sequential: bool = False
    """Whether it is one compressed stream. Boxes should then rise along `order[0]`: going back decodes it again."""
    fill: float | None = None
    """What is read where nothing has been written yet. None where the array cannot be sized ahead of its data."""


class Array(ABC):
    """A picklable description of an N-d array, not a handle. Any number of threads may read it at once."""

    header: Header

    @abstractmethod
    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        """Return the decoded values in `box`: either `out`, filled, or a view that the caller must not change.

        `out` has the box's shape and the header's dtype. It is fastest when laid out by `allocate`, but may be any
        strided view. Damage raises `DataError`.
        """

    def verify(self) -> None:
        """Check a checksum that covers the whole array, unless that is done. Damage raises `DataError`.

        Reading the array's last value does this too, so it is for a caller that stops before that value.
        """
        return

    def with_gaps(self) -> "Array":
        """Return the array to use where missing values are expected.

        That is this one, unless it holds integers of which a search finds some to be missing. They are then read as
        floats.
        """
        return self

    def as_type(self, dtype: str) -> "Array":
        """Return the same values as `dtype`, if that is the other type that `with_gaps` can choose. Else this array."""
        return self

    def stored_chunks(self) -> StoredChunks | None:
        """Return which chunks have been written, or None if all of them have."""
        return None

    def stored(self, axis: int) -> NDArray[np.int64] | None:
        """Count the stored chunks at each chunk position along `axis`. Return None if every chunk is stored."""
        if (stored := self.stored_chunks()) is None:
            return None
        header, step = self.header, self.header.chunks[axis]
        if (length := -(-header.shape[axis] // step)) > MAX_POSITIONS:
            raise DataError(
                f"{header.name}: its header claims the shape {header.shape}, but not all of that is stored. "
                "Resize it to what has been written"
            )
        changes, positions = np.zeros(length + 1, np.int64), stored.positions[:, axis]
        np.add.at(changes, stored.start(axis, positions) // step, 1)
        np.add.at(changes, -(-stored.start(axis, positions + 1) // step), -1)
        return np.cumsum(changes, out=changes)[:-1]

    def coordinate(self, axis: int) -> Coordinate | None:
        """Return the labels along `axis`, such as the time of each frame, or None if the file has none."""
        return None

    def stamp(self) -> str | None:
        """Return a summary of its files' present sizes and modification times, or None if there are no such files.

        As long as the stamp stays the same, so do the values.
        """
        return None


def reaches_end(box: Box, shape: Shape) -> bool:
    """Whether `box` holds the last value of an array. Exactly one box of a pass does, however the array is cut."""
    return all(part.stop == size for part, size in zip(box, shape, strict=True))


def allocate(header: Header, shape: Shape, buffer: NDArray[np.uint8] | None = None) -> NDArray[Any]:
    """Return an empty array of `shape` with its axes laid out as they are stored, in `buffer` if one is given."""
    stored = np.ndarray([shape[axis] for axis in header.order], header.dtype, buffer)
    return stored.transpose([header.order.index(axis) for axis in range(len(shape))])


def decoded_dtype(stored: np.dtype[Any], name: str) -> np.dtype[Any]:
    """Return the native type that values of type `stored` are read as. Refuse types that are not real numbers."""
    if stored.kind == "f":
        return np.dtype(np.float32 if stored.itemsize <= 4 else np.float64)
    if stored.kind in "iu":
        return stored if stored.isnative else stored.newbyteorder("=")
    if stored.kind == "b":
        return np.dtype(np.uint8)
    raise DataError(
        f"{name} holds {_TYPE_REMEDIES.get(stored.kind, f'{stored}, not real numbers: convert it to float')}"
    )
