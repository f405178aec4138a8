"""Which chunks of an array exist. The memory for this grows with their number, never with the array's shape."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class StoredChunks:
    """The chunks that exist in an array that lacks some."""

    shape: Shape
    """The shape of the whole array."""
    cuts: tuple[int | Indices, ...]
    """For each axis the size of a chunk or, if they differ, where each starts and where the last ends."""
    positions: Indices
    """(count, axes): the places in the grid of the chunks that exist, each once, in any order."""
    absence: str | None = None
    """Why a chunk is absent, as the end of an error message. Set only if the format never leaves out a blank chunk."""

    @classmethod
    def regular(cls, shape: Shape, chunk: Shape, positions: Indices) -> "StoredChunks | None":
        """Describe the `positions` in a grid of equal chunks. None if no chunk is absent."""
        grid = [-(-size // step) for size, step in zip(shape, chunk, strict=True)]
        inside = (positions < grid).all(axis=1)  # a writer may be ahead of the header that we read
        return None if inside.sum() == math.prod(grid) else cls(shape, chunk, positions[inside])

    @classmethod
    def covering(cls, shape: Shape, starts: Indices, stops: Indices) -> "StoredChunks | None":
        """Describe stored boxes by their corners, each of shape (count, axes). None if they fill the array."""
        cuts = tuple(np.unique(np.r_[0, size, starts[:, a], stops[:, a]]) for a, size in enumerate(shape))
        positions = np.empty((len(starts), 0), np.int64)
        boxes = np.arange(len(starts))
        for axis, edges in enumerate(cuts):  # each box becomes one row for each chunk that it spans
            first = edges.searchsorted(starts[boxes, axis])
            counts = edges.searchsorted(stops[boxes, axis]) - first
            along = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
            positions, boxes = np.column_stack([positions.repeat(counts, axis=0), along]), boxes.repeat(counts)
        stored = cls(shape, cuts, positions)
        return None if len(stored.numbers) == math.prod(stored.grid) else cls(shape, cuts, stored._distinct())

    @functools.cached_property
    def grid(self) -> Shape:
        """How many chunks there is room for along each axis."""
        return tuple(int(self.position_of(axis, size - 1)) + 1 for axis, size in enumerate(self.shape))

    @functools.cached_property
    def numbers(self) -> Indices:
        """The stored chunks' indices in the flattened grid (C order), sorted."""
        return np.unique(np.ravel_multi_index(tuple(self.positions.T), self.grid))

    def _distinct(self) -> Indices:
        return np.stack(np.unravel_index(self.numbers, self.grid), axis=1)

    def __contains__(self, position: Sequence[int]) -> bool:
        if not all(0 <= index < count for index, count in zip(position, self.grid, strict=True)):
            return False
        number = np.ravel_multi_index(tuple(position), self.grid)
        return number in self.numbers[self.numbers.searchsorted(number) :][:1]

    def position_of(self, axis: int, index: int) -> int:
        """Return the position along `axis` of the chunks that hold `index`."""
        cut = self.cuts[axis]
        return index // cut if isinstance(cut, int) else int(cut.searchsorted(index, "right")) - 1

    def start(self, axis: int, positions: Indices) -> Indices:
        """Return where the chunks at `positions` along `axis` start. One past the last gives the length."""
        cut = self.cuts[axis]
        return np.minimum(positions * cut, self.shape[axis]) if isinstance(cut, int) else cut[positions]

    def corners(self, positions: Indices) -> Indices:
        """Return the index of the first value of each of the chunks at `positions`, with shape (count, axes)."""
        return np.stack([self.start(axis, along) for axis, along in enumerate(positions.T)], axis=1)

    def box(self, position: Sequence[int]) -> Box:
        """Return the part of the array that the chunk at `position` holds."""
        return tuple(map(slice, *self.corners(np.array([position, np.add(position, 1)])).tolist()))

    def touched(self, axis: int, positions: Indices, selected: range) -> NDArray[np.bool_]:
        """Tell for each of the chunks at `positions` along `axis` whether it holds a `selected` index."""
        start = np.maximum(self.start(axis, positions), selected.start)
        first = start + (selected.start - start) % selected.step
        return np.asarray(first < np.minimum(self.start(axis, positions + 1), selected.stop))

    def count_touched(self, axis: int, selected: range) -> int:
        """Count the positions along `axis` that hold a `selected` index."""
        first, last = (self.position_of(axis, index) for index in (selected[0], selected[-1]))
        if isinstance(self.cuts[axis], int):
            return min(len(selected), last - first + 1)
        return int(self.touched(axis, np.arange(first, last + 1), selected).sum())

    def among(self, selected: Sequence[range]) -> Indices:
        """Return the positions of the stored chunks that `selected`, one range for each axis, touches."""
        touched = [self.touched(axis, self.positions[:, axis], part) for axis, part in enumerate(selected)]
        positions: Indices = self.positions[np.all(touched, axis=0)]
        return positions

    def transposed(self) -> "StoredChunks":
        return StoredChunks(self.shape[::-1], self.cuts[::-1], self.positions[:, ::-1], self.absence)
