"""Boxes: rectangular parts of an N-d array, and grids of them."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

Shape = tuple[int, ...]
Box = tuple[slice, ...]
"""One slice an axis, each with an explicit start and stop and no step."""


def whole(shape: Sequence[int]) -> Box:
    """The box that covers an array of this shape."""
    return tuple(slice(0, size) for size in shape)


def shape_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def overlap(a: Box, b: Box) -> Box | None:
    """The box that two boxes share, or None if they share nothing."""
    shared = tuple(slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b, strict=True))
    return shared if all(part.start < part.stop for part in shared) else None


def within(inner: Box, outer: Box) -> Box:
    """The box `inner` with its indices counted from the corner of `outer`."""
    return tuple(slice(p.start - q.start, p.stop - q.start) for p, q in zip(inner, outer, strict=True))


def grow(unit: Sequence[int], shape: Sequence[int], axes: Sequence[int], elements: int) -> Shape:
    """Choose a tile of an array of `shape`: the largest multiple of `unit` that has at most `elements` elements.

    It is never smaller than `unit`. It grows along `axes`, the last first, and moves on once it spans an axis. An axis
    that fits is spanned even if `unit` does not divide it.
    """
    tile = [max(1, min(step, size)) for step, size in zip(unit, shape, strict=True)]
    for axis in reversed(axes):
        most = elements // (math.prod(tile) // tile[axis])
        tile[axis] = max(tile[axis], shape[axis] if shape[axis] <= most else most - most % tile[axis])
        if tile[axis] < shape[axis]:
            break
    return tuple(tile)


@dataclass(frozen=True)
class Grid(Sequence[Box]):
    """The tiles that cover a box, made on demand. Cuts fall where `index + phase` is a multiple of `tile`."""

    box: Box
    tile: Shape
    phase: Shape = ()
    order: Shape = ()
    """The axes, from the one that changes least often to the one that changes most. C order by default."""

    def cuts(self, axis: int) -> Sequence[int]:
        """The indices at which the tiles start along an axis. The first may lie before the box."""
        part, step = self.box[axis], self.tile[axis]
        lead = (part.start + (self.phase[axis] if self.phase else 0)) % step
        return range(part.start - lead, part.stop if part.stop > part.start else part.start - lead, step)

    def _part(self, axis: int, start: int) -> slice:
        return slice(max(start, self.box[axis].start), min(start + self.tile[axis], self.box[axis].stop))

    def __len__(self) -> int:
        return math.prod(len(self.cuts(axis)) for axis in range(len(self.box)))

    def __getitem__(self, index: int) -> Box:  # type: ignore[override]
        parts = list(self.box)
        for axis in reversed(self.order or range(len(parts))):
            cuts = self.cuts(axis)
            index, position = divmod(index, len(cuts))
            parts[axis] = self._part(axis, cuts[position])
        if index:
            raise IndexError(index)
        return tuple(parts)

    def __iter__(self) -> Iterator[Box]:
        if self.order:
            return (self[index] for index in range(len(self)))
        return itertools.product(*([self._part(a, start) for start in self.cuts(a)] for a in range(len(self.box))))


@dataclass(frozen=True)
class UnevenGrid(Grid):
    """A grid over chunks of unequal sizes. A tile ends at the last of their `edges` within `tile`, if there is one."""

    edges: tuple[Shape, ...] = ()

    @cached_property
    def _cuts(self) -> list[list[int]]:
        cuts = [[part.start] for part in self.box]
        for axis, own in enumerate(cuts):
            while own[-1] < self.box[axis].stop:
                own.append(self._part(axis, own[-1]).stop)
        return [own[:-1] for own in cuts]

    def cuts(self, axis: int) -> Sequence[int]:
        return self._cuts[axis]

    def _part(self, axis: int, start: int) -> slice:
        edges, reach, end = self.edges[axis], start + self.tile[axis], self.box[axis].stop
        edge = edges[bisect.bisect_right(edges, reach) - 1]
        return slice(start, end if reach >= end else edge if edge > start else reach)


def locate(starts: Sequence[int], index: int) -> tuple[int, int]:
    """Find the stretch that holds `index`, among those that begin at `starts`: its number, and the offset in it."""
    which = bisect.bisect_right(starts, index) - 1
    return which, index - starts[which]
