"""Knowing data by its values, under any name: by a few sampled blocks first, and then by a checksum of them all."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streampca import formats
from streampca.boxes import Box, Shape
from streampca.engine.fold import Engine
from streampca.engine.work import Sums
from streampca.errors import DataError
from streampca.fitting.coverage import before
from streampca.formats import Array
from streampca.model import Picks, Segment
from streampca.numerics.worker import Worker
from streampca.source.axes import Axes
from streampca.source.fingerprint import checksum, first_hash, sample_boxes, sample_hashes
from streampca.source.options import PLAIN
from streampca.source.run import Run
from streampca.source.selection import View, as_range
from streampca.source.tiles import sweep

T = TypeVar("T")


def _add_checksum(total: Sums, number: int, run: Run, box: Box, values: NDArray[Any], worker: Worker) -> None:
    total.add(0, np.array([checksum(values, box)], np.uint64))


def total_of(view: View, engine: Engine) -> int:
    work, engine = sweep([Run(view, Axes((), None, (), ()), PLAIN)], Sums, _add_checksum, engine)
    return int(engine.fold(work, f"checking {view.header.name}").arrays[0][0])


def array_of(segment: Segment) -> Array:
    """What is now at the place that the segment came from."""
    paths = segment.frames or (segment.location or "",)
    arrays = [formats.open_path(path, dataset=segment.dataset, raw=segment.reading.raw) for path in paths]
    return formats.stack(arrays) if segment.frames else arrays[0]


@functools.lru_cache(maxsize=4096)
def outline(shape: Shape, time: int | None) -> tuple[int | None, ...]:
    """What stays the same while an array grows."""
    return tuple(None if axis == time else size for axis, size in enumerate(shape))


def _has_outline(segment: Segment, array: Array) -> bool:
    header, time = array.header, segment.time
    return header.dtype == segment.dtype and outline(header.shape, time) == outline(segment.shape, time)


def fits_in(segment: Segment, array: Array) -> bool:
    """Whether `array` has the type and the shape to hold the segment, allowing for growth along time."""
    time = segment.time
    return _has_outline(segment, array) and (
        time is None or as_range(segment.picks[time])[-1] < array.header.shape[time]
    )


@functools.lru_cache(maxsize=4096)
def _first_box(picks: Picks) -> Box:
    return sample_boxes(tuple(len(pick) for pick in picks if isinstance(pick, range)))[0]


class Recognizer:
    """Compares arrays with the record and with one another. It takes no hash twice, so it serves one job only."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._hashes: dict[tuple[object, Array, Picks], Any] = {}
        self._originals: dict[Segment, Array | None] = {}

    def looks_like(self, segment: Segment, array: Array) -> bool:
        """By the sampled blocks alone."""
        return (
            bool(segment.samples)  # none are taken of an array in memory
            and fits_in(segment, array)
            and self.opening(array, segment.picks) == segment.samples[0]
            and self._hash(sample_hashes, array, segment.picks) == segment.samples
        )

    def holds(self, segment: Segment, array: Array) -> bool:
        """By every value."""
        return self.looks_like(segment, array) and self._hash(self._total, array, segment.picks) == segment.total

    def start_held(self, segment: Segment, array: Array, length: int) -> Picks | None:
        """The part of the segment within the first `length` time points of `array`, if that is a copy cut short.

        The record has no checksum of a part, so only the original can tell.
        """
        time = segment.time
        if time is None or not segment.samples or not _has_outline(segment, array):
            return None
        part = before(segment.picks, time, length)
        if part is None or part == segment.picks:
            return None
        if _first_box(part) == _first_box(segment.picks) and self.opening(array, part) != segment.samples[0]:
            return None
        with suppress(DataError):
            original = self.original(segment)
            if original and self.agree(array, original, part) and self.looks_like(segment, original):
                return part
        return None

    def original(self, segment: Segment) -> Array | None:
        """What is now at the segment's place, if that opens and could hold it."""
        if segment not in self._originals:
            self._originals[segment] = None
            with suppress(DataError):
                array = array_of(segment)
                self._originals[segment] = array if fits_in(segment, array) else None
        return self._originals[segment]

    def agree(self, first: Array, second: Array, picks: Picks) -> bool:
        """Whether every value in `picks` is the same in both."""
        ways: tuple[Callable[[View], object], ...] = (first_hash, sample_hashes, self._total)
        return all(self._hash(way, first, picks) == self._hash(way, second, picks) for way in ways)

    def are_equal(self, first: Array, second: Array) -> bool:
        shape, dtype = first.header.shape, first.header.dtype
        alike = (shape, dtype) == (second.header.shape, second.header.dtype)
        return alike and self.agree(first, second, tuple(map(range, shape)))

    def opening(self, array: Array, picks: Picks) -> int:
        """Tells most arrays apart, with one read."""
        return self._hash(first_hash, array, picks)

    def _total(self, view: View) -> int:
        return total_of(view, self._engine)

    def _hash(self, way: Callable[[View], T], array: Array, picks: Picks) -> T:
        if (key := (way, array, picks)) not in self._hashes:
            self._hashes[key] = way(View(array, picks))
        found: T = self._hashes[key]
        return found
