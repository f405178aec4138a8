"""Finding data that models have in common, which a merge would count twice.

Batches are compared by their marks. Recorded entries are compared in three ways, the cheapest first: by their
checksums, by their paths, and by reading the files that are still there.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.formats import Array
from streampca.history.checksums import running_totals
from streampca.history.copy_search import EntryIndex, count_within, with_length
from streampca.history.recognition import Recognizer, fits_in, max_probes, shape_without_time
from streampca.history.record import are_of_different_arrays
from streampca.matrix.fingerprint import SCHEMES
from streampca.matrix.selection import View, as_range, picks_without_length, shared_count, time_count
from streampca.model import FittedModel, InputRecord, Picks
from streampca.model.inputs import HASH_VERSION

_LONGEST_TABLE = 1 << 16
"""The most time points for which a file's checksum is kept at every length."""
_BEYOND_CHANCE = 64
"""Batches of fewer values than this may well be equal in two shares of the data."""


def with_batch_mark(fitted: FittedModel) -> FittedModel:
    """Give the model a mark, which is a hash of its first batches, unless it has one or has too few values.

    Batches leave no entry in the record, so the mark stands for them in every model that descends from this one.
    """
    if fitted.marks or (not fitted.held and fitted.moments.rows * fitted.features.count < _BEYOND_CHANCE):
        return fitted
    return fitted.having(marks=_present_mark(fitted))


def _present_mark(fitted: FittedModel) -> tuple[str, ...]:
    """Return a hash that is equal for models of the same batches, or none if all rows are alike, as blanks are."""
    if fitted.held:
        rows = fitted.held[0][0]
        parts = [rows[:2]]
        is_distinctive = bool((rows[:2] != rows[0]).any())
    elif fitted.unrecorded and fitted.state and fitted.state.is_sufficient:
        moments = fitted.moments
        parts = [moments.anchor, moments.offset, moments.squares, fitted.state.matrix[:2]]
        is_distinctive = bool(moments.squares.any())
    else:
        return ()
    digest = hashlib.sha256(b"".join(np.ascontiguousarray(part).tobytes() for part in parts))
    return (digest.hexdigest()[:16],) * is_distinctive


class OverlapCheck:
    """Collects the data of the models in a merge, one model at a time, and refuses any that comes twice."""

    def __init__(self, engine: Engine) -> None:
        self._recognizer = Recognizer(engine)
        self._marks: set[str] = set()
        self._by_content: defaultdict[object, list[InputRecord]] = defaultdict(list)
        self._by_path = _PathIndex()
        self._alike: defaultdict[object, _PartialOverlaps] = defaultdict(lambda: _PartialOverlaps(self._recognizer))

    def add(self, fitted: FittedModel, name: str) -> None:
        """Add the data of the model called `name`. Raise if an earlier model has some of it."""
        marks = {*fitted.marks, *_present_mark(fitted)}
        shared = next((entry.name for entry in fitted.inputs if self._has_data_of(entry)), None)
        if shared or not self._marks.isdisjoint(marks):
            raise DataError(
                f"{name} shares {shared or 'batches of data'} with a model before it, which would count twice: "
                "leave it out, and add its other inputs with update"
            )
        self._marks |= marks
        for entry in fitted.inputs:
            self._by_content[_content_key(entry)].append(entry)
            self._by_path.add(entry)
            for key in {_start_key(entry), (_kind_key(entry), entry.hash_version)} - {None}:
                self._alike[key].add(entry)

    def _has_data_of(self, entry: InputRecord) -> bool:
        # Blank shares, whose checksum is 0, may well be equal.
        equal = self._by_content.get(_content_key(entry), ()) if entry.total else ()
        if any(not self._differ_after_all(entry, other) for other in equal):
            return True
        if any(_may_share(entry, other, self._recognizer) for other in self._by_path.rivals(entry)):
            return True
        # Hashes of different versions say nothing of each other, so all those entries count as starting alike.
        keys = [_start_key(entry), *((_kind_key(entry), each) for each in SCHEMES if each != entry.hash_version)]
        return any(self._alike[key].overlap(entry) for key in keys if key in self._alike)

    def _differ_after_all(self, first: InputRecord, second: InputRecord) -> bool:
        """Tell whether two entries with equal checksums hold different values, as the weak old checksum allows."""
        if first.hash_version == HASH_VERSION:
            return False
        if first.samples and second.samples and first.samples != second.samples:
            return True
        recognizer = self._recognizer
        with suppress(DataError):
            if (one := recognizer.intact_original(first)) and (other := recognizer.intact_original(second)):
                return recognizer.checksum(one, first.picks) != recognizer.checksum(other, second.picks)
        return False


