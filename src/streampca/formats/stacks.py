"""Several arrays, each one time point of a new leading axis."""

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
"""Gives a context in which to open one input. It may swallow the error, so that the others are still opened."""

CONTINUED = "continued"
"""Ends the dataset of an acquisition's later files, if they start with the volume that began in the file before."""


class NoVolumeError(DataError):
    """Some files of an acquisition hold less than one volume."""


class Paged(Array):
    """An array of images, whose pages are time unless the file says what else they are."""

    is_time_point: bool
    """Whether it is one image, or its metadata says that it is one time point."""
    names_time: bool
    sense: tuple[int, bool]
    """How its pixels are to be shown: the Orientation tag, and whether 0 is white. Inputs must agree in both."""
    parts: tuple[str, ...] = ()
    """The consecutive files of an acquisition that it consists of."""
    previous_part: str | None = None
    """The file of that acquisition that comes before those."""
    image_files: tuple[str, ...] = ()
    """All the files that its metadata lists for its image, if that has several."""
    is_piece: bool = False
    """Whether it is just the planes of that image that one file has."""
    remarks: tuple[str, ...] = ()
    """What the user must be told of how it differs from the files that were given."""


def is_acquisition(array: Array) -> TypeGuard[Paged]:
    """Whether `array` is from a recording that may go on in further files."""
    return isinstance(array, Paged) and bool(array.parts)


def parts_of(array: Array) -> tuple[str, ...]:
    """The consecutive files of an acquisition that `array` joins. Empty unless there are several."""
    return array.parts if isinstance(array, Paged) and len(array.parts) > 1 else ()


def spans_files(array: Array) -> bool:
    """Whether `array` is all of an image that lies in several files."""
    return isinstance(array, Paged) and bool(array.image_files) and not array.is_piece


def is_single_image(array: Array) -> bool:
    return isinstance(array, Paged) and array.is_time_point


def names_no_time(array: Array) -> bool:
    """Whether `array` has several pages, and no metadata that says which of them are time."""
    return isinstance(array, Paged) and not array.is_time_point and not array.names_time


class StackedArray(Array):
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
    """The arrays as the time points of one array."""
    return StackedArray(arrays)


def _axes_within_frame(frame: Array) -> list[str | None]:
    """A frame's axes, none of which is time any longer."""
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
