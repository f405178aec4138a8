"""Arrays that span several files: stacks of one file for each time point, and what microscopes say of their files."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats.base import Array, Header, allocate
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import joint_stamp
from streampca.formats.geometry import same_geometry
from streampca.model import Coordinate

Attempt = Callable[[], AbstractContextManager[object]]
"""A function that gives a context in which to open one input. That may swallow the error, so that the rest open."""

CONTINUED = "continued"
"""The last word of `dataset` for later files of an acquisition, if their first volume began in the file before."""


class NoVolumeError(DataError):
    """Some files of an acquisition hold less than one volume."""


class PagedArray(Array):
    """An array of images, as in a TIFF, whose pages are time unless the file says what else they are."""

    is_time_point: bool
    """Whether it is one image, or its metadata says that it is one time point."""
    names_time: bool
    """Whether its metadata says which axis is time."""
    display: tuple[int, bool]
    """How its pixels are to be shown: the Orientation tag, and whether 0 is white. Inputs must agree in both."""
    parts: tuple[str, ...] = ()
    """The consecutive files of an acquisition that it consists of."""
    previous_part: str | None = None
    """The file of the same acquisition that comes before `parts`."""
    image_files: tuple[str, ...] = ()
    """All the files that its metadata lists for its image, if that has several."""
    is_piece: bool = False
    """Whether it has only those planes of a many-file image that lie in one file."""
    remarks: tuple[str, ...] = ()
    """Notes for the user on how it differs from the files that were given, such as frames that are left out."""


def is_acquisition(array: Array) -> TypeGuard[PagedArray]:
    """Whether `array` is from a recording that may go on in further files."""
    return isinstance(array, PagedArray) and bool(array.parts)


def parts_of(array: Array) -> tuple[str, ...]:
    """Return the consecutive files of an acquisition that `array` joins. Empty unless there are several."""
    return array.parts if isinstance(array, PagedArray) and len(array.parts) > 1 else ()


def spans_files(array: Array) -> bool:
    """Whether `array` is all of an image that lies in several files."""
    return isinstance(array, PagedArray) and bool(array.image_files) and not array.is_piece


def is_single_image(array: Array) -> bool:
    """Whether `array` is an image file that holds just one time point."""
    return isinstance(array, PagedArray) and array.is_time_point


def names_no_time(array: Array) -> bool:
    """Whether `array` has several pages, and no metadata that says which of them are time."""
    return isinstance(array, PagedArray) and not array.is_time_point and not array.names_time


class StackedArray(Array):
    """Arrays of one shape and geometry, each of which is one time point of a new leading axis."""

    def __init__(self, frames: Sequence[Array]) -> None:
        self._frames = list(frames)
        headers = [frame.header for frame in frames]
        first = headers[0]
        for header in headers[1:]:
            _check_agreement(first, header)
        dtypes = {header.dtype for header in headers}
        self.header = replace(
            first,
            edges=(),
            name=first.name if len(headers) == 1 else f"{first.name} to {headers[-1].name}",
            shape=(len(headers), *first.shape),
            dtype=np.result_type(*dtypes),
            chunks=(1, *(first.shape if first.sequential else first.chunks)),
            order=(0, *(axis + 1 for axis in first.order)),
            axes=("time", *_axes_within_frame(frames[0])),
            time=0,
            members=tuple(file for header in headers if header.location for file in (header.location, *header.members)),
            read_cost=max(header.read_cost for header in headers),
            read_memory=max(header.read_memory for header in headers)
            + (8 * int(np.prod(first.shape)) if len(dtypes) > 1 else 0),
            sequential=False,
            fill=None,
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        for position, frame in enumerate(self._frames[box[0]]):
            target = out[position, ...]
            values = frame.read(
                box[1:], target if frame.header.dtype == out.dtype else allocate(frame.header, target.shape)
            )
            if values is not target:
                target[...] = values
            frame.verify()  # now, while a compressed frame's stream is still where the read left it
        return out

    def stored_chunks(self) -> StoredChunks | None:
        frames, shape = [frame.stored_chunks() for frame in self._frames], self.header.shape
        if not any(frames):
            return None
        # As boxes, since the files need not be chunked alike.
        complete = StoredChunks(shape[1:], shape[1:], np.zeros((1, len(shape) - 1), np.int64))
        starts, stops = [], []
        for time, stored in enumerate(frame or complete for frame in frames):
            starts.append(np.insert(stored.corners(stored.positions), 0, time, axis=1))
            stops.append(np.insert(stored.corners(stored.positions + 1), 0, time + 1, axis=1))
        covering = StoredChunks.covering(shape, np.concatenate(starts), np.concatenate(stops))
        return covering and replace(covering, absence=next((f.absence for f in frames if f and f.absence), None))

    def coordinate(self, axis: int) -> Coordinate | None:
        return self._frames[0].coordinate(axis - 1) if axis else None

    def stamp(self) -> str | None:
        return joint_stamp([frame.stamp() for frame in self._frames])


def stack(arrays: Sequence[Array]) -> Array:
    """Join the arrays as the time points of one array."""
    return StackedArray(arrays)


def _axes_within_frame(frame: Array) -> list[str | None]:
    """Name the axes of one time point. What the frame itself took for time becomes z, or loses its name."""
    pages = "z" if names_no_time(frame) and "z" not in frame.header.axes else None
    return [
        pages if axis == frame.header.time or name in ("t", "time") else name
        for axis, name in enumerate(frame.header.axes)
    ]


def _check_agreement(first: Header, other: Header) -> None:
    if other.shape != first.shape:
        raise DataError(
            f"{other.name} has the shape {other.shape}, but {first.name} has {first.shape}: "
            "the time points of a stack must share a shape; leave out the files that do not belong"
        )
    if not same_geometry(first.geometry, other.geometry):
        raise DataError(
            f"{other.name} lies elsewhere in space than {first.name}: resample the time points to one grid first"
        )
