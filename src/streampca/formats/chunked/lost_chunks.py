"""Telling a chunk that was lost, or never written, from one that a writer left out because it held only the fill value.

Nothing in a file says which it is, so the stored chunks around it decide: sparse, masked and thresholded data is mostly
the fill value there too. A *place* is a chunk's position on all axes but time, and a *gap* is a stretch of time in
which a place has no chunk, although it has one at another time.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, shape_of
from streampca.formats.base import Array, allocate
from streampca.formats.chunked.chunks import Position
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks

_NEAREST = 2  # how many stored chunks are looked at on each side of a gap
# Fill values come and go if, of _PAIRS pairs of chunks that share a place, more than _SHARE_OF_PAIRS differ by more
# than _CHANGE in their fraction of fill values.
_PAIRS, _SHARE_OF_PAIRS, _CHANGE = 48, 0.1, 0.25
# A stretch of time is dense if it has _STEADY chunks in a row, with a fraction of fill values below _HARDLY_ANY.
_STEADY, _HARDLY_ANY = 8, 0.05
_SAMPLE_BYTES = 1 << 20  # about how much of one chunk is looked at
# The look at a sparse array is bounded by the header's estimate of its cost, not by a clock, so that runs repeat.
_LOOK_SECONDS, _FEWEST_GAPS = 0.25, 4


@dataclass(frozen=True)
class Written:
    """The times at which an array holds data, and the first chunk that it has lost, if any."""

    times: Indices
    """The positions along time, rising, that are selected, have chunks, and have lost none of the selected ones."""
    lost: Box | None
    """The earliest lost chunk at a time that has others; or at any time, if the format says why chunks are absent."""


def find_written(
    array: Array,
    stored: StoredChunks,
    time: int,
    selected: Sequence[range],
    is_needed: Callable[[Box], bool] = lambda box: True,
) -> Written:
    """Find the times at which the `selected` indices, one range for each axis, hold data.

    `time` is the time axis. Only a chunk whose box `is_needed` counts as lost.
    """
    times = np.unique(stored.positions[:, time])
    times = times[stored.touched(time, times, selected[time])]
    if stored.absence:
        return _find_written_strictly(stored, time, selected, times, is_needed)
    is_written, lost = np.ones(len(times), bool), list[Position]()
    judge = _GapJudge(array, stored, time)
    gaps = (gap for gap in _gaps(stored, time, selected, times) if is_needed(stored.box(gap.absent)))
    for count, gap in enumerate(gaps):
        # Once a chunk is lost every gap is judged, since all the time points that lack one must be found.
        if not lost and count >= _FEWEST_GAPS and judge.seconds > _LOOK_SECONDS:
            break
        if is_written[gap.times].any() and not judge.is_blank(gap):
            is_written[gap.times] = False
            lost.append(gap.absent)
    return Written(times[is_written], stored.box(min(lost, key=lambda position: position[time])) if lost else None)


def _find_written_strictly(
    stored: StoredChunks, time: int, selected: Sequence[range], times: Indices, is_needed: Callable[[Box], bool]
) -> Written:
    """Do what `find_written` does for a format that never leaves out a blank chunk, so that any absent one is lost."""
    is_lost = np.ones(stored.grid, bool)
    is_lost[tuple(stored.positions.T)] = False
    for axis, (count, part) in enumerate(zip(stored.grid, selected, strict=True)):
        is_lost.swapaxes(0, axis)[~stored.touched(axis, np.arange(count), part)] = False
    by_time = np.moveaxis(is_lost, time, 0)
    for place in np.argwhere(by_time.any(axis=0)).tolist():
        if not is_needed(stored.box([*place[:time], 0, *place[time:]])):
            np.moveaxis(by_time, 0, -1)[tuple(place)] = False
    if not by_time.any():
        return Written(times, None)
    when, *place = map(int, np.unravel_index(by_time.argmax(), by_time.shape))
    lacks = np.asarray(by_time.reshape(len(by_time), -1).any(axis=1))
    return Written(times[~lacks[times]], stored.box([*place[:time], when, *place[time:]]))


@dataclass(frozen=True)
class _Gap:
    """A stretch of time in which one place has no chunks."""

    absent: Position
    """The position of the first selected chunk that is absent."""
    times: slice
    """The part of `find_written`'s times that it spans."""
    present: Indices
    """The positions along time at which its place has chunks, rising."""
    around: int
    """How many chunks are stored in a row just before and just after it."""
    is_usual: bool
    """Whether chunks come and go at its place, as they do where a cell flashes or a cloud passes."""


