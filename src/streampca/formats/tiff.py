"""TIFF stacks: plain, ImageJ, OME and BigTIFF. Pages are read by position and decoded outside any lock."""

import functools
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, whole, within
from streampca.errors import DataError, UsageError
from streampca.formats import flat
from streampca.formats.base import Array
from streampca.formats.files import explained, opened
from streampca.formats.plain import InFile, Layout
from streampca.formats.stacks import Paged
from streampca.formats.tiff_series import Series, find_series, parsed

_AXIS_NAMES = {"T": "time", "Z": "z", "C": "c", "S": "c", "Y": "y", "X": "x"}
_SECONDS_A_BYTE = {"NONE": 0.3e-9, "PACKBITS": 0.7e-9, "ZSTD": 1.5e-9, "LZW": 9e-9, "LZMA": 30e-9}
_SECONDS_A_CALL = 1e-5


class Tiff(InFile, Paged):
    def __init__(self, path: str, series: Series, dataset: str | None, **facts: Any) -> None:
        keyframe, time = series.keyframe, _time_axis(series.page_axes, series.page_shape)
        self.single_image = len(series.offsets) == 1
        self.names_time = "T" in series.page_axes
        axes = _axis_names(series.page_axes + series.plane_axes)
        self.page_axis = None
        if time is not None and not self.names_time:
            self.page_axis = axes[time] or (None if "z" in axes else "z")
            axes[time] = None  # a name would mislead either way: these pages may be a mask's slices
        layout = Layout(
            int(series.offsets[0, 0]),
            series.page_shape + series.plane_shape,
            keyframe.dtype.newbyteorder(keyframe.parent.byteorder),
        )
        name = path if dataset is None else f"{path}:{dataset}"
        geometry = series.geometry
        super().__init__(
            path, layout, name=name, dataset=dataset, axes=tuple(axes), time=time, geometry=geometry, **facts
        )
        self._page_shape, self._offsets = series.page_shape, series.offsets

    def pages(self, box: Box, out: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
        """The number of each page in `box`, and its part of `out`."""
        shape = self._page_shape
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        terms = [range(part.start * step, part.stop * step, step) for part, step in zip(box, steps, strict=False)]
        for parts, index in zip(itertools.product(*terms), np.ndindex(out.shape[: len(shape)]), strict=True):
            yield sum(parts), out[index]


class Uncompressed(Tiff):
    """Pages that are each in one piece."""

    def __init__(self, path: str, series: Series, dataset: str | None) -> None:
        super().__init__(path, series, dataset)
        self._in_one_piece = bool((np.diff(series.offsets[:, 0]) == series.keyframe.nbytes).all())

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        layout, split = self.layout, len(self._page_shape)
        with opened(self.location, self.header.name) as descriptor:
            if self._in_one_piece:
                flat.read_box(descriptor, layout.offset, layout.shape, layout.dtype, box, out)
                return out
            plane, part = layout.shape[split:], box[split:]
            direct = part == whole(plane) and out.dtype == layout.dtype and out.flags.c_contiguous
            for page, target in self.pages(box, out):
                if direct:
                    flat.read_into(descriptor, int(self._offsets[page, 0]), target.data.cast("B"))
                else:
                    flat.read_box(descriptor, int(self._offsets[page, 0]), plane, layout.dtype, part, target)
        return out


class Segmented(Tiff):
    """Pages in strips or tiles that tifffile decodes. It gives each page five axes: (planes, z, y, x, samples)."""

    def __init__(self, path: str, series: Series, dataset: str | None) -> None:
        page = series.keyframe
        self._shaped: Shape = page.shaped
        extent = (
            (page.tiledepth, page.tilelength, page.tilewidth)
            if page.is_tiled
            else (1, page.rowsperstrip, page.imagewidth)
        )
        self._tile: Shape = (1, *extent, page.shaped[-1])
        self._plane_shape, self._lengths, self._keyframe_index = series.plane_shape, series.lengths, page.index
        self._decode = _decoder(page)
        sides = iter(min(side, size) for side, size in zip(self._tile, self._shaped, strict=True) if size != 1)
        segment_bytes = math.prod(self._tile) * page.dtype.itemsize
        super().__init__(
            path,
            series,
            dataset,
            chunks=(1,) * len(series.page_shape)
            + tuple(1 if size == 1 else next(sides) for size in series.plane_shape),
            read_cost=_SECONDS_A_BYTE.get(getattr(page.compression, "name", "NONE"), 3e-9)
            + _SECONDS_A_CALL / segment_bytes,
            read_memory=int(series.lengths.max()) + 3 * segment_bytes,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_decode"}

    @functools.cached_property
    def _decode(self) -> Callable[..., Any]:
        """A closure, so it is made again after unpickling."""
        with parsed(self.location, self.header.name) as tiff:
            return _decoder(tiff.pages[self._keyframe_index].aspage())

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        # Only axes of size 1 tell a plane of ours from tifffile's five axes.
        split = len(self._page_shape)
        parts = iter(part for part, size in zip(box[split:], self._plane_shape, strict=True) if size != 1)
        segments = list(self._segments(tuple(slice(0, 1) if size == 1 else next(parts) for size in self._shaped)))
        squeezed = out[(..., *(0 if size == 1 else slice(None) for size in self._plane_shape))]
        planes = squeezed[(..., *(None if size == 1 else slice(None) for size in self._shaped))]
        name, decode = self.header.name, self._decode
        with opened(self.location, name) as descriptor:
            for page, target in self.pages(box, planes):
                offsets, lengths = self._offsets[page].tolist(), self._lengths[page].tolist()
                with explained(f"{name}, page {page + 1},", ValueError, RuntimeError, zlib.error):
                    for segment, source, place in segments:
                        data = os.pread(descriptor, lengths[segment], offsets[segment])
                        if len(data) < lengths[segment]:
                            raise EOFError("the file ends inside it")
                        target[place] = decode(data, segment)[0][source]
        return out

    def _segments(self, box: Box) -> Iterator[tuple[int, Box, Box]]:
        """Each segment of a page that meets `box`: its number, the part of it that does, and where in `box`."""
        for part in Grid(box, self._tile):
            number, source = 0, []
            for side, step, size in zip(part, self._tile, self._shaped, strict=True):
                position, start = divmod(side.start, step)
                number = number * -(-size // step) + position
                source.append(slice(start, start + side.stop - side.start))
            yield number, tuple(source[1:]), within(part, box)


def open_file(path: str, dataset: str | None) -> Array:
    arrays = list_arrays(path)
    if len(arrays) == 1:
        return arrays[0]
    for array in arrays:
        if array.header.dataset == dataset:
            return array
    listing = ", ".join(f"{array.header.dataset} {array.header.shape}" for array in arrays[:10])
    listing += f" and {len(arrays) - 10} more" if len(arrays) > 10 else ""
    if dataset is None:
        raise UsageError(f"{path} holds several series of images, {listing}: choose one by its number with `dataset`")
    raise DataError(f"{path} has no series {dataset!r}: choose among {listing}")


def list_arrays(path: str) -> list[Array]:
    found = find_series(path)
    return [
        (Uncompressed if series.keyframe.is_final and series.offsets.shape[1] == 1 else Segmented)(
            path, series, str(number) if len(found) > 1 else None
        )
        for number, series in enumerate(found)
    ]


def _decoder(page: Any) -> Callable[..., Any]:
    return functools.partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)


def _time_axis(letters: str, shape: Shape) -> int | None:
    """The axis that the file calls time, or else the only one that the pages can be time along."""
    if "T" in letters:
        return letters.index("T")
    unnamed = [axis for axis, letter in enumerate(letters) if letter not in _AXIS_NAMES]
    candidates = unnamed or list(range(len(letters)))
    if len(candidates) > 1:
        candidates = [axis for axis in candidates if shape[axis] > 1]
    return candidates[0] if len(candidates) == 1 else None


def _axis_names(letters: str) -> list[str | None]:
    names = [_AXIS_NAMES.get(letter) for letter in letters]
    return [None if name in names[:axis] else name for axis, name in enumerate(names)]
