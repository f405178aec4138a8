"""The record of inputs during an update, kept current as files turn out to have been touched, copied or moved."""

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
from streampca.model.inputs import HASH_VERSION

_SAMPLED_ENTRIES = 8
"""At most about this many entries of a growing file are sampled, so that a long watch does not slow down."""
_CONFIRMED = f" hash {HASH_VERSION}"
"""Ends the noted state of a copy that was found by the present checksum, and not by the weak one of format 1."""


def _copy_note(array: Array, stamp: str | None, select: str | None) -> tuple[str, str]:
    """Return the key under which a model notes that `array` is a copy, and the state of its file."""
    header = array.header
    return f"{header.location} {header.dataset} {select}", f"{stamp} {header.shape}"


def _place(entry: InputRecord) -> object:
    return entry.frames or entry.location, entry.dataset


class WorkingRecord:
    """A changeable copy of a model's record, with which an update compares its inputs.

    An entry is known by its number in `inputs`. A chain lists the numbers of the entries that came from one array, in
    order of time: a file that grew between updates has several. A stamp is a string that changes whenever a file is
    written.
    """

    def __init__(self, fitted: FittedModel | None, engine: Engine, watch: Watch | None) -> None:
        self.inputs = list(fitted.inputs if fitted else ())
        self.copies = dict(fitted.copies if fitted else {})
        """The files that were skipped as copies: by `_copy_note`'s key, their state then and their original."""
        self.recognizer, self.watch = Recognizer(engine), watch
        self.at_reused_paths = entries_at_reused_paths(self.inputs)
        """The numbers of the entries whose path has held more than one array."""
        self._by_place: defaultdict[object, list[int]] = defaultdict(list)
        for number, entry in enumerate(self.inputs):
            if entry.location:
                self._by_place[_place(entry)].append(number)
        self._chains = [chain for numbers in self._by_place.values() for chain in self._as_chains(numbers)]
        self._longer_originals: defaultdict[Array, list[list[list[int]]]] = defaultdict(list)
        """For an array that is a copy cut short, the chains that start with it, in one list for each `EntryFamily`."""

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
        """The chains, indexed by their first entries. Of equal ones it has one, if possible one that is not lost."""

        def content(number: int) -> object:
            each = self.inputs[number]
            return (each.dtype, each.shape, each.picks, each.total) if each.hash_version == HASH_VERSION else number

        distinct: dict[object, list[int]] = {}
        for chain in sorted(self._chains, key=lambda chain: chain[0] in self._lost):
            distinct.setdefault(tuple(map(content, chain)), chain)
        return self._indexed(list(distinct.values()))

    @functools.cached_property
    def _lost(self) -> set[int]:
        """The numbers of the entries whose files are gone, or have given way to other data that the model has."""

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

    def applied_to(self, fitted: FittedModel) -> FittedModel:
        """Return the model with this record in place of its own, or the same object if nothing has changed."""
        if self.inputs == list(fitted.inputs) and self.copies == fitted.copies:
            return fitted
        return fitted.having(inputs=tuple(self.inputs), copies=self.copies)

    def tell(self, message: str) -> None:
        """Log a warning. A watch logs each one only once."""
        (self.watch.tell if self.watch else logging.getLogger("streampca").warning)(message)

    def tell_copy(self, name: str, original: str) -> None:
        self.tell(f"{name} holds a copy of {original}: skipped")

    def note_copy(self, array: Array, stamp: str | None, select: str | None, original: str) -> None:
        """Remember that `array` is a copy of `original`, so that it is not read again until it changes."""
        if stamp:
            key, state = _copy_note(array, stamp, select)
            self.copies[key] = (state + _CONFIRMED, original)

    def original_of(self, array: Array, stamp: str | None, select: str | None) -> str | None:
        """Return the path that `array` was found to be a copy of, if `array` has not changed since."""
        key, state = _copy_note(array, stamp, select)
        state_then, original = self.copies.get(key, (None, ""))
        if state_then == state and not is_gone(original):  # found by the weak checksum: to be compared again
            del self.copies[key]
            return None
        return original if state_then in (state, state + _CONFIRMED) else None

    def match_dtype(self, array: Array) -> Array:
        """Bring `array` or its entries to floats if the other is floats, and return the array.

        An integer variable is read as floats once it has a gap, so its dtype can change as it grows.
        """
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
        """Return the numbers of the entries that came from this very array. Raise if it can no longer hold them."""
        own = self._by_place.get((parts_of(array) or array.header.location, array.header.dataset), [])
        if not self.at_reused_paths.isdisjoint(own):
            return self.entries_still_in(own, array, stamp)
        if not all(fits_in(self.inputs[number], array) for number in own):
            raise rewritten(array.header.name)
        return list(own)

    def entries_still_in(self, numbers: Sequence[int], array: Array, stamp: str | None) -> list[int]:
        """Return those of a reused path's entries that `array`, which is at that path now, holds.

        If it holds none, it is one more array at that path. But if it also starts like one of them, it is refused as
        rewritten.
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
        """Raise if `array` has been written to and no longer holds these entries; otherwise note its new stamp.

        With `thoroughly` every value is compared, if the array has a stamp. Otherwise only sampled blocks are.
        """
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
        """Find the recorded arrays of which these are copies cut short, for `entries_copied_in` to use.

        Each array comes with its number of written time points.
        """
        for family in self._index.families.values():
            alike = [(array, length) for array, length in arrays if is_same_kind(family.example, array)]
            for array, longer in originals_of_short_copies(
                family, alike, self._original_of_chain, self.recognizer
            ).items():
                self._longer_originals[array].append(longer)

    def _original_of_chain(self, chain: list[int]) -> Array | None:
        """Open the chain's array where it is now, which may not be where it was when it was indexed."""
        return self.recognizer.original(self.inputs[chain[0]])

    def chains_in(self, array: Array) -> Iterator[list[int]]:
        """Yield the chains whose first entries have checksums that `array` has too."""
        return self._index.held_by(array)

    def entries_copied_in(self, array: Array, length: int, own: Sequence[int]) -> Iterator[tuple[int, Picks]]:
        """Yield the number of each entry, besides its `own`, that `array` holds, with the part that it holds.

        Only the first `length` time points of `array` are known to have been written.
        """
        skipped = set(own)
        for chain in self._index.held_by(array, known=[self.inputs[number] for number in own]):
            yield from self._parts_held(chain, array, length, skipped)
        for longer in self._longer_originals.get(array, ()):  # they all start with the same values, so one is enough
            yield from next(filter(None, (list(self._parts_held(each, array, length, skipped)) for each in longer)), ())

    def _parts_held(
        self, chain: list[int], array: Array, length: int, skipped: set[int]
    ) -> Iterator[tuple[int, Picks]]:
        """Yield a chain's entries, each with the part that `array` holds, up to the first that it lacks."""
        for number in (number for number in chain if number not in skipped):
            entry = self.inputs[number]
            part = (
                entry.picks if self.is_copy(number, array) else self.recognizer.part_in_short_copy(entry, array, length)
            )
            if part is None:
                break  # a later entry that agrees, a blank frame for instance, would be a coincidence
            yield number, part

    def is_copy(self, number: int, array: Array) -> bool:
        """Tell whether `array` holds all of an entry. If it does, an entry with old hashes gets the present ones."""
        entry, recognizer = self.inputs[number], self.recognizer
        if entry.hash_version != HASH_VERSION and recognizer.holds(entry, array):
            self.inputs[number] = entry = recognizer.upgraded(entry, recognizer.intact_original(entry) or array)
        return recognizer.holds(entry, array)

    def follow_moves(self, array: Array, stamp: str | None) -> None:
        """Find the entries whose files are gone and whose values `array` holds, and point them at `array`."""
        for chain in self._lost_index.held_by(array):
            if not self._lost.isdisjoint(chain):
                self.follow([number for number, _ in self._parts_held(chain, array, 0, set())], array, stamp)

    def follow_frames(self, copies: Mapping[str, str]) -> None:
        """Replace each recorded frame that is gone by its copy. `copies` maps the old paths to the new."""
        for number, entry in enumerate(self.inputs):
            frames = tuple(copies[f] if f in copies and is_gone(f) else f for f in entry.frames)
            if frames != entry.frames:
                self.inputs[number] = replace(entry, location=frames[0], frames=frames)
                self._by_place[_place(entry)].remove(number)
                self._by_place[_place(self.inputs[number])].append(number)

    def follow(self, numbers: Sequence[int], array: Array, stamp: str | None, frames: tuple[str, ...] = ()) -> None:
        """Point those of these entries whose files are gone at `array`, which is known to hold them."""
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
