"""Telling apart different data that was at one path, as each job's share is on node-local scratch."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from streampca.errors import DataError
from streampca.history.coverage import shared_count
from streampca.history.recognition import Recognizer, outline, sample_shape
from streampca.history.segment_index import but_for_length
from streampca.matrix.selection import as_range
from streampca.model import InputRecord, Picks


def real_files(segment: InputRecord) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, segment.files))


def openings_differ(first: Sequence[int], second: Sequence[int]) -> bool:
    return any(a != b for a, b in zip(first, second, strict=False))


def are_of_different_arrays(first: InputRecord, second: InputRecord) -> bool:
    """Whether the record alone shows that two segments, whose files start at one path, did not come from one array."""
    if first.reading.raw != second.reading.raw:  # the same bytes may have been read in two ways
        return False
    growing = (first.time, second.time)
    if first.dtype != second.dtype or all(outline(first.shape, t) != outline(second.shape, t) for t in growing):
        return True
    if first.hash_version != second.hash_version:
        return False
    if first.picks == second.picks:
        return first.total != second.total
    if first.time != second.time:
        return False
    if openings_differ(first.opening, second.opening):
        return True
    start_alike = but_for_length(first.picks, first.time) == but_for_length(second.picks, first.time)
    same_block = start_alike and sample_shape(first.picks) == sample_shape(second.picks)
    return same_block and first.samples[0] != second.samples[0]


def may_share(first: InputRecord, second: InputRecord, recognizer: Recognizer) -> bool:
    """For segments with a path in common: whether they overlap there, and nothing shows their data to differ."""
    files, others = (first.files, second.files) if first.files == second.files else map(real_files, (first, second))
    # A stack that has gained frames is still the same array.
    if all(a == b for a, b in zip(files, others, strict=False)) and len(first.picks) == len(second.picks):
        if are_of_different_arrays(first, second) or not shared_count(first.picks, second.picks):
            return False
    elif bool(first.frames) == bool(second.frames) and _frame_kind(first) != _frame_kind(second):
        return False
    if first.stamp is not None and first.stamp == second.stamp:
        return True
    return not (_has_replaced(first, second, recognizer) or _has_replaced(second, first, recognizer))


def _frame_kind(segment: InputRecord) -> object:
    return segment.dtype, segment.shape[bool(segment.frames) :]


def _has_replaced(first: InputRecord, second: InputRecord, recognizer: Recognizer) -> bool:
    """Whether the files hold `first` now, and other values where `second` was."""
    with suppress(DataError):
        return recognizer.is_overwritten(second) and recognizer.intact_original(first) is not None
    return False


class PathIndex:
    """Segments by the paths of their files."""

    def __init__(self) -> None:
        self._places: defaultdict[object, set[object]] = defaultdict(set)
        self._segments: dict[object, dict[object, dict[Picks, list[InputRecord]]]] = {}
        """By place, by the first hash of the opening, and by selection."""

    def add(self, segment: InputRecord) -> None:
        place, paths = self._whereabouts(segment)
        for path in paths:
            self._places[path].add(place)
        by_opening = self._segments.setdefault(place, {})
        by_opening.setdefault(segment.opening[:1], {}).setdefault(segment.picks, []).append(segment)

    def rivals(self, segment: InputRecord) -> Iterator[InputRecord]:
        """Those that have a path in common with the segment, less the many whose hashes plainly differ from its own."""
        own, paths = self._whereabouts(segment)
        for place in {place for path in paths for place in self._places.get(path, ())}:
            by_opening = self._segments[place]
            for opening in (segment.opening[:1], ()) if place == own and segment.opening else by_opening:
                for picks, others in by_opening.get(opening, {}).items():
                    if place != own or picks != segment.picks or not segment.total:  # else the checksums tell
                        yield from others

    @staticmethod
    def _whereabouts(segment: InputRecord) -> tuple[object, list[object]]:
        """A key that segments share if their hashes can be compared, and its paths."""
        files = real_files(segment)
        kind = (segment.dtype, outline(segment.shape, segment.time), segment.reading.raw, segment.hash_version)
        return (files, segment.dataset, kind), [(file, segment.dataset) for file in files]


def contested(inputs: Sequence[InputRecord]) -> set[int]:
    """The numbers of the segments from paths at which, by the record, there was more than one array."""
    at_path = defaultdict(list)
    for number, segment in enumerate(inputs):
        for file in segment.files:
            at_path[file, segment.dataset, bool(segment.frames)].append(number)
    groups = {tuple(numbers) for numbers in at_path.values() if len(numbers) > 1}
    return {number for numbers in groups if _disagree([inputs[each] for each in numbers]) for number in numbers}


def _disagree(segments: list[InputRecord]) -> bool:
    if any(a.frames != b.frames or are_of_different_arrays(a, b) for a, b in itertools.pairwise(segments)):
        return True
    # A model takes no part of one array twice, unless `fit` was given it twice.
    distinct = {(segment.picks, segment.total): segment for segment in segments}.values()
    reaching: list[InputRecord] = []
    for segment in sorted(distinct, key=first_point):
        reaching = [other for other in reaching if other.time is None or other.end > first_point(segment)]
        if any(len(o.picks) != len(segment.picks) or shared_count(o.picks, segment.picks) for o in reaching):
            return True
        reaching.append(segment)
    return False


def first_point(segment: InputRecord) -> int:
    return as_range(segment.picks[segment.time or 0]).start


def histories(inputs: Sequence[InputRecord], numbers: Sequence[int]) -> list[list[int]]:
    """The segments of a contested path, by the array that they came from: each goes on where the last left off."""
    found: list[list[int]] = []
    for number in numbers:
        last, segment = inputs[found[-1][-1]] if found else None, inputs[number]
        if last and last.end <= first_point(segment) and not are_of_different_arrays(last, segment):
            found[-1].append(number)
        else:
            found.append([number])
    return found