def _content_key(entry: InputRecord) -> object:
    return entry.hash_version, entry.total, entry.dtype, tuple(len(as_range(pick)) for pick in entry.picks)


def _kind_key(entry: InputRecord) -> object:
    return entry.dtype, shape_without_time(entry.shape, entry.time)


def _start_key(entry: InputRecord) -> object:
    """Return a key that a file shares with its copies, however long they are. An array in memory has None."""
    first = entry.opening[:1] or entry.samples[:1]
    return (_kind_key(entry), entry.hash_version, first) if first else None


class _PathIndex:
    """Finds entries by the paths of their files."""

    def __init__(self) -> None:
        self._places: defaultdict[object, set[object]] = defaultdict(set)
        self._entries: dict[object, dict[object, dict[Picks, list[InputRecord]]]] = {}
        """The entries by place, then by the first hash of their opening, and then by selection."""

    def add(self, entry: InputRecord) -> None:
        place, paths = self._place_and_paths(entry)
        for path in paths:
            self._places[path].add(place)
        by_opening = self._entries.setdefault(place, {})
        by_opening.setdefault(entry.opening[:1], {}).setdefault(entry.picks, []).append(entry)

    def rivals(self, entry: InputRecord) -> Iterator[InputRecord]:
        """Yield the entries that share a path with this one, but for the many whose hashes plainly differ."""
        own, paths = self._place_and_paths(entry)
        for place in {place for path in paths for place in self._places.get(path, ())}:
            by_opening = self._entries[place]
            for opening in (entry.opening[:1], ()) if place == own and entry.opening else by_opening:
                for picks, others in by_opening.get(opening, {}).items():
                    if place != own or picks != entry.picks or not entry.total:  # else the checksums tell
                        yield from others

    @staticmethod
    def _place_and_paths(entry: InputRecord) -> tuple[object, list[object]]:
        """Return a key that entries share if their hashes can be compared, and the entry's paths."""
        files = _real_files(entry)
        kind = (entry.dtype, shape_without_time(entry.shape, entry.time), entry.reading.raw, entry.hash_version)
        return (files, entry.dataset, kind), [(file, entry.dataset) for file in files]


def _real_files(entry: InputRecord) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, entry.files))


def _may_share(first: InputRecord, second: InputRecord, recognizer: Recognizer) -> bool:
    """Tell whether two entries with a path in common overlap there, and nothing shows their data to differ."""
    files, others = (first.files, second.files) if first.files == second.files else map(_real_files, (first, second))
    # A stack that has gained frames is still the same array.
    if all(a == b for a, b in zip(files, others, strict=False)) and len(first.picks) == len(second.picks):
        if are_of_different_arrays(first, second) or not shared_count(first.picks, second.picks):
            return False
    elif bool(first.frames) == bool(second.frames) and _frame_kind(first) != _frame_kind(second):
        return False
    if first.stamp is not None and first.stamp == second.stamp:
        return True
    return not (_has_replaced(first, second, recognizer) or _has_replaced(second, first, recognizer))


def _frame_kind(entry: InputRecord) -> object:
    return entry.dtype, entry.shape[bool(entry.frames) :]


def _has_replaced(first: InputRecord, second: InputRecord, recognizer: Recognizer) -> bool:
    """Tell whether the files hold `first` now, and other values where `second` was."""
    with suppress(DataError):
        return recognizer.is_overwritten(second) and recognizer.intact_original(first) is not None
    return False


