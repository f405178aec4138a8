"""The option `select`: a part of an array, seen as an array.

A selection is held as picks, one for each axis of the array: a range of indices, or one index, which drops that axis.
"""

import bisect
import math
from collections.abc import Iterable
from dataclasses import replace
from types import EllipsisType
from typing import Any

from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, within
from streampca.errors import DataError, UsageError
from streampca.formats import Array, Header, allocate
from streampca.formats.base import reaches_end
from streampca.formats.geometry import select_geometry
from streampca.model import Coordinate, Pick, Picks

_COVER_BYTES = 4 << 20
"""A selection with steps is read through boxes of the array of about this size, or of one chunk."""


def parse_select(text: object) -> list[int | slice | EllipsisType]:
    """Parse text such as `:,0,8:-8` into the items of a NumPy index."""

    def parse(item: str) -> int | slice | EllipsisType:
        if item.strip() == "...":
            return ...
        if ":" not in item:
            return int(item)
        part = slice(*(int(bound) if bound.strip() else None for bound in item.split(":")))
        if part.step is not None and part.step < 1:
            raise ValueError
        return part

    try:
        if isinstance(text, str) and text.count("...") < 2:
            return [parse(item) for item in text.strip().removesuffix(",").split(",")]
    except (ValueError, TypeError):
        pass
    raise UsageError(f"select must be numbers and slices with positive steps, such as ':,0,8:-8', not {text!r}")


def picks_of(header: Header, select: str | None) -> tuple[Pick, ...]:
    """Resolve the option `select` against an array's shape. None selects all of it."""
    if select is None:
        return tuple(map(range, header.shape))
    items = parse_select(select)
    at = items.index(...) if ... in items else len(items)
    spare = len(header.shape) - len(items) + (... in items)
    where = f"{header.name} has the shape {header.shape}, so select {select!r}"
    if spare < 0:
        raise UsageError(f"{where} has too many axes")
    items[at : at + 1] = [slice(None)] * spare
    try:
        picks: list[Pick] = [range(size)[item] for size, item in zip(header.shape, items, strict=True)]  # type: ignore[index]
    except IndexError:
        raise DataError(f"{where} is out of range") from None
    if any(isinstance(pick, range) and not pick for pick in picks):
        raise DataError(f"{where} leaves nothing")
    # A single point has no step, however large a one was given.
    return tuple(range(pick[0], pick[0] + 1) if isinstance(pick, range) and len(pick) == 1 else pick for pick in picks)


