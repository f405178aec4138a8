"""Knowing data by its values, under any name: by a few sampled blocks first, and then by a checksum of them all."""

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from streampca import formats
from streampca.boxes import Shape, overlap, shape_of, whole
from streampca.errors import DataError, UsageError
from streampca.execution.engine import Engine
from streampca.formats import Array
from streampca.history.checksums import totals_of
from streampca.history.coverage import before
from streampca.matrix.fingerprint import SAMPLES, SCHEMES, opening_of, read_box, sample_boxes
from streampca.matrix.selection import View, as_range
from streampca.matrix.source import open_paths
from streampca.model import InputRecord, Picks
from streampca.model.input_record import HASH_VERSION

T = TypeVar("T")

_SHORT_OPENING = 16
"""Time points. An opening that takes a read of its own is longer only if these are blank."""


def array_of(segment: InputRecord) -> Array:
    """What is now at the place that the segment came from."""
    paths = segment.frames or (segment.location or "",)

    def opened(*, apart: bool) -> tuple[Array, ...]:
        return open_paths(paths, replace(segment.reading, dataset=segment.dataset, stack=apart))

    if segment.frames and segment.reading.stack:
        return formats.stack(opened(apart=True))
    array = opened(apart=False)[0]
    if formats.spans_files(array) and not (array.header.location == paths[0] and has_outline(segment, array)):
        with suppress(UsageError):  # the model took this file of an image on its own
            return opened(apart=True)[0]
    return array.as_type(segment.dtype)


@functools.lru_cache(maxsize=4096)
def outline(shape: Shape, time: int | None) -> tuple[int | None, ...]:
    """What stays the same while an array grows."""
    return tuple(None if axis == time else size for axis, size in enumerate(shape))


def has_outline(segment: InputRecord, array: Array) -> bool:
    header, time = array.header, segment.time
    return header.dtype == segment.dtype and outline(header.shape, time) == outline(segment.shape, time)


def fits_in(segment: InputRecord, array: Array) -> bool:
    """Whether `array` has the type and the shape to hold the segment, allowing for growth along time."""
    time = segment.time
    return has_outline(segment, array) and (time is None or segment.end <= array.header.shape[time])


def selected_shape(picks: Picks) -> Shape:
    return tuple(len(pick) for pick in picks if isinstance(pick, range))


@functools.lru_cache(maxsize=4096)
def sample_shape(picks: Picks) -> Shape:
    """Of the sampled blocks. Selections that start alike and agree in this have the same first block."""
    return shape_of(sample_boxes(selected_shape(picks))[0])


def opening_in(array: Array, segment: InputRecord) -> tuple[int, ...]:
    """The `opening` that the segment has if it came from `array`. Empty if that part is unreadable."""
    time, length = segment.time, min(segment.end, array.header.shape[segment.time or 0])
    with suppress(DataError):  # it may lie outside the selection
        if segment.opening:
            return opening_of(array, time, min(length, 2 ** (len(segment.opening) - 1)))
        short = opening_of(array, time, min(length, _SHORT_OPENING))
        return short if any(short) else opening_of(array, time, length)
    return ()


def probes_worth(array: Array) -> int:
    """Up to so many selections of `array` are cheaper to tell by their sampled blocks than by reading it all."""
    return max(4, math.prod(array.header.shape) >> 20)


