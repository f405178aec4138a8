"""Finding the segments that an array holds, at a cost that does not grow with their number."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from streampca.boxes import Shape
from streampca.formats import Array
from streampca.history.checksums import running_totals
from streampca.history.coverage import along
from streampca.history.recognition import (
    Recognizer,
    fits_in,
    has_outline,
    outline,
    probes_worth,
    sample_shape,
    time_count,
)
from streampca.matrix.selection import View, as_range
from streampca.model import InputRecord, Picks

T = TypeVar("T")


def but_for_length(picks: Picks, time: int | None) -> object:
    """The same for selections of which one is the start of the other."""
    if time is None:
        return picks
    points = as_range(picks[time])
    return picks[:time], points.start, points.step, picks[time + 1 :]


def with_length(segment: InputRecord, count: int) -> Picks:
    """The segment's selection, cut or continued to `count` time points."""
    if segment.time is None:
        return segment.picks
    points = as_range(segment.picks[segment.time])
    return along(segment.picks, segment.time, range(points.start, points.start + count * points.step, points.step))


def count_within(segment: InputRecord, length: int) -> int:
    """How many of the first `length` time points the segment's selection takes, if it is continued."""
    if segment.time is None:
        return 1
    points = as_range(segment.picks[segment.time])
    return len(range(points.start, length, points.step))


class Family(Generic[T]):
    """Segments that differ only in their length and their values, each with an item to be found by it."""

    def __init__(self, model: InputRecord) -> None:
        self.model = model
        self.members: list[tuple[InputRecord, T]] = []
        self._counts: list[int] = []
        self._by_total: dict[tuple[int, int], list[T]] = {}
        self._shortest: dict[Shape, InputRecord] = {}
        """For each shape of the sampled blocks."""
        self._by_first: defaultdict[tuple[Shape, int], set[int]] = defaultdict(set)
        self._samples: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._all_sampled = True

    def add(self, segment: InputRecord, item: T) -> None:
        count, shape = time_count(segment.picks, segment.time), sample_shape(segment.picks)
        if count not in self._samples:
            bisect.insort(self._counts, count)
        self.members.append((segment, item))
        self._by_total.setdefault((count, segment.total), []).append(item)
        self._samples[count].add(segment.samples)
        if shape not in self._shortest or segment.end < self._shortest[shape].end:
            self._shortest[shape] = segment
        if segment.samples:
            self._by_first[shape, segment.samples[0]].add(count)
        else:
            self._all_sampled = False

    def held_by(self, array: Array, recognizer: Recognizer, known: Mapping[int, int]) -> Iterator[T]:
        time, version, most = self.model.time, self.model.hash_version, probes_worth(array)
        room = count_within(self.model, array.header.shape[time or 0])
        counts = self._counts[: bisect.bisect(self._counts, room)]
        yield from (item for key in known.items() for item in self._by_total.get(key, ()))
        counts = [count for count in counts if count not in known]
        if counts and self._all_sampled:
            counts = self._starting_alike(array, counts, recognizer)
        if time is not None and len(counts) > most:
            view = View(array, with_length(self.model, counts[-1]))
            totals = running_totals(view, time, counts, version, recognizer.engine)
        else:
            counts = [count for count in counts if self._sampled_alike(array, count, recognizer)]
            totals = [recognizer.total(array, with_length(self.model, count), version) for count in counts]
        for key in zip(counts, totals, strict=True):
            yield from self._by_total.get(key, ())

    def _starting_alike(self, array: Array, counts: list[int], recognizer: Recognizer) -> list[int]:
        """Those of the lengths at which a member has the array's first block, unless that takes many reads to tell."""
        if len(self._shortest) > probes_worth(array):
            return counts
        alike: set[int] = set()
        for shape, segment in self._shortest.items():
            if fits_in(segment, array):
                first = recognizer.sample(array, segment.picks, 0, segment.hash_version)
                alike |= self._by_first.get((shape, first), set())
        return sorted(alike.intersection(counts))

    def _sampled_alike(self, array: Array, count: int, recognizer: Recognizer) -> bool:
        picks, known = with_length(self.model, count), self._samples[count]
        return () in known or recognizer.samples(array, picks, self.model.hash_version) in known


def _family_key(segment: InputRecord) -> object:
    time = segment.time
    return segment.hash_version, segment.dtype, outline(segment.shape, time), but_for_length(segment.picks, time)


class SegmentIndex(Generic[T]):
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self.families: dict[object, Family[T]] = {}

    def add(self, segment: InputRecord, item: T) -> None:
        if (key := _family_key(segment)) not in self.families:
            self.families[key] = Family(segment)
        self.families[key].add(segment, item)

    def held_by(self, array: Array, known: Sequence[InputRecord] = ()) -> Iterator[T]:
        """The items of the segments whose checksums `array` has. It is not read for those it is `known` to hold."""
        totals: defaultdict[object, dict[int, int]] = defaultdict(dict)
        for segment in known:
            totals[_family_key(segment)][time_count(segment.picks, segment.time)] = segment.total
        for key, family in self.families.items():
            if has_outline(family.model, array):
                yield from family.held_by(array, self._recognizer, totals[key])
