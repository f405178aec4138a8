"""Finding copies among thousands of files without comparing them in pairs.

`EntryIndex` finds the recorded entries that an array holds, at a cost that does not grow with their number.
`find_prefixes` finds the arrays that are the start of others, as a copy is that was made while its original grew.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats import Array
from streampca.history.checksums import running_totals
from streampca.history.recognition import (
    Recognizer,
    fits_in,
    is_same_kind,
    max_probes,
    sample_shape,
    shape_without_time,
)
from streampca.matrix.selection import View, along, as_range, picks_without_length, selected_shape, time_count
from streampca.model import InputRecord, Picks
from streampca.model.inputs import HASH_VERSION

T = TypeVar("T")

_FIRST_VALUES = 1 << 14
"""The first stretch of time that `find_prefixes` compares has about this many values."""


def with_length(entry: InputRecord, count: int) -> Picks:
    """Return the entry's selection, cut or continued to `count` time points."""
    if entry.time is None:
        return entry.picks
    points = as_range(entry.picks[entry.time])
    return along(entry.picks, entry.time, range(points.start, points.start + count * points.step, points.step))


def count_within(entry: InputRecord, length: int) -> int:
    """Count how many of the first `length` time points the entry's selection would take if it went on."""
    if entry.time is None:
        return 1
    points = as_range(entry.picks[entry.time])
    return len(range(points.start, length, points.step))


class EntryFamily(Generic[T]):
    """The entries of an `EntryIndex` that differ only in their length and their values.

    One read of an array gives its checksum at each of their lengths, and so compares it with them all.
    """

    def __init__(self, example: InputRecord) -> None:
        self.example = example
        self.members: list[tuple[InputRecord, T]] = []
        self._counts: list[int] = []
        self._by_total: dict[tuple[int, int], list[T]] = {}
        self._shortest: dict[Shape, InputRecord] = {}
        """The shortest member for each shape of the sampled blocks."""
        self._counts_by_first_block: defaultdict[tuple[Shape, int], set[int]] = defaultdict(set)
        self._samples_by_count: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._all_sampled = True

    def add(self, entry: InputRecord, item: T) -> None:
        count, shape = time_count(entry.picks, entry.time), sample_shape(entry.picks)
        if count not in self._samples_by_count:
            bisect.insort(self._counts, count)
        self.members.append((entry, item))
        self._by_total.setdefault((count, entry.total), []).append(item)
        self._samples_by_count[count].add(entry.samples)
        if shape not in self._shortest or entry.end < self._shortest[shape].end:
            self._shortest[shape] = entry
        if entry.samples:
            self._counts_by_first_block[shape, entry.samples[0]].add(count)
        else:
            self._all_sampled = False

    def held_by(self, array: Array, recognizer: Recognizer, known: Mapping[int, int]) -> Iterator[T]:
        """Yield the items of the members whose checksums `array` has.

        `known` maps numbers of time points to the checksums that `array` is known to have, which need no read.
        """
        time, version, most = self.example.time, self.example.hash_version, max_probes(array)
        room = count_within(self.example, array.header.shape[time or 0])
        counts = self._counts[: bisect.bisect(self._counts, room)]
        yield from (item for key in known.items() for item in self._by_total.get(key, ()))
        counts = [count for count in counts if count not in known]
        if counts and self._all_sampled:
            counts = self._starting_alike(array, counts, recognizer)
        if time is not None and len(counts) > most:
            view = View(array, with_length(self.example, counts[-1]))
            totals = running_totals(view, time, counts, version, recognizer.engine)
        else:
            counts = [count for count in counts if self._sampled_alike(array, count, recognizer)]
            totals = [recognizer.checksum(array, with_length(self.example, count), version) for count in counts]
        for key in zip(counts, totals, strict=True):
            yield from self._by_total.get(key, ())

    def _starting_alike(self, array: Array, counts: list[int], recognizer: Recognizer) -> list[int]:
        """Keep the lengths at which a member has the array's first block, unless that takes many reads to tell."""
        if len(self._shortest) > max_probes(array):
            return counts
        alike: set[int] = set()
        for shape, entry in self._shortest.items():
            if fits_in(entry, array):
                first = recognizer.block_hash(array, entry.picks, 0, entry.hash_version)
                alike |= self._counts_by_first_block.get((shape, first), set())
        return sorted(alike.intersection(counts))

    def _sampled_alike(self, array: Array, count: int, recognizer: Recognizer) -> bool:
        """Tell whether a member with `count` time points may have the same sampled blocks as `array`."""
        picks, known = with_length(self.example, count), self._samples_by_count[count]
        return () in known or recognizer.block_hashes(array, picks, self.example.hash_version) in known