class Recognizer:
    """Compares arrays with the record and with one another. It takes no hash twice, so it serves one job only."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._known: dict[object, Any] = {}
        self._originals: dict[object, Array | None] = {}

    def looks_like(self, segment: InputRecord, array: Array) -> bool:
        """By the sampled blocks alone."""
        return (
            bool(segment.samples)  # none are taken of an array in memory
            and fits_in(segment, array)
            and all(
                self.sample(array, segment.picks, number, segment.hash_version) == sample
                for number, sample in enumerate(segment.samples)
            )
        )

    def holds(self, segment: InputRecord, array: Array) -> bool:
        """By every value."""
        alike = self.looks_like(segment, array) if segment.samples else fits_in(segment, array)
        return alike and self.total(array, segment.picks, segment.hash_version) == segment.total

    def upgraded(self, segment: InputRecord, array: Array) -> InputRecord:
        """With the present hashes, taken of an array that holds it."""
        return segment if segment.hash_version == HASH_VERSION else self.rehashed(segment, array)

    def rehashed(self, segment: InputRecord, array: Array) -> InputRecord:
        """With the type and the present hashes of an array that has its values."""
        segment = replace(segment, dtype=array.header.dtype.name)
        samples, total = self.samples(array, segment.picks), self.total(array, segment.picks)
        opening = opening_in(array, segment)
        return replace(segment, samples=samples, total=total, opening=opening, hash_version=HASH_VERSION)

    def start_held(self, segment: InputRecord, array: Array, length: int) -> Picks | None:
        """The part of the segment within the first `length` time points of `array`, if that is a copy cut short.

        The record has no checksum of a part, so only the original can tell.
        """
        time = segment.time
        if time is None or not segment.samples or not has_outline(segment, array):
            return None
        part = before(segment.picks, time, length)
        if part is None or part == segment.picks:
            return None
        with suppress(DataError):
            original = self.original(segment)
            if original and self.agree(array, original, part) and self.looks_like(segment, original):
                return part
        return None

    def original(self, segment: InputRecord) -> Array | None:
        """What is now at the segment's place, if that opens and could hold it."""
        if segment.location is None:
            return segment.borrowed.view.array if segment.borrowed else None
        array = self._at_place_of(segment)
        return array if array and fits_in(segment, array) else None

    def _at_place_of(self, segment: InputRecord) -> Array | None:
        place = (segment.files, segment.dataset, segment.reading.raw)
        if place not in self._originals:
            self._originals[place] = None
            with suppress(DataError):
                self._originals[place] = array_of(segment)
        return self._originals[place]

    def is_overwritten(self, segment: InputRecord) -> bool:
        """Whether other values are at the segment's place now. Its file may also be gone or cut short."""
        array = self._at_place_of(segment)
        if array is None or not has_outline(segment, array):
            return False
        if fits_in(segment, array) or segment.time is None:
            return not self.holds(segment, array)
        left = before(segment.picks, segment.time, array.header.shape[segment.time])
        boxes = sample_boxes(selected_shape(segment.picks))
        return left is not None and any(
            overlap(box, whole(selected_shape(left))) == box
            and self.sample(array, segment.picks, number, segment.hash_version) != segment.samples[number]
            for number, box in enumerate(boxes)
        )

    def intact_original(self, segment: InputRecord) -> Array | None:
        """What is now at the segment's place, if that still holds it."""
        with suppress(DataError):
            if (original := self.original(segment)) and self.holds(segment, original):
                return original
        return None

    def agree(self, first: Array, second: Array, picks: Picks) -> bool:
        """Whether every value in `picks` is the same in both."""
        alike = all(self.sample(first, picks, n) == self.sample(second, picks, n) for n in range(SAMPLES))
        return alike and self.total(first, picks) == self.total(second, picks)

    def sample(self, array: Array, picks: Picks, number: int = 0, version: int = HASH_VERSION) -> int:
        """The hash of one sampled block. The first tells most arrays apart."""
        box = sample_boxes(selected_shape(picks))[number]
        key = (array, picks, tuple(side.start for side in box), version)
        return self._once(key, lambda: SCHEMES[version].block_hash(read_box(View(array, picks), box), box))

    def samples(self, array: Array, picks: Picks, version: int = HASH_VERSION) -> tuple[int, ...]:
        return tuple(self.sample(array, picks, number, version) for number in range(SAMPLES))

    def total(self, array: Array, picks: Picks, version: int = HASH_VERSION) -> int:
        """The checksum of every value. The present one is taken along with an old one, for the upgrade."""
        if (array, picks, version) not in self._known:
            for each, total in totals_of(View(array, picks), {version, HASH_VERSION}, self.engine).items():
                self._known[array, picks, each] = total
        found: int = self._known[array, picks, version]
        return found

    def _once(self, key: object, take: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = take()
        found: T = self._known[key]
        return found


def time_count(picks: Picks, time: int | None) -> int:
    """An array without time counts as one time point."""
    return 1 if time is None else len(as_range(picks[time]))
