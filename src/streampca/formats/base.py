"""The contract that every format meets."""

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
"""The longest list that is made from a header's word alone."""


@dataclass(frozen=True, kw_only=True)
class Header:
    """What is known of an array without reading its values."""

    name: str
    """For messages: the path as the user gave it, and the dataset. Never a URL's secret part."""
    shape: Shape
    dtype: np.dtype[Any]
    """Of the decoded values: a native integer or float type. Booleans are read as uint8, fill values as NaN."""
    chunks: Shape
    """What must be decoded whole to get one value. All ones where any value can be read alone."""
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
    members: tuple[str, ...] = ()
    """Other files that hold its values: a stack's frames, a virtual dataset's sources."""
    geometry: Mapping[str, Any] = field(default_factory=dict)
    """Strict JSON that places the other axes in space, so that maps can be exported."""
    read_cost: float = costs.READ
    """Roughly the seconds that one core takes for a decoded byte. Zero for a NumPy array in memory."""
    read_memory: int = 0
    """The bytes that one call of `read` may hold besides `out`, whatever the box."""
    sequential: bool = False
    """One stream: reading boxes in rising order along `order[0]` decodes it once, going back starts again."""
    fill: float | None = None
    """What is read where nothing has been written yet. None where the array cannot be sized ahead of its data."""


class Array(ABC):
    """A picklable description of an N-d array, not a handle. Any number of threads may read it at once."""

    header: Header

    @abstractmethod
    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        """The decoded values in `box`: either `out`, filled, or a view that the caller must not change.

        `out` has the box's shape and the header's dtype. It is fastest when laid out by `allocate`, but may be any
        strided view. Damage raises `DataError`.
        """

    def verify(self) -> None:
        """Check a checksum that covers the whole array, unless that is done. Damage raises `DataError`.

        Reading the array's last value does this too, so it is for a caller that stops before that value.
        """
        return

    def with_gaps(self) -> "Array":
        """The array for a caller that expects missing values. Integers may be searched, and give way to floats."""
        return self

    def as_type(self, dtype: str) -> "Array":
        """The same values as `dtype`, if only their gaps decide between that and the present type. Else this array."""
        return self

    def stored_chunks(self) -> StoredChunks | None:
        """Which chunks exist. None if all of them do."""
        return None

    def stored(self, axis: int) -> NDArray[np.int64] | None:
        """For each position of the header's chunks along `axis`, how many are stored there. None if all of them are."""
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
        return None

    def stamp(self) -> str | None:
        """Sizes and times of change as they are now: while it stays the same, so do the values. None if unknown."""
        return None


def reaches_end(box: Box, shape: Shape) -> bool:
    """Whether `box` holds the last value of an array. Exactly one box of a pass does, however the array is cut."""
    return all(part.stop == size for part, size in zip(box, shape, strict=True))


def allocate(header: Header, shape: Shape, buffer: NDArray[np.uint8] | None = None) -> NDArray[Any]:
    """An empty array of `shape`, laid out as the values are stored, in `buffer` if one is given."""
    stored = np.ndarray([shape[axis] for axis in header.order], header.dtype, buffer)
    return stored.transpose([header.order.index(axis) for axis in range(len(shape))])
