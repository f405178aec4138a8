"""Virtual and external datasets, whose values lie in other datasets and files.

HDF5 silently reads zeros where a source is missing, short or unwritten. So `check_sources` finds each source and checks
it, and `written_parts` works out which parts of the virtual dataset are backed by stored chunks.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks
from streampca.formats.conventions.tree import Placement, as_path
from streampca.formats.hdf5.file import Hdf5File, lookup
from streampca.formats.hdf5.storage import ChunkIndex, filter_ids, layout_of

_MAX_DEPTH = 16


@dataclass(frozen=True)
class SourceMapping:
    """One of a virtual dataset's mappings, as HDF5 stores it: a selection in it, and a selection in one source."""

    virtual_space: Any
    source_space: Any
    block: int | None = None
    """Which block of the virtual selection this source fills, where `%b` numbers the sources."""

    def placement(self, shape: Shape, source_shape: Shape) -> Placement:
        """Express both selections as ranges of indices, as far as ranges can say them."""
        there, here = _ranges(self.source_space, source_shape), _ranges(self.virtual_space, shape, self.block)
        if here is not None and there is not None and is_unlimited(self.source_space):
            # It ends where its source does, which may be before the longest source ends.
            own, other = _unlimited_axis(self.virtual_space), _unlimited_axis(self.source_space)
            here = (*here[:own], here[own][: len(there[other])], *here[own + 1 :])
        if here is None or there is None or _long_sides(here) != _long_sides(there):
            there = None
        return Placement(here, there)


def is_unlimited(space: Any) -> bool:
    return _unlimited_axis(space) >= 0


def _unlimited_axis(space: Any) -> int:
    """Return the axis along which a selection has no end, or -1."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return -1
    _, _, counts, blocks = space.get_regular_hyperslab()
    return next((axis for axis, pair in enumerate(zip(counts, blocks, strict=True)) if h5py.h5s.UNLIMITED in pair), -1)


def _ranges(space: Any, shape: Shape, only_block: int | None = None) -> tuple[range, ...] | None:
    """Return the selected indices along each axis, or None unless they are evenly spaced."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return tuple(map(range, shape))
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    if space.get_simple_extent_ndims() != len(shape):
        return None
    ranges = []
    for size, start, stride, count, block in zip(shape, *space.get_regular_hyperslab(), strict=True):
        if count == h5py.h5s.UNLIMITED and only_block is not None:
            start, count = start + only_block * stride, 1
        if count == 1 or stride == block:
            ranges.append(range(start, min(size, start + count * block)))
        elif block == 1:
            ranges.append(range(start, min(size, start + count * stride), stride))
        else:
            return None
    return tuple(ranges)


def _long_sides(ranges: tuple[range, ...]) -> list[int]:
    return [len(side) for side in ranges if len(side) != 1]


@dataclass
class SourceFiles:
    """What `check_sources` learns about the files that a dataset is read from."""

    files: dict[str, None] = field(default_factory=dict)
    """Their absolute paths, in order, each once."""
    filters: set[int] = field(default_factory=set)
    chunk: Shape = ()
    """The largest chunk of any of them."""


def check_sources(name: str, dataset: h5py.Dataset, found: SourceFiles | None = None, depth: int = 0) -> SourceFiles:
    """Find all that `dataset` is read from, and raise a `DataError` if any of it is missing or short."""
    found = found or SourceFiles()
    found.filters.update(filter_ids(dataset))
    found.chunk = max(dataset.chunks or (), found.chunk, key=math.prod)
    if depth > _MAX_DEPTH:
        raise DataError(f"{name}: its virtual sources refer to each other in a loop. Create it again")
    if dataset.external:
        found.files.update(dict.fromkeys(_external_files(name, dataset)))
    for source, _, file in open_sources(name, dataset):
        if file and file.location:
            found.files[file.location] = None
        check_sources(name, source, found, depth + 1)
    return found


