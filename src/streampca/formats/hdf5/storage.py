"""How an HDF5 dataset is stored, and where its chunks are."""

import array
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, MissingExtraError, require
from streampca.formats.chunked.chunks import BATCH, Layout, Position, as_positions
from streampca.formats.chunked.codecs import Codecs, use_complete_blosc

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32004: "hdf5-lz4", 32015: "zstd"}


def filter_ids(dataset: h5py.Dataset) -> tuple[int, ...]:
    """Return HDF5's numbers for the dataset's filters, in the order in which a writer applies them."""
    properties = dataset.id.get_create_plist()
    return tuple(properties.get_filter(index)[0] for index in range(properties.get_nfilters()))


def codecs_of(filters: tuple[int, ...], itemsize: int, skipped: int = 0) -> Codecs | None:
    """Return the codecs that undo `filters`, or None if only h5py can. Bit i of `skipped` leaves out filter i."""
    applied = [_FILTERS.get(code, "") for index, code in enumerate(filters) if not skipped >> index & 1]
    return Codecs.parse(applied, itemsize)


def load_plugins(name: str, filters: tuple[int, ...]) -> None:
    """Make sure that the library has `filters`: without one, all it says is "can't open directory"."""
    for code in filters:
        if _FILTERS.get(code) == "blosc":
            use_complete_blosc()
        if not h5py.h5z.filter_avail(code):
            try:
                require("hdf5plugin", "plugins")
            except MissingExtraError as error:
                raise MissingExtraError(f"{name} uses HDF5 filter {code}: {error}") from error
            if not h5py.h5z.filter_avail(code):
                raise DataError(
                    f"{name} uses HDF5 filter {code}, which is unknown here. "
                    "Point HDF5_PLUGIN_PATH at its plugin, or repack the file"
                )


def layout_of(dataset: h5py.Dataset, direct: bool) -> Layout:
    """Describe the dataset's chunks; contiguous storage counts as one.

    `direct` says that the file's bytes may be read without h5py. The layout has codecs only if they then can be.
    """
    shape, dtype, chunk = dataset.shape, dataset.dtype, dataset.chunks
    properties = dataset.id.get_create_plist()
    contiguous = properties.get_layout() == h5py.h5d.CONTIGUOUS and not dataset.external
    filters = filter_ids(dataset)
    direct = (
        direct
        and (contiguous or chunk is not None)
        and dtype.itemsize <= 8
        and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)  # no padding bits, no odd floats
        and filters != (2,)  # a writer can leave edge chunks unfiltered, which only a decompressor would notice
    )
    if chunk is None:
        chunk = tuple(max(1, size) if direct else 1 for size in shape)
    undefined = properties.fill_value_defined() == h5py.h5d.FILL_VALUE_UNDEFINED
    fill = 0 if undefined else dataset.fillvalue
    codecs = codecs_of(filters, dtype.itemsize) if direct else None
    return Layout(shape, chunk, dtype, fill, tuple(range(len(shape))), codecs)


@dataclass(frozen=True)
class ChunkIndex:
    """Where in the file each stored chunk of a dataset lies. It takes 32 bytes for each."""

    grid: tuple[int, ...]
    numbers: NDArray[np.intp]
    """Each chunk's place in the grid, counted in C order. They rise."""
    entries: NDArray[np.int64]
    """(chunks, 3): each chunk's offset in the file, its size, and the mask of the filters that it skipped."""

    @classmethod
    def read(cls, dataset: h5py.Dataset, layout: Layout) -> "ChunkIndex":
        if not dataset.chunks:
            size = dataset.id.get_storage_size()  # the offset of unallocated storage is junk behind a user block
            stored = [(dataset.id.get_offset(), size, 0)] if size and all(layout.grid) else []
            return cls(layout.grid, np.zeros(len(stored), np.intp), np.array(stored, np.int64).reshape(-1, 3))
        corners, found = array.array("q"), array.array("q")

        def note(chunk: Any) -> None:
            corners.extend(chunk.chunk_offset)
            found.extend((chunk.byte_offset, chunk.size, chunk.filter_mask))

        with _small_metadata_cache(dataset):
            dataset.id.chunk_iter(note)
        positions, entries = as_positions(corners, layout), np.asarray(found, np.int64).reshape(-1, 3)
        positions //= layout.chunk
        positions = _corrected_positions(dataset, positions)
        if h5py.version.hdf5_version_tuple < (1, 14, 4):  # these count from the user block's end
            entries[:, 0] += dataset.file.userblock_size
        inside = np.flatnonzero((positions < layout.grid).all(axis=1))
        numbers = np.ravel_multi_index(tuple(positions[inside].T), layout.grid) if len(inside) else inside
        if len(inside) < len(entries) or (numbers[1:] < numbers[:-1]).any():  # seldom, so the copies are spared
            rising = np.argsort(numbers)
            numbers, entries = numbers[rising], entries[inside[rising]]
        return cls(layout.grid, numbers, entries)

    def positions(self) -> NDArray[np.int64]:
        if not len(self.numbers):
            return np.empty((0, len(self.grid)), np.int64)
        return np.stack(np.unravel_index(self.numbers, self.grid), axis=1)

    def find(self, positions: Iterator[Position]) -> Iterator[tuple[Position, int, int, int]]:
        """Yield each position with its offset, size and mask. The size is 0 where there is no chunk."""
        if len(self.numbers) == math.prod(self.grid) == 1:  # as for contiguous storage
            offset, size, skipped = self.entries[0].tolist()
            yield from ((position, offset, size, skipped) for position in positions)
        while batch := list(itertools.islice(positions, BATCH)):
            entries = np.zeros((3, len(batch)), np.int64)
            if len(self.numbers):
                wanted = np.ravel_multi_index(tuple(zip(*batch, strict=True)), self.grid)
                nearest = np.minimum(self.numbers.searchsorted(wanted), len(self.numbers) - 1)
                entries = self.entries[nearest].T * (self.numbers[nearest] == wanted)
            yield from zip(batch, *entries.tolist(), strict=True)


@contextmanager
def _small_metadata_cache(dataset: h5py.Dataset) -> Iterator[None]:
    """Shrink HDF5's cache while it lists chunks: each node is read once, and takes ten times its counted size."""
    file = h5py.h5i.get_file_id(dataset.id)
    usual, small = file.get_mdc_config(), file.get_mdc_config()
    small.set_initial_size = True
    small.min_size = small.initial_size = small.max_size = 128 << 10
    file.set_mdc_config(small)
    try:
        yield
    finally:
        file.set_mdc_config(usual)


def _corrected_positions(dataset: h5py.Dataset, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Undo a fault of `chunk_iter` (seen in HDF5 2.0) that would put chunks in the wrong places.

    New-style files number the chunks of a dataset with one unlimited axis as if that axis came first, but
    `chunk_iter` turns the numbers into positions as if the axes before it did not exist.
    """
    if dataset.maxshape.count(None) != 1 or not (axis := dataset.maxshape.index(None)) or positions[:, :axis].any():
        return positions
    limits = [-(-size // step) for size, step in zip(dataset.maxshape, dataset.chunks, strict=True) if size is not None]
    moved = positions.copy()
    for earlier in reversed(range(axis)):
        moved[:, axis], moved[:, earlier] = np.divmod(moved[:, axis], limits[earlier])
    differing = np.flatnonzero((moved != positions).any(axis=1))
    if not len(differing):
        return positions
    try:  # h5py does not tell the style, but the first chunk to move lands where the list has none
        dataset.id.read_direct_chunk(tuple(moved[differing[0]] * dataset.chunks))
    except (OSError, RuntimeError):
        return positions
    return moved
