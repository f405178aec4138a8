"""An array stored in one piece in a file, as .npy, raw binary, NIfTI, CIFTI and MGH all store it."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape
from streampca.errors import DataError
from streampca.formats.base import Array, Header, decoded_dtype
from streampca.formats.binary import box_io
from streampca.formats.files import check_length, explained, opened, stamp_of
from streampca.formats.geometry import WORLD_AXES
from streampca.model import Coordinate


@dataclass(frozen=True)
class ByteLayout:
    """Where an array's values lie in a file, and how they are decoded."""

    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    fortran: bool = False
    slope: float = 1.0
    intercept: float = 0.0

    @property
    def end(self) -> int:
        """The offset of the byte after the last value."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @property
    def scaled(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)

    def as_stored(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        """Reorder `items`, one for each axis, so that the axis that varies slowest in the file comes first."""
        return items[::-1] if self.fortran else items

    def scale(self, values: NDArray[Any]) -> None:
        """Apply the slope and the intercept to `values` in place."""
        if self.slope != 1:
            values *= self.slope
        if self.intercept != 0:
            values += self.intercept

    def header(self, path: str, **fields: Any) -> Header:
        """Build the header of this array in the file at `path`. `fields` add to what the layout implies."""
        name, rank = fields.get("name", path), len(self.shape)
        dtype = decoded_dtype(self.dtype, name)
        if not rank:
            raise DataError(f"{name} holds a single number: give an array of samples and features")
        if min(self.shape) < 0 or self.offset < 0:
            raise DataError(f"{name} is damaged: its header gives the shape {self.shape} at byte {self.offset}")
        implied: dict[str, Any] = {
            "name": name,
            "shape": self.shape,
            "dtype": np.dtype(np.float64) if self.scaled else dtype,
            "chunks": (1,) * rank,
            "order": self.as_stored(tuple(range(rank))),
            "axes": (None,) * rank,
            "location": os.path.abspath(path),
            "read_memory": box_io.STAGING_BYTES,
        }
        return Header(**implied | fields)


def even_steps(header: Header, axis: int, start: float = 0.0) -> Coordinate | None:
    """Return evenly spaced labels for an axis whose spacing is known. None if it is not, or an affine places it."""
    geometry, name = header.geometry, header.axes[axis]
    if name not in geometry.get("spacing", ()) or ("affine" in geometry and name in WORLD_AXES):
        return None
    unit = geometry["units"].get(name)
    return Coordinate(
        start + np.arange(header.shape[axis]) * geometry["spacing"][name], {"units": unit} if unit else {}
    )


class FileArray(Array):
    """An array in one local file."""

    def __init__(self, path: str, layout: ByteLayout, **fields: Any) -> None:
        self.header, self.layout = layout.header(path, **fields), layout
        self.location = os.path.abspath(path)

    def coordinate(self, axis: int) -> Coordinate | None:
        return even_steps(self.header, axis)

    def stamp(self) -> str | None:
        return stamp_of(self.location)


class UncompressedArray(FileArray):
    """An uncompressed array in a file, of which any box is read directly."""

    def __init__(self, path: str, layout: ByteLayout, **fields: Any) -> None:
        super().__init__(path, layout, **fields)
        with explained(path):
            check_length(self.header.name, layout.end, os.path.getsize(path))

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        layout = self.layout
        with opened(self.location, self.header.name) as descriptor:
            box_io.read_box(
                descriptor,
                layout.offset,
                layout.as_stored(layout.shape),
                layout.dtype,
                layout.as_stored(box),
                out.transpose(self.header.order),
            )
        layout.scale(out)
        return out