def open_sources(name: str, dataset: h5py.Dataset) -> Iterator[tuple[h5py.Dataset, SourceMapping, Hdf5File | None]]:
    """Yield each source of a virtual dataset, its mapping, and its file if that is another.

    Each source is open only until the next is yielded.
    """
    if not dataset.is_virtual:
        return
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_virtual_count()):
        spaces = properties.get_virtual_vspace(index), properties.get_virtual_srcspace(index)
        patterns = (
            _mapped_name(properties.get_virtual_filename, index),
            _mapped_name(properties.get_virtual_dsetname, index),
        )
        for path, source_name, block in _named_sources(name, dataset, os.fsdecode(patterns[0]), as_path(patterns[1])):
            mapping = SourceMapping(*spaces, block)
            file = Hdf5File(path, f"{path}, a source of {name},") if path else None
            with file.open() if file else nullcontext(dataset.file) as handle:
                yield _checked_source(name, handle, source_name, mapping), mapping, file


def _mapped_name(get: Callable[[int], str], index: int) -> bytes:
    """Return a mapping's file or dataset name. h5py gives the bytes of one that is not UTF-8 only with its error."""
    try:
        return get(index).encode(errors="surrogateescape")
    except UnicodeDecodeError as error:
        return bytes(error.object)


def _external_files(name: str, dataset: h5py.Dataset) -> Iterator[str]:
    """Yield the raw files that hold an external dataset, after checking that each is long enough."""
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    remaining = dataset.size * dataset.id.get_type().get_size()
    for filename, offset, size in dataset.external:
        if not remaining:
            break
        path, needed = os.path.abspath(os.path.join(prefix, filename)), min(size, remaining)
        if not os.path.isfile(path):
            raise DataError(
                f"{name}: its external file {path} is missing. Restore it, or set HDF5_EXTFILE_PREFIX to its folder"
            )
        if (length := os.path.getsize(path)) < offset + needed:
            raise DataError(
                f"{name}: its external file {path} has {length:,} bytes of {offset + needed:,}. Copy it again"
            )
        remaining -= needed
        yield path


def _named_sources(name: str, dataset: h5py.Dataset, *patterns: str) -> Iterator[tuple[str | None, str, int | None]]:
    """Yield the file (None for the dataset's own), the dataset and the block number that a mapping names.

    A mapping with `%b` in its names stands for several numbered sources. Any other has no block number.
    """
    numbered = any("%b" in pattern for pattern in patterns)
    for block in itertools.count() if numbered else [0]:
        filename, source_name = (pattern.replace("%b", str(block)).replace("%%", "%") for pattern in patterns)
        path = None if filename == "." else _find_file(dataset, filename)
        if numbered and not _has_node(dataset.file if filename == "." else path, source_name):
            return  # the dataset ends where its numbered sources do
        if path is None and filename != ".":
            raise DataError(f"{name}: its source file {filename} is missing. Put it beside the file that refers to it")
        yield path, source_name, block if numbered else None


def _has_node(file: h5py.File | str | None, source_name: str) -> bool:
    """Whether a file, given open or by its path, has something at `source_name`."""
    if isinstance(file, str):
        with Hdf5File(file).open() as handle:
            return lookup(handle, source_name) is not None
    return file is not None and lookup(file, source_name) is not None


def _find_file(dataset: h5py.Dataset, filename: str) -> str | None:
    """Return the path of a source file, sought where HDF5 looks and in its order. None if it is missing."""
    own = dataset.file.filename
    prefixes = [
        *filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)),
        *filter(None, [os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())]),
        os.path.dirname(own),
        "",
        os.path.dirname(os.path.realpath(own)),
    ]
    places, relative = ([filename], os.path.basename(filename)) if os.path.isabs(filename) else ([], filename)
    places += [os.path.join(prefix, relative) for prefix in prefixes]
    return next((os.path.abspath(place) for place in places if os.path.isfile(place)), None)


def _checked_source(name: str, handle: h5py.File, source_name: str, mapping: SourceMapping) -> h5py.Dataset:
    """Return a source dataset, after checking that it holds all that is mapped from it."""
    source, space = lookup(handle, source_name), mapping.source_space
    if not isinstance(source, h5py.Dataset):
        raise DataError(f"{name}: its source {handle.filename} has no dataset {source_name!r}. Restore that file")
    if is_unlimited(space):
        return source
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        short = not is_unlimited(mapping.virtual_space) and source.size < mapping.virtual_space.get_select_npoints()
    else:
        _, last = space.get_select_bounds() or ((), ())
        short = any(index >= size for index, size in zip(last, source.shape, strict=False))
    if short:
        raise DataError(
            f"{name}: its source {handle.filename}:{source_name} has the shape {source.shape}, "
            "less than is mapped from it. Restore that file, or wait until it is fully written"
        )
    return source