def _family_key(entry: InputRecord) -> object:
    time = entry.time
    return (
        entry.hash_version,
        entry.dtype,
        shape_without_time(entry.shape, time),
        picks_without_length(entry.picks, time),
    )


class EntryIndex(Generic[T]):
    """Maps entries to items of the caller's choice, which are looked up by an array that holds the entry."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self.families: dict[object, EntryFamily[T]] = {}

    def add(self, entry: InputRecord, item: T) -> None:
        if (key := _family_key(entry)) not in self.families:
            self.families[key] = EntryFamily(entry)
        self.families[key].add(entry, item)

    def held_by(self, array: Array, known: Sequence[InputRecord] = ()) -> Iterator[T]:
        """Yield the items of the entries whose checksums `array` has. Those it is `known` to hold need no read."""
        totals: defaultdict[object, dict[int, int]] = defaultdict(dict)
        for entry in known:
            totals[_family_key(entry)][time_count(entry.picks, entry.time)] = entry.total
        for key, family in self.families.items():
            if is_same_kind(family.example, array):
                yield from family.held_by(array, self._recognizer, totals[key])


@dataclass(eq=False)
class PrefixCandidate:
    """A selection of an array, and what `find_prefixes` has found out about it."""

    array: Array
    picks: Picks
    time: int | None
    is_prefix: bool = True
    """Whether to look for this candidate at the start of the others."""
    prefixes: list["PrefixCandidate"] = field(default_factory=list)
    """The candidates that this one starts with, shortest first.

    Of equal candidates only one is listed, which may be this one itself.
    """
    error: DataError | None = None

    @property
    def count(self) -> int:
        return time_count(self.picks, self.time)

    def stretch(self, start: int, stop: int) -> Picks:
        """Return the selection of this candidate's time points from `start` to `stop`."""
        time = self.time
        return self.picks if time is None else along(self.picks, time, as_range(self.picks[time])[start:stop])


