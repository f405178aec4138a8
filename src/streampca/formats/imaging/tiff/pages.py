"""Arrays of TIFF pages, in one file or in many. Pages are read by position, and decoded outside any lock."""

import functools
import itertools
import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, Shape, whole, within
from streampca.errors import DataError
from streampca.formats.base import MAX_POSITIONS
from streampca.formats.binary import box_io
from streampca.formats.binary.contiguous import ByteLayout, FileArray
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks
from streampca.formats.conventions.decoded import cache_tiles
from streampca.formats.files import explained, joint_stamp, opened, stamp_of
from streampca.formats.geometry import Geometry
from streampca.formats.imaging.tiff.calibration import find_calibration, has_colour_indices, no_data_of
from streampca.formats.imaging.tiff.series import NEVER_WRITTEN, PAGES, UNNAMED, PageSeries, open_tiff
from streampca.formats.stacks import PagedArray
from streampca.system.files import read_at, read_into

Targets = Iterable[tuple[int, NDArray[Any]]]
"""Numbers of pages, each with the array that a part of it is read into."""

_AXIS_NAMES = {"T": "time", "Z": "z", "C": "c", "S": "c", "Y": "y", "X": "x"}
_CALIBRATING_BYTES = 1 << 20
ABSENT = -1
"""The file number of a page that is in no file."""