def written_parts(name: str, dataset: h5py.Dataset, shape: Shape) -> StoredChunks | None:
    """Return the parts of the virtual `dataset`, within `shape`, that are stored. None if that is all of it."""
    boxes = [np.empty((0, 2, len(shape)), np.int64)]
    for source, mapping, _ in open_sources(name, dataset):
        placement, stored = mapping.placement(shape, source.shape), _stored_chunks(name, source)
        if stored is None:
            boxes.append(_mapped_boxes(mapping, placement, shape))
        elif placement.source is not None:
            boxes.append(_stored_boxes(stored, placement))
        else:
            raise DataError(
                f"{name}: its source {source.file.filename} has unwritten chunks, and is mapped in a way that hides "
                "where they lie. Give that file as the input, or --unwritten fill to read them as the fill value"
            )
    corners = np.concatenate(boxes)
    return StoredChunks.covering(shape, corners[:, 0], corners[:, 1])


def _stored_chunks(name: str, source: h5py.Dataset) -> StoredChunks | None:
    if source.is_virtual:
        return written_parts(name, source, source.shape)
    if source.external or not source.size:
        return None
    if not source.chunks:
        nothing = np.empty((0, source.ndim), np.int64)
        return None if source.id.get_storage_size() else StoredChunks(source.shape, source.shape, nothing)
    layout = layout_of(source, direct=False)
    if source.id.get_num_chunks() == math.prod(layout.grid):
        return None
    return StoredChunks.regular(layout.shape, layout.chunk, ChunkIndex.read(source, layout).positions())


def _mapped_boxes(mapping: SourceMapping, placement: Placement, shape: Shape) -> Indices:
    """Return the corners, (count, 2, axes), of boxes that hold all that a mapping covers."""
    if placement.virtual is not None:
        return _as_indices(placement.virtual, np.array([[[0] * len(shape), [len(side) for side in placement.virtual]]]))
    if is_unlimited(mapping.virtual_space):
        return np.array([[[0] * len(shape), shape]], np.int64)
    bounds = np.array([*filter(None, [mapping.virtual_space.get_select_bounds()])], np.int64)
    return np.asarray(np.minimum(bounds.reshape(-1, 2, len(shape)) + np.array([[0], [1]]), shape))


def _stored_boxes(stored: StoredChunks, placement: Placement) -> Indices:
    """Return the corners, (count, 2, axes), of the boxes that a source's `stored` chunks are mapped to."""
    assert placement.virtual is not None and placement.source is not None
    positions = stored.among(placement.source)
    counted = np.zeros((len(positions), 2, len(placement.virtual)), np.int64)
    counted[:, 1] = 1
    for axis, source_axis in placement.paired_axes():
        side = placement.source[source_axis]
        edges = stored.start(source_axis, positions[:, [source_axis]] + np.array([0, 1]))
        counted[:, :, axis] = np.clip(-((side.start - edges) // side.step), 0, len(side))
    return _as_indices(placement.virtual, counted)


def _as_indices(sides: tuple[range, ...], counted: Indices) -> Indices:
    """Turn corners that are `counted` along the ranges `sides` into indices. A box on a strided range is split up."""
    for axis, side in enumerate(sides):
        if side.step > 1:
            lengths = counted[:, 1, axis] - counted[:, 0, axis]
            counted = counted.repeat(lengths, axis=0)
            counted[:, 0, axis] += np.arange(len(counted)) - (lengths.cumsum() - lengths).repeat(lengths)
            counted[:, :, axis] = counted[:, :1, axis] * side.step + np.array([0, 1])
        counted[:, :, axis] += side.start
    return np.asarray(counted[(counted[:, 0] < counted[:, 1]).all(axis=1)])
