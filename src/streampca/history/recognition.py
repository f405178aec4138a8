"""Recognising recorded data by its values, under any name.

An entry has three kinds of hash (see `matrix.fingerprint`). The hashes of a few sampled blocks are cheap, and rule out
most arrays. The checksum of every value decides. The opening, which hashes a file's first time points, tells a file
that has grown from one that was replaced.
"""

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
from streampca.matrix.fingerprint import SAMPLES, SCHEMES, opening_of, read_box, sample_boxes
from streampca.matrix.selection import View, part_before, selected_shape
from streampca.matrix.source import open_paths
from streampca.model import InputRecord, Picks
from streampca.model.inputs import HASH_VERSION

T = TypeVar("T")

_SHORT_OPENING = 16
"""Where an opening needs a read of its own, it covers this many time points, or more if they are blank."""


def open_entry(entry: InputRecord) -> Array:
    """Open whatever is now at the place that the entry came from."""
    paths = entry.frames or (entry.location or "",)

    def opened(*, apart: bool) -> tuple[Array, ...]:
        return open_paths(paths, replace(entry.reading, dataset=entry.dataset, stack=apart))

    if entry.frames and entry.reading.stack:
        return formats.stack(opened(apart=True))
    array = opened(apart=False)[0]
    if formats.spans_files(array) and not (array.header.location == paths[0] and is_same_kind(entry, array)):
        with suppress(UsageError):  # the model took this file of an image on its own
            return opened(apart=True)[0]
    return array.as_type(entry.dtype)


@functools.lru_cache(maxsize=4096)
def shape_without_time(shape: Shape, time: int | None) -> tuple[int | None, ...]:
    """Return the shape with None for time, which is what stays the same while an array grows."""
    return tuple(None if axis == time else size for axis, size in enumerate(shape))


def is_same_kind(entry: InputRecord, array: Array) -> bool:
    """Tell whether `array` has the entry's dtype, and its shape apart from the length along time."""
    header, time = array.header, entry.time
    return header.dtype == entry.dtype and shape_without_time(header.shape, time) == shape_without_time(
        entry.shape, time
    )


def fits_in(entry: InputRecord, array: Array) -> bool:
    """Tell whether `array` has the dtype and the shape to hold the entry, allowing for growth along time."""
    time = entry.time
    return is_same_kind(entry, array) and (time is None or entry.end <= array.header.shape[time])


@functools.lru_cache(maxsize=4096)
def sample_shape(picks: Picks) -> Shape:
    """Return the shape of the blocks that are sampled from a selection.

    Two selections that start alike and agree in this shape have the same first block.
    """
    return shape_of(sample_boxes(selected_shape(picks))[0])


def opening_in(array: Array, entry: InputRecord) -> tuple[int, ...]:
    """Compute the `opening` that the entry has if it came from `array`. It is empty if that part is unreadable."""
    time, length = entry.time, min(entry.end, array.header.shape[entry.time or 0])
    with suppress(DataError):  # it may lie outside the selection
        if entry.opening:
            return opening_of(array, time, min(length, 2 ** (len(entry.opening) - 1)))
        short = opening_of(array, time, min(length, _SHORT_OPENING))
        return short if any(short) else opening_of(array, time, length)
    return ()


def max_probes(array: Array) -> int:
    """Return for how many selections of `array` sampling blocks is still cheaper than reading it all once."""
    return max(4, math.prod(array.header.shape) >> 20)


