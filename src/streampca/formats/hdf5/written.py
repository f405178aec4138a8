"""Which parts of a virtual dataset are stored: those that are mapped from stored chunks of its sources."""

import math

import h5py
import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks
from streampca.formats.conventions.tree import Placement
from streampca.formats.hdf5.layout import ChunkIndex, layout_of
from streampca.formats.hdf5.mapping import SourceMapping, is_unlimited
from streampca.formats.hdf5.sources import open_sources


def written_parts(name: str, dataset: h5py.Dataset, shape: Shape) -> StoredChunks | None:
    """The stored parts of the virtual `dataset`, within `shape`. None if that is all of it."""
    boxes = [np.empty((0, 2, len(shape)), np.int64)]
    for source, mapping, _ in open_sources(name, dataset):
        placement, stored = mapping.placement(shape, source.shape), _stored_chunks(name, source)
        if stored is None:
            boxes.append(_whole(mapping, placement, shape))
        elif placement.source is not None:
            boxes.append(_moved(stored, placement))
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


def _whole(mapping: SourceMapping, placement: Placement, shape: Shape) -> Indices:
    """(count, 2, axes): the corners of boxes that hold all that a mapping covers."""
    if placement.virtual is not None:
        return _boxes(placement.virtual, np.array([[[0] * len(shape), [len(side) for side in placement.virtual]]]))
    if is_unlimited(mapping.virtual_space):
        return np.array([[[0] * len(shape), shape]], np.int64)
    bounds = np.array([*filter(None, [mapping.virtual_space.get_select_bounds()])], np.int64)
    return np.asarray(np.minimum(bounds.reshape(-1, 2, len(shape)) + np.array([[0], [1]]), shape))


def _moved(stored: StoredChunks, placement: Placement) -> Indices:
    """(count, 2, axes): the corners, in the virtual dataset, of boxes that hold a source's `stored` chunks."""
    assert placement.virtual is not None and placement.source is not None
    positions = stored.among(placement.source)
    counted = np.zeros((len(positions), 2, len(placement.virtual)), np.int64)
    counted[:, 1] = 1
    for axis, source_axis in placement.paired_axes():
        side = placement.source[source_axis]
        edges = stored.start(source_axis, positions[:, [source_axis]] + np.array([0, 1]))
        counted[:, :, axis] = np.clip(-((side.start - edges) // side.step), 0, len(side))
    return _boxes(placement.virtual, counted)


def _boxes(sides: tuple[range, ...], counted: Indices) -> Indices:
    """Boxes whose corners are `counted` along `sides`, as indices. One with gaps between its indices is split."""
    for axis, side in enumerate(sides):
        if side.step > 1:
            lengths = counted[:, 1, axis] - counted[:, 0, axis]
            counted = counted.repeat(lengths, axis=0)
            counted[:, 0, axis] += np.arange(len(counted)) - (lengths.cumsum() - lengths).repeat(lengths)
            counted[:, :, axis] = counted[:, :1, axis] * side.step + np.array([0, 1])
        counted[:, :, axis] += side.start
    return np.asarray(counted[(counted[:, 0] < counted[:, 1]).all(axis=1)])