def _gaps(stored: StoredChunks, time: int, selected: Sequence[range], times: Indices) -> Iterator[_Gap]:
    """Yield the selected gaps that span any of `times`: first those amid the most stored chunks, as most suspect."""
    # Chunks at times that are not selected still show what a place is like.
    positions = stored.among([*selected[:time], range(stored.shape[time]), *selected[time + 1 :]])
    if not len(positions):
        return
    positions, opens_place = _by_place(positions, time)
    when = positions[:, time]
    places = np.append(np.flatnonzero(opens_place), len(when))

    # A stretch is consecutive stored chunks of one place. There may be a gap before each, and after a place's last.
    stretches = np.flatnonzero(opens_place | np.r_[True, np.diff(when) > 1])
    lengths, is_first = np.diff(stretches, append=len(when)), opens_place[stretches]
    is_last, ends = np.roll(is_first, -1), when[stretches + lengths - 1] + 1
    rows = np.r_[stretches, stretches[is_last]]  # for each gap, a stored chunk of its place
    starts = np.r_[np.where(is_first, 0, np.roll(ends, 1)), ends[is_last]]
    stops = np.r_[when[stretches], np.full(is_last.sum(), stored.grid[time])]
    around = np.r_[lengths + np.where(is_first, 0, np.roll(lengths, 1)), lengths[is_last]]
    place_of = opens_place.cumsum() - 1
    gaps_at = np.bincount(place_of[rows], starts < stops)

    starts, stops = times.searchsorted(np.stack([starts, stops]))
    spanning = np.flatnonzero(starts < stops)
    for gap in spanning[np.argsort(-around[spanning], kind="stable")].tolist():
        place = int(place_of[rows[gap]])
        present = when[places[place] : places[place + 1]]
        is_usual = gaps_at[place] > 1 or 2 * len(present) < stored.grid[time]
        absent = _moved(tuple(positions[rows[gap]].tolist()), time, int(times[starts[gap]]))
        yield _Gap(absent, slice(starts[gap], stops[gap]), present, int(around[gap]), bool(is_usual))


def _by_place(positions: Indices, time: int) -> tuple[Indices, NDArray[np.bool_]]:
    """Sort `positions` by place and then by time, and mark the first of each place."""
    others = [axis for axis in range(positions.shape[1]) if axis != time]
    positions = positions[np.lexsort(positions.T[[time, *others]])]
    return positions, np.asarray(np.diff(positions[:, others], axis=0, prepend=-1).any(axis=1))


class _GapJudge:
    """Decides whether gaps are blank or lost by reading the chunks around them, and adds up the cost in `seconds`."""

    def __init__(self, array: Array, stored: StoredChunks, time: int) -> None:
        self._array, self._stored, self._time = array, stored, time
        self._fill = 0.0
        self.seconds = 0.0

    def is_blank(self, gap: _Gap) -> bool:
        """Whether `gap` looks like chunks that were left out because they held only the fill value."""
        # Read, not taken from the header: a scaling may differ between channels, and a fill between a stack's files.
        corner = tuple(slice(part.start, part.start + 1) for part in self._stored.box(gap.absent))
        self._fill = self._read(corner).item()
        at = int(gap.present.searchsorted(gap.absent[self._time]))
        times = gap.present[max(0, at - _NEAREST) : at + _NEAREST].tolist()
        nearest = {_moved(gap.absent, self._time, when) for when in times}
        if (share := self._share_of_fill(nearest, gap.absent)) > 0.5:
            return True
        is_in_dense_stretch = len(nearest) == 2 * _NEAREST and gap.around >= _STEADY and share < _HARDLY_ANY
        if is_in_dense_stretch or not gap.is_usual:
            return False
        # Of the many gaps in thresholded data, some lie between full chunks, inside a blob that is larger than a chunk.
        beside = {_moved(at, axis, at[axis] + step) for at in nearest for axis in range(len(at)) for step in (-1, 0, 1)}
        return (
            self._fill_comes_and_goes
            or self._share_of_fill(filter(self._stored.__contains__, beside), gap.absent) > 0.5
        )

    @functools.cached_property
    def _fill_comes_and_goes(self) -> bool:
        """Whether fill values come and go in the stored chunks too. In dense data, masked or not, they do not."""
        stored, time = self._stored, self._time
        # The last chunks are left out, since a writer may have stopped halfway through them.
        early = stored.positions[stored.positions[:, time] + 1 < stored.positions[:, time].max()]
        early, opens_place = _by_place(early, time)
        place_of, rng = opens_place.cumsum() - 1, np.random.default_rng(0)
        rows = rng.choice(len(early), min(len(early), _PAIRS), replace=False)
        partners = rng.integers(place_of.searchsorted(place_of[rows]), place_of.searchsorted(place_of[rows], "right"))
        pairs = [(a, b) for a, b in zip(early[rows].tolist(), early[partners].tolist(), strict=True) if a != b]
        changes = [abs(self._share_of_fill([a], b) - self._share_of_fill([b], a)) > _CHANGE for a, b in pairs]
        return sum(changes) > max(1, _SHARE_OF_PAIRS * len(changes))

    def _share_of_fill(self, chunks: Iterable[Position], towards: Position) -> float:
        """Return the fraction of the values in `chunks` that are the fill value.

        Of a large chunk, only the time points nearest to `towards` are looked at.
        """
        time, fill, filled, total = self._time, self._fill, 0, 0
        for position in chunks:
            box = self._stored.box(position)
            points, size = range(box[time].start, box[time].stop), math.prod(shape_of(box))
            count = max(1, _SAMPLE_BYTES * len(points) // (size * self._array.header.dtype.itemsize))
            points = points[-count:] if position[time] < towards[time] else points[:count]
            values = self._read((*box[:time], slice(points.start, points.stop), *box[time + 1 :]))
            filled += int(np.count_nonzero(values != values if fill != fill else values == fill))
            total += values.size
        return filled / total

    def _read(self, box: Box) -> NDArray[Any]:
        header = self._array.header
        decoded = max(math.prod(header.chunks), math.prod(shape_of(box))) * header.dtype.itemsize
        self.seconds += costs.LIBRARY_CALL + decoded * header.read_cost
        return self._array.read(box, allocate(header, shape_of(box)))


def _moved(position: Sequence[int], axis: int, to: int) -> Position:
    """Return `position` with its coordinate along `axis` set to `to`."""
    return (*position[:axis], to, *position[axis + 1 :])