def find_prefixes(candidates: Iterable[PrefixCandidate], recognizer: Recognizer) -> None:
    """Fill in the `prefixes` of the candidates, and the `error` of those that cannot be read.

    They are sorted into groups by the checksums of ever longer stretches of time. One that is alone in its group is
    read no further, so each is read at most once, and most only for their first few values.
    """

    def kind(each: PrefixCandidate) -> object:
        header = each.array.header
        return header.dtype, shape_without_time(header.shape, each.time), picks_without_length(each.picks, each.time)

    def first_block(each: PrefixCandidate) -> object:
        if each.time is None:
            return recognizer.block_hashes(each.array, each.picks)
        return recognizer.block_hash(each.array, each.stretch(0, 1))

    pending = [(group, 0) for alike in _groups(candidates, kind) for group in _groups(alike, first_block)]
    while pending:
        group, start = pending.pop()
        frame = math.prod(selected_shape(group[0].stretch(0, 1)))
        stop = max(2 * start, 1, _FIRST_VALUES // frame)
        pending += [(rest, stop) for rest in _compare_stretch(group, start, stop, recognizer)]


def _groups(
    candidates: Iterable[PrefixCandidate], key: Callable[[PrefixCandidate], object]
) -> list[list[PrefixCandidate]]:
    """Group the candidates by `key`, and keep the groups in which one could be the start of another."""
    groups = defaultdict(list)
    for each in candidates:
        try:
            groups[key(each)].append(each)
        except DataError as error:
            each.error = error
    return [group for group in groups.values() if len(group) > 1 and any(each.is_prefix for each in group)]


def _compare_stretch(
    group: list[PrefixCandidate], start: int, stop: int, recognizer: Recognizer
) -> list[list[PrefixCandidate]]:
    """Compare the time points from `start` to `stop` of candidates that are equal before `start`.

    Those that end by `stop` are noted as prefixes. The result is the groups that are still equal and go on beyond it.
    """
    ends = sorted({stop, *(each.count for each in group if each.is_prefix and each.count < stop)})
    ended: dict[tuple[int, int], PrefixCandidate] = {}
    at_stop: dict[PrefixCandidate, int] = {}
    for each in sorted(group, key=lambda each: (each.count, not each.is_prefix)):
        own = ends[: bisect.bisect(ends, each.count)] if each.time is not None else [1]
        try:
            totals = _totals(each, start, own, recognizer) if own else []
        except DataError as error:
            each.error = error
            continue
        if each.is_prefix and each.count <= stop:
            ended.setdefault((each.count, totals[-1]), each)
        each.prefixes += [ended[key] for key in zip(own, totals, strict=True) if key in ended]
        if each.count > stop:
            at_stop[each] = totals[-1]
    return _groups(at_stop, at_stop.__getitem__)


def _totals(each: PrefixCandidate, start: int, ends: list[int], recognizer: Recognizer) -> list[int]:
    """Return the checksums of the candidate's time points from `start` to each of the `ends`."""
    if each.time is None:
        return [recognizer.checksum(each.array, each.picks)]
    view = View(each.array, each.stretch(start, ends[-1]))
    return running_totals(view, each.time, [end - start for end in ends], HASH_VERSION, recognizer.engine)


def originals_of_short_copies(
    family: EntryFamily[T],
    arrays: Sequence[tuple[Array, int]],
    opened: Callable[[T], Array | None],
    recognizer: Recognizer,
) -> dict[Array, list[T]]:
    """Find, for each array, the items of the family's longer members whose files start with that array.

    `arrays` pairs each array with its number of written time points, and `opened` opens the file of an item.
    """
    example, longest = family.example, max(time_count(each.picks, each.time) for each, _ in family.members)
    counts = [(array, count_within(example, length)) for array, length in arrays]
    short = [
        PrefixCandidate(array, with_length(example, count), example.time)
        for array, count in counts
        if 0 < count < longest
    ]
    originals = {}
    for entry, item in _worth_opening(family, short, recognizer):
        if original := opened(item):
            originals[PrefixCandidate(original, entry.picks, example.time, is_prefix=False)] = item
    if not originals:
        return {}
    find_prefixes([*short, *originals], recognizer)
    items = defaultdict(list)
    for candidate, item in originals.items():
        for prefix in candidate.prefixes:
            items[prefix].append(item)
    # One that could not be read is compared with them all, which raises the error where it can be dealt with.
    return {
        each.array: list(originals.values()) if each.error else items.get(each.prefixes[-1], [])
        for each in short
        if each.prefixes or each.error
    }


def _worth_opening(
    family: EntryFamily[T], short: Sequence[PrefixCandidate], recognizer: Recognizer
) -> list[tuple[InputRecord, T]]:
    """List the members that are longer than one of `short`, and whose first block does not rule that one out."""
    shapes = {sample_shape(entry.picks) for entry, _ in family.members}
    by_shape: dict[object, int] = {}
    by_block: dict[object, int] = {}
    for each in sorted(short, key=lambda each: each.count):
        by_shape.setdefault(shape := sample_shape(each.picks), each.count)
        if shape in shapes:
            try:
                block = recognizer.block_hash(each.array, each.picks, 0, family.example.hash_version)
            except DataError:
                continue
            by_block.setdefault((shape, block), each.count)

    def is_worth(entry: InputRecord) -> bool:
        shape, count = sample_shape(entry.picks), time_count(entry.picks, entry.time)
        unlike = next((least for other, least in by_shape.items() if other != shape), count)
        return min(unlike, by_block.get((shape, entry.samples[0]), count)) < count

    return [(entry, item) for entry, item in family.members if is_worth(entry)]
