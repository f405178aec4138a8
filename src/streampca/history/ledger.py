"""A model's record while files are compared with it. It is kept current: files get touched, copied and moved."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.formats import Array, parts_of
from streampca.history.copy_search import EntryIndex, originals_of_short_copies
from streampca.history.recognition import Recognizer, fits_in, is_same_kind, opening_in
from streampca.history.record import (
    entries_at_reused_paths,
    first_point,
    is_gone,
    openings_differ,
    rewritten,
    split_into_chains,
)
from streampca.history.watch import Watch
from streampca.model import FittedModel, InputRecord, Picks
from streampca.model.input_record import HASH_VERSION

_SAMPLED_ENTRIES = 8
"""Of a file that has grown in more steps than this, only so many are sampled, so that watching does not slow down."""


_CONFIRMED = f" hash {HASH_VERSION}"
"""Ends the state of a copy that the present checksum has found."""


def _copy_note(array: Array, stamp: str | None, select: str | None) -> tuple[str, str]:
    header = array.header
    return f"{header.location} {header.dataset} {select}", f"{stamp} {header.shape}"


def _place(entry: InputRecord) -> object:
    return entry.frames or entry.location, entry.dataset


class Ledger:
    """Entries are known by their numbers in `inputs`. A chain lists those of one array, in order of time."""

    def __init__(self, fitted: FittedModel | None, engine: Engine, watch: Watch | None) -> None:
        self.inputs = list(fitted.inputs if fitted else ())
        self.copies = dict(fitted.copies if fitted else {})
        self.recognizer, self.watch = Recognizer(engine), watch
        self.at_reused_paths = entries_at_reused_paths(self.inputs)
        """The entries from paths at which there was more than one array."""
        self._by_place: defaultdict[object, list[int]] = defaultdict(list)
        for number, entry in enumerate(self.inputs):
            if entry.location:
                self._by_place[_place(entry)].append(number)
        self._chains = [chain for numbers in self._by_place.values() for chain in self._as_chains(numbers)]
        self._longer: defaultdict[Array, list[list[list[int]]]] = defaultdict(list)

    def _as_chains(self, numbers: list[int]) -> list[list[int]]:
        if self.at_reused_paths.isdisjoint(numbers):
            return [sorted(numbers, key=lambda number: first_point(self.inputs[number]))]
        return split_into_chains(self.inputs, numbers)

    def _indexed(self, chains: Sequence[list[int]]) -> EntryIndex[list[int]]:
        index: EntryIndex[list[int]] = EntryIndex(self.recognizer)
        for chain in chains:
            index.add(self.inputs[chain[0]], chain)
        return index

    @functools.cached_property
    def _index(self) -> EntryIndex[list[int]]:
        """Of arrays with equal values one is enough, if possible one that is still there."""

        def content(number: int) -> object:
            each = self.inputs[number]
            return (each.dtype, each.shape, each.picks, each.total) if each.hash_version == HASH_VERSION else number

        distinct: dict[object, list[int]] = {}
        for chain in sorted(self._chains, key=lambda chain: chain[0] in self._lost):
            distinct.setdefault(tuple(map(content, chain)), chain)
        return self._indexed(list(distinct.values()))

    @functools.cached_property
    def _lost(self) -> set[int]:
        """The entries whose files are gone, or have given way to other data that the model has."""

        def is_lost(number: int) -> bool:
            entry = self.inputs[number]
            if any(map(is_gone, entry.files)):
                return True
            if number not in self.at_reused_paths:
                return False
            original = self.recognizer.original(entry)
            with suppress(DataError):
                return original is None or not self._is_still_in(entry, original, original.stamp())
            return False

        return set(filter(is_lost, range(len(self.inputs))))

    @functools.cached_property
    def _lost_index(self) -> EntryIndex[list[int]]:
        return self._indexed([chain for chain in self._chains if not self._lost.isdisjoint(chain)])

    def noted_in(self, fitted: FittedModel) -> FittedModel:
        """The same object if there was nothing to note."""
        if self.inputs == list(fitted.inputs) and self.copies == fitted.copies:
            return fitted
        return fitted.having(inputs=tuple(self.inputs), copies=self.copies)

    def tell(self, message: str) -> None:
        (self.watch.tell if self.watch else logging.getLogger("streampca").warning)(message)

    def tell_copy(self, name: str, original: str) -> None:
        self.tell(f"{name} holds a copy of {original}: skipped")

    def note_copy(self, array: Array, stamp: str | None, select: str | None, original: str) -> None:
        """So that it is not read again while it stays as it is."""
        if stamp:
            key, state = _copy_note(array, stamp, select)
            self.copies[key] = (state + _CONFIRMED, original)

    def original_of(self, array: Array, stamp: str | None, select: str | None) -> str | None:
        """What `array` was found to be a copy of, if it is still as it was then."""
        key, state = _copy_note(array, stamp, select)
        state_then, original = self.copies.get(key, (None, ""))
        if state_then == state and not is_gone(original):  # found by the weak checksum: to be compared again
            del self.copies[key]
            return None
        return original if state_then in (state, state + _CONFIRMED) else None

    def match_dtype(self, array: Array) -> Array:
        """Integers are read as floats once they have a gap. Bring `array` or its record to floats, if the other is."""
        numbers = self._by_place.get((array.header.location, array.header.dataset), [])
        for number in numbers:
            if (floats := array.as_type(self.inputs[number].dtype)).header.dtype.kind == "f":
                array = floats
        for number in numbers:
            entry = self.inputs[number]
            with suppress(DataError):  # a gap among the values that the model took in
                if (then := array.as_type(entry.dtype)) is not array and self.recognizer.holds(entry, then):
                    self.inputs[number] = self.recognizer.rehashed(entry, array)
        return array

    def own_entries(self, array: Array, stamp: str | None) -> list[int]:
        """The numbers of the entries that came from this very array."""
        own = self._by_place.get((parts_of(array) or array.header.location, array.header.dataset), [])
        if not self.at_reused_paths.isdisjoint(own):
            return self.entries_still_in(own, array, stamp)
        if not all(fits_in(self.inputs[number], array) for number in own):
            raise rewritten(array.header.name)
        return list(own)

    def entries_still_in(self, numbers: Sequence[int], array: Array, stamp: str | None) -> list[int]:
        """Those of the entries from a contested path that `array`, which is there now, holds.

        If it holds none it is one more array at that path, unless it starts like one of them.
        """
        held = [number for number in numbers if self._is_still_in(self.inputs[number], array, stamp)]
        if not held and any(self._starts_like(self.inputs[number], array) for number in numbers):
            raise rewritten(array.header.name)
        return held

    def _is_still_in(self, entry: InputRecord, array: Array, stamp: str | None) -> bool:
        is_untouched = stamp is not None and stamp == entry.stamp
        return self.recognizer.looks_like(entry, array) if is_untouched else self.recognizer.holds(entry, array)

    def _starts_like(self, entry: InputRecord, array: Array) -> bool:
        if not is_same_kind(entry, array):
            return False
        if not entry.opening:
            return any(entry.samples) and self.recognizer.looks_like(entry, array)
        opening = opening_in(array, entry)
        return any(opening) and not openings_differ(opening, entry.opening)

    def verify(self, numbers: Sequence[int], array: Array, stamp: str | None, *, thoroughly: bool) -> None:
        """Refuse an array that has been touched and no longer holds these entries."""
        touched = [number for number in numbers if stamp is None or stamp != self.inputs[number].stamp]
        if thoroughly and stamp:
            intact = all(self.recognizer.holds(self.inputs[number], array) for number in touched)
        else:
            sampled = {*touched[:: len(touched) // _SAMPLED_ENTRIES + 1], *touched[-1:]}
            intact = all(self.recognizer.looks_like(self.inputs[number], array) for number in sampled)
        if not intact:
            raise rewritten(array.header.name)
        for number in touched if stamp else ():
            entry = self.recognizer.upgraded(self.inputs[number], array) if thoroughly else self.inputs[number]
            self.inputs[number] = replace(entry, stamp=stamp)

    def find_longer_originals(self, arrays: Sequence[tuple[Array, int]]) -> None:
        """Prepare `entries_copied_in` for arrays with so many written time points, which may be copies cut short."""
        for family in self._index.families.values():
            alike = [(array, length) for array, length in arrays if is_same_kind(family.example, array)]
            for array, longer in originals_of_short_copies(
                family, alike, self._original_of_chain, self.recognizer
            ).items():
                self._longer[array].append(longer)

    def _original_of_chain(self, chain: list[int]) -> Array | None:
        """Where it is now, which may not be where it was when it was indexed."""
        return self.recognizer.original(self.inputs[chain[0]])

    def chains_in(self, array: Array) -> Iterator[list[int]]:
        """Those whose first entries have checksums that `array` has too."""
        return self._index.held_by(array)

    def entries_copied_in(self, array: Array, length: int, own: Sequence[int]) -> Iterator[tuple[int, Picks]]:
        """The entries, besides its `own`, that `array` holds too, each with the part of it that is held.

        Only the first `length` time points of `array` are known to have been written.
        """
        skipped = set(own)
        for chain in self._index.held_by(array, known=[self.inputs[number] for number in own]):
            yield from self._held(chain, array, length, skipped)
        for longer in self._longer.get(array, ()):  # they all start with the same values, so one is enough
            yield from next(filter(None, (list(self._held(each, array, length, skipped)) for each in longer)), ())

    def _held(self, chain: list[int], array: Array, length: int, skipped: set[int]) -> Iterator[tuple[int, Picks]]:
        for number in (number for number in chain if number not in skipped):
            entry = self.inputs[number]
            part = (
                entry.picks if self.is_copy(number, array) else self.recognizer.part_in_short_copy(entry, array, length)
            )
            if part is None:
                break  # a later entry that agrees, a blank frame for instance, would be a coincidence
            yield number, part

    def is_copy(self, number: int, array: Array) -> bool:
        """Whether `array` holds all of an entry. An old entry gets the present hashes if they were taken for this."""
        entry, recognizer = self.inputs[number], self.recognizer
        if entry.hash_version != HASH_VERSION and recognizer.holds(entry, array):
            self.inputs[number] = entry = recognizer.upgraded(entry, recognizer.intact_original(entry) or array)
        return recognizer.holds(entry, array)

    def follow_moves(self, array: Array, stamp: str | None) -> None:
        """The record follows those of its files that are gone, and that `array` holds."""
        for chain in self._lost_index.held_by(array):
            if not self._lost.isdisjoint(chain):
                self.follow([number for number, _ in self._held(chain, array, 0, set())], array, stamp)

    def follow_frames(self, copies: Mapping[str, str]) -> None:
        """Frames that are gone live on in their `copies`."""
        for number, entry in enumerate(self.inputs):
            frames = tuple(copies[f] if f in copies and is_gone(f) else f for f in entry.frames)
            if frames != entry.frames:
                self.inputs[number] = replace(entry, location=frames[0], frames=frames)
                self._by_place[_place(entry)].remove(number)
                self._by_place[_place(self.inputs[number])].append(number)

    def follow(self, numbers: Sequence[int], array: Array, stamp: str | None, frames: tuple[str, ...] = ()) -> None:
        """Those of the entries whose files are gone have moved to `array`, which holds them."""
        header = array.header
        for number in filter(self._lost.__contains__, numbers):
            self._by_place[_place(self.inputs[number])].remove(number)
            self.tell(f"{header.name} holds a copy of {self.inputs[number].name}, which is gone: recorded in its place")
            self.inputs[number] = replace(
                self.inputs[number],
                name=header.name,
                location=header.location,
                dataset=header.dataset,
                frames=frames or parts_of(array),
                stamp=stamp,
            )
            self._by_place[_place(self.inputs[number])].append(number)
            self._lost.discard(number)
            self.at_reused_paths.discard(number)