class ArrangedPages(FileArray, PagedArray):
    """An array whose leading axes count pages, and whose other axes are those within a page."""

    def arrange(self, page_shape: Shape, page_axes: str, plane_axes: str) -> dict[str, Any]:
        """Note how the pages are arranged, given tifffile's letters. Returns the header's `axes` and `time`."""
        self.page_shape, self.plane_axes = page_shape, plane_axes
        self.is_time_point = math.prod(page_shape) == 1
        self.names_time = "T" in page_axes
        axes = _axis_names(page_axes + plane_axes)
        return {"axes": axes, "time": _time_axis(page_axes, page_shape)}

    def pages(self, box: Box, out: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the number of each page in `box`, and its part of `out`."""
        shape = self.page_shape
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        terms = [range(part.start * step, part.stop * step, step) for part, step in zip(box, steps, strict=False)]
        for parts, index in zip(itertools.product(*terms), np.ndindex(out.shape[: len(shape)]), strict=True):
            yield sum(parts), out[index]


class TiffArray(ArrangedPages):
    """One series of pages in one file. Its subclasses differ in how they read a page."""

    def __init__(self, path: str, series: PageSeries, dataset: str | None, **fields: Any) -> None:
        keyframe, name = series.keyframe, path if dataset is None else f"{path}:{dataset}"
        layout = ByteLayout(
            int(series.offsets[0, 0]),
            series.page_shape + series.plane_shape,
            keyframe.dtype.newbyteorder(keyframe.parent.byteorder),
        )
        fields |= self.arrange(series.page_shape, series.page_axes, series.plane_axes)
        super().__init__(path, layout, name=name, dataset=dataset, geometry=series.geometry, **fields)
        self.offsets = series.offsets
        # In ImageJ's files, 0 as white is only a way to show them.
        is_inverted = keyframe.photometric == 0 and not keyframe.parent.is_imagej
        self.display = (int(keyframe.tags.valueof("Orientation", 1)), is_inverted)
        self.has_colour_indices = has_colour_indices(keyframe)
        self._calibration = find_calibration(name, keyframe, series.plane_shape)
        if self._calibration:
            header, dtype = self.header, self._calibration.dtype
            cost = header.read_cost * header.dtype.itemsize / dtype.itemsize + costs.CALIBRATE
            memory = header.read_memory + _CALIBRATING_BYTES
            self.header = replace(header, dtype=dtype, read_cost=cost, read_memory=memory)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size:
            self.read_pages(self.pages(box, out), box[len(self.page_shape) :])
        return out

    def read_pages(self, targets: Targets, part: Box) -> None:
        """Read the same `part` of each of some pages."""
        with opened(self.location, self.header.name) as descriptor:
            read_page = self._reader(descriptor, part)
            for page, target in targets:
                read_page(page, target)
                self._calibrate(target, part)

    @abstractmethod
    def _reader(self, descriptor: int, part: Box) -> Callable[[int, NDArray[Any]], None]:
        """Return a function that reads the stored numbers in `part` of a page, given its number, into an array."""

    def _calibrate(self, values: NDArray[Any], box: Box) -> None:
        if self._calibration:
            rank = len(self.header.shape) - len(self.page_shape)
            for part, tile in cache_tiles(box, values, tuple(range(values.ndim))):
                self._calibration.apply(tile, part[-rank:])


class UncompressedTiffArray(TiffArray):
    """A series whose pages are each uncompressed and in one piece, and so are read without tifffile."""

    def __init__(self, path: str, series: PageSeries, dataset: str | None) -> None:
        super().__init__(path, series, dataset)
        self._in_one_piece = bool((np.diff(series.offsets[:, 0]) == series.keyframe.nbytes).all())

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not (self._in_one_piece and out.size):
            return super().read(box, out)
        layout = self.layout
        with opened(self.location, self.header.name) as descriptor:
            box_io.read_box(descriptor, layout.offset, layout.shape, layout.dtype, box, out)
        self._calibrate(out, box)
        return out

    def _reader(self, descriptor: int, part: Box) -> Callable[[int, NDArray[Any]], None]:
        plane, dtype, offsets = self.layout.shape[len(self.page_shape) :], self.layout.dtype, self.offsets
        is_as_stored = part == whole(plane) and self.header.dtype == dtype

        def read_page(page: int, target: NDArray[Any]) -> None:
            if is_as_stored and target.flags.c_contiguous:
                read_into(descriptor, int(offsets[page, 0]), target.data.cast("B"))
            else:
                box_io.read_box(descriptor, int(offsets[page, 0]), plane, dtype, part, target)

        return read_page


class SegmentedTiffArray(TiffArray):
    """A series in strips or tiles that tifffile decodes. It gives a page five axes: (planes, z, y, x, samples)."""

    def __init__(self, path: str, series: PageSeries, dataset: str | None) -> None:
        page = series.keyframe
        self._shaped: Shape = page.shaped
        extent = (
            (page.tiledepth, page.tilelength, page.tilewidth)
            if page.is_tiled
            else (1, page.rowsperstrip, page.imagewidth)
        )
        self._tile: Shape = (1, *extent, page.shaped[-1])
        self._plane_shape, self._lengths = series.plane_shape, series.lengths
        self._keyframe_offset, self._lacks_pages = page.offset, series.lacks_pages
        self._stored_fill = no_data_of(path, page) or 0
        self._decode = _decoder(page)
        sides = iter(min(side, size) for side, size in zip(self._tile, self._shaped, strict=True) if size != 1)
        segment_bytes = math.prod(self._tile) * page.dtype.itemsize
        super().__init__(
            path,
            series,
            dataset,
            chunks=(1,) * len(series.page_shape)
            + tuple(1 if size == 1 else next(sides) for size in series.plane_shape),
            read_cost=costs.READ_TIFF.get(getattr(page.compression, "name", "NONE"), costs.READ_OTHER_TIFF)
            + costs.TIFF_SEGMENT / segment_bytes,
            read_memory=int(series.lengths.max()) + 3 * segment_bytes,
        )
        if not series.offsets.all():
            fill = np.full((1,) * len(self._plane_shape), self._stored_fill).astype(self.header.dtype)
            self._calibrate(fill, whole(fill.shape))
            self.header = replace(self.header, fill=float(fill.item()))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_decode"}

    @functools.cached_property
    def _decode(self) -> Callable[..., Any]:
        """tifffile's decoder for these pages. It cannot be pickled, so a copy makes it again from the file."""
        with open_tiff(self.location, self.header.name, is_checked=False) as tiff:
            tiff.filehandle.seek(self._keyframe_offset)
            return _decoder(type(tiff.pages.first)(tiff, index=0))

    def stored_chunks(self) -> StoredChunks | None:
        header = self.header
        if header.fill is None:
            return None
        grid = [-(-size // step) for size, step in zip(header.shape, header.chunks, strict=True)]
        positions = np.argwhere(self.offsets.reshape(grid))
        return StoredChunks(header.shape, header.chunks, positions, NEVER_WRITTEN if self._lacks_pages else None)

    def _reader(self, descriptor: int, part: Box) -> Callable[[int, NDArray[Any]], None]:
        # Only axes of size 1 tell a plane of ours from tifffile's five axes.
        sides = iter(side for side, size in zip(part, self._plane_shape, strict=True) if size != 1)
        segments = list(self._segments(tuple(slice(0, 1) if size == 1 else next(sides) for size in self._shaped)))
        squeeze = (..., *(0 if size == 1 else slice(None) for size in self._plane_shape))
        expand = (..., *(None if size == 1 else slice(None) for size in self._shaped))
        name, decode = self.header.name, self._decode

        def read_page(page: int, target: NDArray[Any]) -> None:
            target = target[squeeze][expand]
            offsets, lengths = self.offsets[page].tolist(), self._lengths[page].tolist()
            with explained(f"{name}, page {page + 1},", ValueError, RuntimeError, zlib.error):
                for segment, source, place in segments:
                    if not offsets[segment]:
                        target[place] = self._stored_fill
                        continue
                    data = read_at(descriptor, offsets[segment], lengths[segment])
                    if len(data) < lengths[segment]:
                        raise EOFError("the file ends inside it")
                    target[place] = decode(data, segment)[0][source]

        return read_page

    def _segments(self, box: Box) -> Iterator[tuple[int, Box, Box]]:
        """Yield each strip or tile that meets `box`: its number, the part of it that does, and where in `box`."""
        for part in Grid(box, self._tile):
            number, source = 0, []
            for side, step, size in zip(part, self._tile, self._shaped, strict=True):
                position, start = divmod(side.start, step)
                number = number * -(-size // step) + position
                source.append(slice(start, start + side.stop - side.start))
            yield number, tuple(source[1:]), within(part, box)


def array_of(path: str, series: PageSeries, dataset: str | None = None) -> TiffArray:
    """Return the series as an array. Its file must still be open."""
    is_contiguous = series.keyframe.is_final and series.offsets.shape[1] == 1 and series.offsets.all()
    return (UncompressedTiffArray if is_contiguous else SegmentedTiffArray)(path, series, dataset)


def _decoder(page: Any) -> Callable[..., Any]:
    return functools.partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)


def _time_axis(letters: str, shape: Shape) -> int | None:
    """Return the axis that the file calls time, or else the only one of which it says nothing."""
    if "T" in letters:
        return letters.index("T")
    candidates = [axis for axis, letter in enumerate(letters) if letter in UNNAMED]
    if len(candidates) > 1:
        candidates = [axis for axis in candidates if shape[axis] > 1]
    return candidates[0] if len(candidates) == 1 else None


def _axis_names(letters: str) -> tuple[str | None, ...]:
    names = [_AXIS_NAMES.get(letter) for letter in letters]
    return tuple(None if name in names[:axis] else name for axis, name in enumerate(names))


@dataclass(frozen=True, eq=False)
class PageTable:
    """For each page of an array, which file it is in and where in that file."""

    axes: str
    """tifffile's letters for the axes of `files` and `pages`."""
    files: Indices
    """The number of each page's file, or `ABSENT`."""
    pages: Indices
    """The number of each page within its file."""

    def squeezed(self, keep: str = "") -> "PageTable":
        """Return the table without its axes of length 1, except for those whose letters are in `keep`."""
        kept = {letter: n for letter, n in zip(self.axes, self.files.shape, strict=True) if n > 1 or letter in keep}
        shape = tuple(kept.values())
        return PageTable("".join(kept), self.files.reshape(shape), self.pages.reshape(shape))


def empty_table(name: str, axes: str, shape: Sequence[int]) -> PageTable:
    """Return a table in which every page is absent."""
    if not 0 < np.prod(shape, dtype=float) <= MAX_POSITIONS or min(shape) < 1:
        raise contradiction(name, f"its metadata claims {' × '.join(map(str, shape))} planes")
    return PageTable(axes, np.full(shape, ABSENT), np.zeros(shape, np.int64))


def contradiction(name: str, cause: str) -> DataError:
    """Return the error for metadata that cannot be followed, whose remedy is to read the pages as stored."""
    return DataError(f"{name}: {cause}. To read each file's pages as they are stored, give --dataset {PAGES}")


class AssembledArray(ArrangedPages):
    """An array whose pages lie in any order in any number of TIFFs, as a `PageTable` says."""

    def __init__(
        self,
        sources: Sequence[TiffArray],
        table: PageTable,
        geometry: Geometry,
        *,
        dataset: str | None = None,
        name: str | None = None,
        absence: str = NEVER_WRITTEN,
        rows: range | None = None,
    ) -> None:
        """Each of `sources` has a file's pages along one axis. With `rows`, only those of each page are read."""
        first, headers = sources[0].header, [source.header for source in sources]
        for header in headers:
            if (header.shape[1:], header.dtype) != (first.shape[1:], first.dtype):
                raise contradiction(header.name, f"its pages differ in shape or type from those of {first.name}")
        self._sources, self._absence, self.display = list(sources), absence, sources[0].display
        self._files, self._pages = table.files.ravel(), table.pages.ravel()
        self._top = rows.start if rows else 0
        plane = (len(rows), *first.shape[2:]) if rows else first.shape[1:]
        self.location = sources[0].location
        self.header = replace(
            first,
            **self.arrange(table.files.shape, table.axes, sources[0].plane_axes),
            name=name or first.name,
            dataset=dataset,
            shape=table.files.shape + plane,
            chunks=(1,) * table.files.ndim + tuple(map(min, first.chunks[1:], plane)),
            order=tuple(range(table.files.ndim + len(plane))),
            members=tuple(source.location for source in sources[1:]),
            geometry=geometry,
            read_cost=max(header.read_cost for header in headers),
            read_memory=max(header.read_memory for header in headers),
            fill=0.0 if (self._files == ABSENT).any() or any(header.fill is not None for header in headers) else None,
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        rows, *rest = box[len(self.page_shape) :]
        part = (slice(rows.start + self._top, rows.stop + self._top), *rest)
        for file, targets in itertools.groupby(self.pages(box, out), lambda target: self._files[target[0]]):
            if file == ABSENT:
                for _, target in targets:
                    target[...] = 0
            else:
                self._sources[file].read_pages(((int(self._pages[page]), each) for page, each in targets), part)
        return out

    def stored_chunks(self) -> StoredChunks | None:
        if self.header.fill is None:
            return None
        is_whole = [source.offsets.min(axis=1) > 0 for source in self._sources]
        starts, present = np.cumsum([0, *map(len, is_whole)]), self._files != ABSENT
        present[present] = np.concatenate(is_whole)[starts[self._files[present]] + self._pages[present]]
        shape, rank = self.header.shape, len(self.page_shape)
        positions = np.argwhere(present.reshape(self.page_shape + (1,) * (len(shape) - rank)))
        return StoredChunks(shape, (1,) * rank + shape[rank:], positions, self._absence)

    def stamp(self) -> str | None:
        stamps = [stamp_of(file) for file in (self.location, *self.header.members)]
        return stamps[0] if len(stamps) == 1 else joint_stamp(stamps)
