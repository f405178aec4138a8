"""Overlap between segments of different paths whose checksums differ: a copy made while its original was growing, or
another selection of a copy. Only a file that is still there can show it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.formats import Array
from streampca.history.checksums import running_totals
from streampca.history.coverage import shared_count
from streampca.history.recognition import Recognizer, fits_in, probes_worth, time_count
from streampca.history.segment_index import SegmentIndex, but_for_length, count_within, with_length
from streampca.matrix.selection import View
from streampca.model import InputRecord

_LONGEST_TABLE = 1 << 16


@dataclass
class _Readings:
    """What the files of the first `done` members hold in one selection."""

    done: int = 0
    by_samples: defaultdict[tuple[int, ...], list[tuple[InputRecord, Array]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """Those whose every value has not been needed yet."""
    by_total: defaultdict[int, list[InputRecord]] = field(default_factory=lambda: defaultdict(list))


def _form(segment: InputRecord) -> object:
    return segment.hash_version, segment.picks


def _place(segment: InputRecord) -> object:
    return segment.files, segment.dataset


class Snapshots:
    """Segments that start alike. Each file is read a few times at most, however many there are."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._members: list[InputRecord] = []
        self._index: SegmentIndex[InputRecord] = SegmentIndex(recognizer)
        self._forms: set[object] = set()
        self._places: set[object] = set()
        self._readings: defaultdict[object, _Readings] = defaultdict(_Readings)
        self._probes: defaultdict[Array, int] = defaultdict(int)
        self._tables: dict[object, NDArray[np.uint64]] = {}

    def add(self, segment: InputRecord) -> None:
        self._members.append(segment)
        self._forms.add(_form(segment))
        self._places.add(_place(segment))
        if segment.total:  # a blank part is a copy of nothing in particular
            self._index.add(segment, segment)

    def overlap(self, segment: InputRecord) -> bool:
        """Whether the segment's file holds a member in a part that both took, or a member's file holds the segment."""
        if self._forms <= {_form(segment)} or (segment.location and self._places <= {_place(segment)}):
            return False  # their checksums or their selections have told already
        with suppress(DataError):
            original = self._recognizer.original(segment)
            if original and any(self._confirms(segment, held) for held in self._index.held_by(original, [segment])):
                return True
        return bool(segment.total) and any(self._confirms(holder, segment) for holder in self._holders(segment))

    def _confirms(self, holder: InputRecord, held: InputRecord) -> bool:
        """For a segment whose checksum was found in what is now at the holder's path."""
        if not shared_count(holder.picks, held.picks) or not (array := self._recognizer.intact_original(holder)):
            return False
        original = self._recognizer.intact_original(held)
        return original is None or self._recognizer.agree(array, original, held.picks)

    def _holders(self, segment: InputRecord) -> Iterator[InputRecord]:
        readings, recognizer = self._readings[_form(segment)], self._recognizer
        for member in self._members[readings.done :]:
            array = recognizer.original(member) if _form(member) != _form(segment) else None
            if array and fits_in(segment, array) and shared_count(member.picks, segment.picks):
                with suppress(DataError):
                    self._read(member, array, segment, readings)
        readings.done = len(self._members)
        for samples in [segment.samples] if segment.samples else list(readings.by_samples):
            for member, array in readings.by_samples.pop(samples, ()):
                with suppress(DataError):
                    readings.by_total[recognizer.total(array, segment.picks, segment.hash_version)].append(member)
        yield from readings.by_total.get(segment.total, ())

    def _read(self, member: InputRecord, array: Array, like: InputRecord, readings: _Readings) -> None:
        """Enter the sampled blocks of `array` as `like` selects it; or, once many were asked for, its checksum."""
        time, version = like.time, like.hash_version
        self._probes[array] += 1
        count = count_within(like, array.header.shape[time or 0])
        if time is None or self._probes[array] <= probes_worth(array) or count > _LONGEST_TABLE:
            readings.by_samples[self._recognizer.samples(array, like.picks, version)].append((member, array))
            return
        if (key := (array, version, but_for_length(like.picks, time))) not in self._tables:
            view, engine = View(array, with_length(like, count)), self._recognizer.engine
            self._tables[key] = np.array(running_totals(view, time, range(1, count + 1), version, engine), np.uint64)
        readings.by_total[int(self._tables[key][time_count(like.picks, time) - 1])].append(member)