@dataclass
class _SelectionHashes:
    """The hashes of one selection, taken from the files of the first `done` members of a `_PartialOverlaps`."""

    done: int = 0
    by_samples: defaultdict[tuple[int, ...], list[tuple[InputRecord, Array]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """The members that have only been sampled so far, by the hashes of their sampled blocks."""
    by_total: defaultdict[int, list[InputRecord]] = field(default_factory=lambda: defaultdict(list))


def _selection_key(entry: InputRecord) -> object:
    return entry.hash_version, entry.picks


def _place(entry: InputRecord) -> object:
    return entry.files, entry.dataset


class _PartialOverlaps:
    """Finds overlap among entries that start alike, but have different paths and checksums.

    One may be a copy that was made while its original was growing, or another selection of a copy. Only a file that is
    still there can show that. Each file is read a few times at most, however many entries there are.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._members: list[InputRecord] = []
        self._index: EntryIndex[InputRecord] = EntryIndex(recognizer)
        self._selection_keys: set[object] = set()
        self._places: set[object] = set()
        self._hashes: defaultdict[object, _SelectionHashes] = defaultdict(_SelectionHashes)
        self._probes: defaultdict[Array, int] = defaultdict(int)
        self._tables: dict[object, NDArray[np.uint64]] = {}

    def add(self, entry: InputRecord) -> None:
        self._members.append(entry)
        self._selection_keys.add(_selection_key(entry))
        self._places.add(_place(entry))
        if entry.total:  # a blank part is a copy of nothing in particular
            self._index.add(entry, entry)

    def overlap(self, entry: InputRecord) -> bool:
        """Tell whether the entry's file holds a member, or a member's file the entry, in a part that both took."""
        if self._selection_keys <= {_selection_key(entry)} or (entry.location and self._places <= {_place(entry)}):
            return False  # their checksums or their selections have told already
        with suppress(DataError):
            original = self._recognizer.original(entry)
            if original and any(self._confirm_overlap(entry, held) for held in self._index.held_by(original, [entry])):
                return True
        return bool(entry.total) and any(self._confirm_overlap(holder, entry) for holder in self._holders(entry))

    def _confirm_overlap(self, holder: InputRecord, held: InputRecord) -> bool:
        """Check a match of checksums: both entries took a common part, and the holder's file is unchanged."""
        if not shared_count(holder.picks, held.picks) or not (array := self._recognizer.intact_original(holder)):
            return False
        original = self._recognizer.intact_original(held)
        return original is None or self._recognizer.agree(array, original, held.picks)

    def _holders(self, entry: InputRecord) -> Iterator[InputRecord]:
        """Yield the members whose files have the entry's checksum in the entry's selection."""
        hashes, recognizer = self._hashes[_selection_key(entry)], self._recognizer
        for member in self._members[hashes.done :]:
            array = recognizer.original(member) if _selection_key(member) != _selection_key(entry) else None
            if array and fits_in(entry, array) and shared_count(member.picks, entry.picks):
                with suppress(DataError):
                    self._hash_member(member, array, entry, hashes)
        hashes.done = len(self._members)
        for samples in [entry.samples] if entry.samples else list(hashes.by_samples):
            for member, array in hashes.by_samples.pop(samples, ()):
                with suppress(DataError):
                    hashes.by_total[recognizer.checksum(array, entry.picks, entry.hash_version)].append(member)
        yield from hashes.by_total.get(entry.total, ())

    def _hash_member(self, member: InputRecord, array: Array, like: InputRecord, hashes: _SelectionHashes) -> None:
        """Hash a member's `array` as the entry `like` selects it, and put the result in `hashes`.

        At first only blocks are sampled. Once many selections have been asked for, one read gives the checksum at every
        length.
        """
        time, version = like.time, like.hash_version
        self._probes[array] += 1
        count = count_within(like, array.header.shape[time or 0])
        if time is None or self._probes[array] <= max_probes(array) or count > _LONGEST_TABLE:
            hashes.by_samples[self._recognizer.block_hashes(array, like.picks, version)].append((member, array))
            return
        if (key := (array, version, picks_without_length(like.picks, time))) not in self._tables:
            view, engine = View(array, with_length(like, count)), self._recognizer.engine
            self._tables[key] = np.array(running_totals(view, time, range(1, count + 1), version, engine), np.uint64)
        hashes.by_total[int(self._tables[key][time_count(like.picks, time) - 1])].append(member)
