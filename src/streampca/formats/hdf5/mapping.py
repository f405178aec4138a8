"""Which values of a source dataset lie where in a virtual dataset."""

from dataclasses import dataclass
from typing import Any

import h5py

from streampca.boxes import Shape
from streampca.formats.conventions.tree import Placement


@dataclass(frozen=True)
class SourceMapping:
    """One of a virtual dataset's mappings, as HDF5 stores it."""

    virtual_space: Any
    source_space: Any
    block: int | None = None
    """Which block of the virtual selection this source fills, where `%b` numbers the sources."""

    def placement(self, shape: Shape, source_shape: Shape) -> Placement:
        """The same as ranges, as far as ranges can say it."""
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
    """The axis along which a selection has no end, or -1."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return -1
    _, _, counts, blocks = space.get_regular_hyperslab()
    return next((axis for axis, pair in enumerate(zip(counts, blocks, strict=True)) if h5py.h5s.UNLIMITED in pair), -1)


def _ranges(space: Any, shape: Shape, only_block: int | None = None) -> tuple[range, ...] | None:
    """The selected indices along each axis. None unless they are evenly spaced."""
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
