"""The stored values of an HDF5 dataset."""

import hashlib
import math
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.chunked.chunks import Chunk, as_positions, assemble, product, read_through_library
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import opened, stamp_of
from streampca.formats.hdf5.file import Hdf5File, is_settled, lookup
from streampca.formats.hdf5.storage import ChunkIndex, codecs_of, filter_ids, layout_of, load_plugins
from streampca.formats.hdf5.virtual import check_sources, written_parts

_FEW_CHUNKS = 256  # indexing these costs less than opening the file again
_indexing = threading.Lock()


class Hdf5Array(Array):
    """A dataset's stored values, read by position in the file where its codecs are common ones, else through h5py."""

    def __init__(self, file: Hdf5File, path: str, handle: h5py.File, dataset: h5py.Dataset, name: str) -> None:
        self.file, self.path = file, path
        self.filters = filter_ids(dataset)
        sources = check_sources(name, dataset)
        self.source_filters = tuple(sources.filters)
        self.data_path = file.location  # the file that holds the chunks
        if dataset.id.fileno != handle.id.fileno:  # reached by an external link
            self.data_path = os.path.abspath(dataset.file.filename)
            sources.files[self.data_path] = None
        self.layout = layout_of(dataset, direct=file.location is not None and is_settled(handle))
        if dataset.is_virtual and 0 < len(sources.chunk) <= dataset.ndim:
            self.layout = replace(self.layout, chunk=(1,) * (dataset.ndim - len(sources.chunk)) + sources.chunk)
        if self.layout.codecs is None:
            load_plugins(name, self.source_filters)
        self.header = self.layout.header(name, location=file.location, dataset=path, members=tuple(sources.files))
        self.has_sources = bool(dataset.is_virtual or dataset.external)
        if not dataset.chunks and not dataset.is_virtual and dataset.id.get_storage_size():
            self.header = replace(self.header, fill=None)
        self._sources_stamp = self._members_stamp()
        self._index: tuple[str | None, ChunkIndex] | None = None
        if self.layout.codecs and self.data_path and math.prod(self.layout.grid) <= _FEW_CHUNKS:
            self._index = stamp_of(self.data_path), ChunkIndex.read(dataset, self.layout)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_index": None}

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        if self.layout.codecs and self.data_path:
            try:
                with opened(self.data_path, self.header.name) as descriptor:
                    assemble(self.header.name, self.layout, self._chunks(descriptor, box), box, out)
                return out
            except DataError:
                if not self._may_have_unfiltered_edges():
                    raise
        load_plugins(self.header.name, self.source_filters)  # again, since this may be another process
        with self.file.open() as handle:
            read_through_library(self.header.name, self.layout, self._dataset(handle).__getitem__, box, out)
        return out

    def _may_have_unfiltered_edges(self) -> bool:
        """Whether chunks that overhang the shape may be stored uncompressed. Only h5py can tell for sure."""
        if not self.filters or self._index is None:
            return False
        _, sizes, skipped = self._index[1].entries.T
        return bool(((sizes == self.layout.chunk_bytes) & (skipped == 0)).any())

    def stored_chunks(self) -> StoredChunks | None:
        layout = self.layout
        if self.header.fill is None or 0 in layout.shape:
            return None
        if layout.codecs and self.data_path:
            index = self._current_index()
        else:
            with self.file.open() as handle:
                dataset = self._dataset(handle)
                if dataset.is_virtual:
                    return written_parts(self.header.name, dataset, layout.shape)
                if not dataset.chunks:
                    nothing = StoredChunks(layout.shape, layout.shape, as_positions([], layout))
                    return None if dataset.id.get_storage_size() else nothing
                index = ChunkIndex.read(dataset, layout)
        if len(index.numbers) == math.prod(layout.grid):
            return None
        return StoredChunks(layout.shape, layout.chunk, index.positions())

    def stamp(self) -> str | None:
        own = self.file.stamp()
        return own and own + self._members_stamp()

    def _members_stamp(self) -> str:
        """Return one stamp for the other files that hold its values. It is empty if there are none."""
        stamps = " ".join(stamp_of(member) or "gone" for member in self.header.members)
        return stamps and ":" + hashlib.sha256(stamps.encode()).hexdigest()[:32]

    def _dataset(self, handle: h5py.File) -> h5py.Dataset:
        """Look up the dataset again, and check that it still is what the header describes. It may have grown."""
        dataset = lookup(handle, self.path)
        if not (
            isinstance(dataset, h5py.Dataset)
            and (dataset.dtype, dataset.ndim) == (self.layout.dtype, len(self.layout.shape))
            and all(now >= then for now, then in zip(dataset.shape, self.layout.shape, strict=True))
        ):
            raise self._changed()
        if self.has_sources and (stamp := self._members_stamp()) != self._sources_stamp:
            check_sources(self.header.name, dataset)
            self._sources_stamp = stamp
        return dataset

    def _changed(self) -> DataError:
        return DataError(f"{self.header.name} was rewritten after it was opened. Run again when it is at rest")

    def _current_index(self) -> ChunkIndex:
        """Return the index of the chunks, read again if the file has changed: a chunk that is rewritten moves."""
        stamp = self.data_path and stamp_of(self.data_path)
        with _indexing:
            if self._index is None or self._index[0] != stamp:
                with self.file.open() as handle:
                    dataset = self._dataset(handle)
                    now = layout_of(dataset, direct=True)
                    if now.chunk != self.layout.chunk or not now.codecs or filter_ids(dataset) != self.filters:
                        raise self._changed()
                    self._index = stamp, ChunkIndex.read(dataset, self.layout)
            return self._index[1]

    def _chunks(self, descriptor: int, box: Box) -> Iterator[Chunk]:
        """Yield each chunk that meets `box`: its position, where its bytes are if it is stored, and its codecs."""
        codecs: dict[int, Any] = {0: self.layout.codecs}
        positions = product(self.layout.ranges(box))
        for position, offset, size, skipped in self._current_index().find(positions):
            if skipped not in codecs:
                codecs[skipped] = codecs_of(self.filters, self.layout.dtype.itemsize, skipped)
            yield position, (descriptor, offset, size) if size else None, codecs[skipped]