def as_index(picks: tuple[Pick, ...]) -> tuple[int | slice, ...]:
    """Turn picks into a NumPy index of integers and slices."""
    return tuple(slice(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick for pick in picks)


def as_range(pick: Pick) -> range:
    return pick if isinstance(pick, range) else range(pick, pick + 1)


def read_into(array: Array, box: Box, out: NDArray[Any]) -> None:
    """Read a box into `out`, even from an array that would return memory of its own."""
    if (values := array.read(box, out)) is not out:
        out[...] = values


class View(Array):
    """The selection `picks` of an array, which is itself an array: it has a header, and reads only what it needs."""

    def __init__(self, array: Array, picks: tuple[Pick, ...]) -> None:
        self.array, self.picks, self.header = array, picks, array.header
        self.kept = tuple(axis for axis, pick in enumerate(picks) if isinstance(pick, range))
        """For each axis of the view, its number in the array."""
        self.phase: Shape = (0,) * len(self.kept)
        """How far into a chunk of the array each axis of the view starts."""
        self._is_all = picks == tuple(map(range, array.header.shape))
        if not self._is_all:
            self._describe(array.header)

    def _describe(self, whole: Header) -> None:
        """Derive the view's header from that of the `whole` array."""
        ranges = [as_range(pick) for pick in self.picks]
        self._stride = math.prod(pick.step for pick in ranges)
        chunks = tuple(min(len(ranges[axis]), -(-whole.chunks[axis] // ranges[axis].step)) for axis in self.kept)
        self.phase = tuple(ranges[axis].start % whole.chunks[axis] // ranges[axis].step for axis in self.kept)
        cover = 0 if self._stride == 1 else max(_COVER_BYTES, math.prod(whole.chunks) * whole.dtype.itemsize)
        self.header = replace(
            whole,
            shape=tuple(len(ranges[axis]) for axis in self.kept),
            chunks=chunks,
            edges=whole.edges
            and tuple(tuple(bisect.bisect_left(ranges[a], edge) for edge in whole.edges[a]) for a in self.kept),
            order=tuple(self.kept.index(axis) for axis in whole.order if axis in self.kept),
            axes=tuple(whole.axes[axis] for axis in self.kept),
            time=self.kept.index(whole.time) if whole.time is not None and whole.time in self.kept else None,
            geometry=select_geometry(whole.geometry, self.picks, whole.axes),
            read_cost=whole.read_cost * max(self._stride, math.prod(whole.chunks) / math.prod(chunks)),
            read_memory=whole.read_memory + cover,
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if self._is_all:
            return self.array.read(box, out)
        if self._stride == 1:
            with_dropped_axes = tuple(slice(None) if isinstance(pick, range) else None for pick in self.picks)
            read_into(self.array, self._cover(box), out[with_dropped_axes])
            return out
        header = self.header
        tile = grow(header.chunks, header.shape, header.order, _COVER_BYTES // header.dtype.itemsize // self._stride)
        steps = tuple(slice(None, None, pick.step) if isinstance(pick, range) else 0 for pick in self.picks)
        for part in Grid(box, tile, self.phase, header.order):
            cover = self._cover(part)
            out[within(part, box)] = self.array.read(cover, allocate(self.array.header, shape_of(cover)))[steps]
        return out

    def verify_after(self, box: Box) -> None:
        """Check the file's checksum if `box` is the last of a pass, since a selection may stop short of it."""
        if reaches_end(box, self.header.shape):
            self.array.verify()

    def _cover(self, box: Box) -> Box:
        """Return the smallest box of the array that holds this box of the view."""
        parts = dict(zip(self.kept, box, strict=True))
        ranges = [as_range(pick)[parts.get(axis, slice(None))] for axis, pick in enumerate(self.picks)]
        return tuple(slice(part[0], part[-1] + 1) for part in ranges)

    def coordinate(self, axis: int) -> Coordinate | None:
        found = self.array.coordinate(self.kept[axis])
        return found and replace(found, values=found.values[as_index(self.picks)[self.kept[axis]]])


def along(picks: Picks, axis: int, part: range) -> Picks:
    """Return the selection `picks` with its indices along `axis` replaced by `part`."""
    return (*picks[:axis], part, *picks[axis + 1 :])


def part_before(picks: Picks, axis: int | None, end: int) -> Picks | None:
    """Return the part of `picks` before the index `end` along `axis`, or None if it is empty.

    Without an axis, that is all of `picks`.
    """
    if axis is None:
        return picks
    points = as_range(picks[axis])
    count = bisect.bisect_left(points, end)
    return along(picks, axis, points[:count]) if count else None


def shared_count(first: Picks, second: Picks) -> int:
    """Count the values that two selections of one array have in common."""

    def common(a: range, b: range) -> int:
        inside = a[bisect.bisect_left(a, b.start) : bisect.bisect_left(a, b.stop)]
        start = next((point for point in inside[: b.step] if point in b), None)
        return 0 if start is None else len(range(start, inside[-1] + 1, math.lcm(a.step, b.step)))

    return math.prod(common(as_range(a), as_range(b)) for a, b in zip(first, second, strict=True))


def uncovered(picks: Picks, taken: Iterable[Picks], axis: int) -> list[Picks] | None:
    """Return what `picks` holds beyond the selections `taken`, as stretches along `axis`.

    The result is None if what is left cannot be written as such stretches.
    """
    shares = {other: count for other in taken if (count := shared_count(picks, other))}
    if not shares:
        return [picks]
    wanted, size, covered = as_range(picks[axis]), shared_count(picks, picks), []
    for other, count in shares.items():
        points = as_range(other[axis])
        start, stop = bisect.bisect_left(wanted, points[0]), bisect.bisect_right(wanted, points[-1])
        if count * len(wanted) != (stop - start) * size:  # not a whole stretch, though together they may be all
            return [] if sum(shares.values()) == size else None
        covered.append((start, stop))
    left, reached = [], 0
    for start, stop in (*sorted(covered), (len(wanted), len(wanted))):
        if start > reached:
            left.append(along(picks, axis, wanted[reached:start]))
        reached = max(reached, stop)
    return left


def selected_shape(picks: Picks) -> Shape:
    """Return the shape of a selection. An axis that is picked by a single number is dropped."""
    return tuple(len(pick) for pick in picks if isinstance(pick, range))


def time_count(picks: Picks, time: int | None) -> int:
    """Count the time points in a selection. An array without time counts as one time point."""
    return 1 if time is None else len(as_range(picks[time]))


def picks_without_length(picks: Picks, time: int | None) -> object:
    """Return a key that is equal for two selections if one is the start of the other along time."""
    if time is None:
        return picks
    points = as_range(picks[time])
    return picks[:time], points.start, points.step, picks[time + 1 :]