class Recognizer:
    """Compares arrays with entries of the record, and with one another.

    It remembers every hash that it takes, and files may change, so each job needs a new one.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._known: dict[object, Any] = {}
        self._originals: dict[object, Array | None] = {}

    def looks_like(self, entry: InputRecord, array: Array) -> bool:
        """Tell whether `array` seems to hold the entry, judging by the sampled blocks alone."""
        return (
            bool(entry.samples)  # none are taken of an array in memory
            and fits_in(entry, array)
            and all(
                self.block_hash(array, entry.picks, number, entry.hash_version) == sample
                for number, sample in enumerate(entry.samples)
            )
        )

    def holds(self, entry: InputRecord, array: Array) -> bool:
        """Tell whether `array` holds the entry, judging by every value."""
        alike = self.looks_like(entry, array) if entry.samples else fits_in(entry, array)
        return alike and self.checksum(array, entry.picks, entry.hash_version) == entry.total

    def upgraded(self, entry: InputRecord, array: Array) -> InputRecord:
        """Return the entry with hashes of the present version, taken from an array that holds it."""
        return entry if entry.hash_version == HASH_VERSION else self.rehashed(entry, array)

    def rehashed(self, entry: InputRecord, array: Array) -> InputRecord:
        """Return the entry with the dtype and the hashes of `array`, which holds the same values."""
        entry = replace(entry, dtype=array.header.dtype.name)
        samples, total = self.block_hashes(array, entry.picks), self.checksum(array, entry.picks)
        opening = opening_in(array, entry)
        return replace(entry, samples=samples, total=total, opening=opening, hash_version=HASH_VERSION)

    def part_in_short_copy(self, entry: InputRecord, array: Array, length: int) -> Picks | None:
        """Return the part of the entry that `array` holds, if it is a copy that ends after `length` time points.

        The record has no checksum of a part, so this can be told only while the original file is there.
        """
        time = entry.time
        if time is None or not entry.samples or not is_same_kind(entry, array):
            return None
        part = part_before(entry.picks, time, length)
        if part is None or part == entry.picks:
            return None
        with suppress(DataError):
            original = self.original(entry)
            if original and self.agree(array, original, part) and self.looks_like(entry, original):
                return part
        return None

    def original(self, entry: InputRecord) -> Array | None:
        """Return the array that is now at the entry's place, if it opens and is large enough to hold the entry."""
        if entry.location is None:
            return entry.borrowed.view.array if entry.borrowed else None
        array = self._at_place_of(entry)
        return array if array and fits_in(entry, array) else None

    def _at_place_of(self, entry: InputRecord) -> Array | None:
        place = (entry.files, entry.dataset, entry.reading.raw)
        if place not in self._originals:
            self._originals[place] = None
            with suppress(DataError):
                self._originals[place] = open_entry(entry)
        return self._originals[place]

    def is_overwritten(self, entry: InputRecord) -> bool:
        """Tell whether other values are at the entry's place now. A file that is only gone or shorter has none."""
        array = self._at_place_of(entry)
        if array is None or not is_same_kind(entry, array):
            return False
        if fits_in(entry, array) or entry.time is None:
            return not self.holds(entry, array)
        left = part_before(entry.picks, entry.time, array.header.shape[entry.time])
        boxes = sample_boxes(selected_shape(entry.picks))
        return left is not None and any(
            overlap(box, whole(selected_shape(left))) == box
            and self.block_hash(array, entry.picks, number, entry.hash_version) != entry.samples[number]
            for number, box in enumerate(boxes)
        )

    def intact_original(self, entry: InputRecord) -> Array | None:
        """Return the array that is now at the entry's place, if it still holds the entry's values."""
        with suppress(DataError):
            if (original := self.original(entry)) and self.holds(entry, original):
                return original
        return None

    def agree(self, first: Array, second: Array, picks: Picks) -> bool:
        """Tell whether two arrays have the same values throughout the selection `picks`."""
        alike = all(self.block_hash(first, picks, n) == self.block_hash(second, picks, n) for n in range(SAMPLES))
        return alike and self.checksum(first, picks) == self.checksum(second, picks)

    def block_hash(self, array: Array, picks: Picks, number: int = 0, version: int = HASH_VERSION) -> int:
        """Return the hash of one sampled block of a selection. The first block tells most arrays apart."""
        box = sample_boxes(selected_shape(picks))[number]
        key = (array, picks, tuple(side.start for side in box), version)
        return self._once(key, lambda: SCHEMES[version].block_hash(read_box(View(array, picks), box), box))

    def block_hashes(self, array: Array, picks: Picks, version: int = HASH_VERSION) -> tuple[int, ...]:
        return tuple(self.block_hash(array, picks, number, version) for number in range(SAMPLES))

    def checksum(self, array: Array, picks: Picks, version: int = HASH_VERSION) -> int:
        """Return the checksum of every value in a selection.

        A read for an old version also takes the present one, so that the entry can be upgraded without another.
        """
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
