"""Which of many arrays are the start of others, without comparing them in pairs.

The arrays are sorted into groups by the checksums of ever longer stretches of time. One that is alone in its group is
read no further, so each is read at most once, and most only for their first few values.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from streampca.errors import DataError
from streampca.formats import Array
from streampca.history.checksums import running_totals
from streampca.history.coverage import along
from streampca.history.recognition import Recognizer, outline, sample_shape, selected_shape, time_count
from streampca.history.segment_index import Family, but_for_length, count_within, with_length
from streampca.matrix.selection import View, as_range
from streampca.model import InputRecord, Picks
from streampca.model.input_record import HASH_VERSION

T = TypeVar("T")

_FIRST_VALUES = 1 << 14


@dataclass(eq=False)
class Candidate:
    """A selection of an array, and what `find_prefixes` found out about it."""

    array: Array
    picks: Picks
    time: int | None
    is_prefix: bool = True
    """Whether it is to be looked for at the start of the others."""
    prefixes: list["Candidate"] = field(default_factory=list)
    """Those that it starts with, shortest first. One stands for all that are equal, perhaps this one itself."""
    error: DataError | None = None

    @property
    def count(self) -> int:
        return time_count(self.picks, self.time)

    def stretch(self, start: int, stop: int) -> Picks:
        time = self.time
        return self.picks if time is None else along(self.picks, time, as_range(self.picks[time])[start:stop])


def find_prefixes(candidates: Iterable[Candidate], recognizer: Recognizer) -> None:
    """Fill in the `prefixes` of the candidates, and the `error` of those that cannot be read."""

    def kind(each: Candidate) -> object:
        header = each.array.header
        return header.dtype, outline(header.shape, each.time), but_for_length(each.picks, each.time)

    def first_block(each: Candidate) -> object:
        if each.time is None:
            return recognizer.samples(each.array, each.picks)
        return recognizer.sample(each.array, each.stretch(0, 1))

    waiting = [(group, 0) for alike in _groups(candidates, kind) for group in _groups(alike, first_block)]
    while waiting:
        group, start = waiting.pop()
        frame = math.prod(selected_shape(group[0].stretch(0, 1)))
        stop = max(2 * start, 1, _FIRST_VALUES // frame)
        waiting += [(rest, stop) for rest in _compare_stretch(group, start, stop, recognizer)]


def _groups(candidates: Iterable[Candidate], key: Callable[[Candidate], object]) -> list[list[Candidate]]:
    """Only those in which one could be the start of another."""
    groups = defaultdict(list)
    for each in candidates:
        try:
            groups[key(each)].append(each)
        except DataError as error:
            each.error = error
    return [group for group in groups.values() if len(group) > 1 and any(each.is_prefix for each in group)]


def _compare_stretch(group: list[Candidate], start: int, stop: int, recognizer: Recognizer) -> list[list[Candidate]]:
    """Of candidates that are equal before `start`, note those that end by `stop`. The groups that go on beyond it."""
    ends = sorted({stop, *(each.count for each in group if each.is_prefix and each.count < stop)})
    ended: dict[tuple[int, int], Candidate] = {}
    at_stop: dict[Candidate, int] = {}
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


def _totals(each: Candidate, start: int, ends: list[int], recognizer: Recognizer) -> list[int]:
    if each.time is None:
        return [recognizer.total(each.array, each.picks)]
    view = View(each.array, each.stretch(start, ends[-1]))
    return running_totals(view, each.time, [end - start for end in ends], HASH_VERSION, recognizer.engine)


def cut_short(
    family: Family[T], arrays: Sequence[tuple[Array, int]], opened: Callable[[T], Array | None], recognizer: Recognizer
) -> dict[Array, list[T]]:
    """For arrays with so many written time points: the items of the members whose `opened` files start with them."""
    model, longest = family.model, max(time_count(each.picks, each.time) for each, _ in family.members)
    counts = [(array, count_within(model, length)) for array, length in arrays]
    short = [Candidate(array, with_length(model, count), model.time) for array, count in counts if 0 < count < longest]
    originals = {}
    for segment, item in _worth_opening(family, short, recognizer):
        if original := opened(item):
            originals[Candidate(original, segment.picks, model.time, is_prefix=False)] = item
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
    family: Family[T], short: Sequence[Candidate], recognizer: Recognizer
) -> list[tuple[InputRecord, T]]:
    """The members that are longer than one of `short`, and whose first block does not rule it out."""
    shapes = {sample_shape(segment.picks) for segment, _ in family.members}
    by_shape: dict[object, int] = {}
    by_block: dict[object, int] = {}
    for each in sorted(short, key=lambda each: each.count):
        by_shape.setdefault(shape := sample_shape(each.picks), each.count)
        if shape in shapes:
            try:
                block = recognizer.sample(each.array, each.picks, 0, family.model.hash_version)
            except DataError:
                continue
            by_block.setdefault((shape, block), each.count)

    def is_worth(segment: InputRecord) -> bool:
        shape, count = sample_shape(segment.picks), time_count(segment.picks, segment.time)
        unlike = next((least for other, least in by_shape.items() if other != shape), count)
        return min(unlike, by_block.get((shape, segment.samples[0]), count)) < count

    return [(segment, item) for segment, item in family.members if is_worth(segment)]
