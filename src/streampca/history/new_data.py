"""Finding the parts of some input files that a model has yet to take in."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from streampca import formats
from streampca.errors import DataError, InputNotFoundError
from streampca.formats import Array, is_acquisition
from streampca.formats.stacks import CONTINUED, NoVolumeError, PagedArray
from streampca.history.copy_search import PrefixCandidate, find_prefixes
from streampca.history.recognition import is_same_kind, open_entry
from streampca.history.record import RecordError, cannot_grow, extends_selection, is_gone
from streampca.history.watch import ready_length, waiting
from streampca.history.working_record import WorkingRecord
from streampca.matrix.axes import resolve_axes
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, part_before, picks_of, uncovered
from streampca.matrix.source import Source, locations
from streampca.model import InputRecord, Picks


@dataclass(frozen=True, eq=False)
class _InputFile:
    """One array that was given to an update, as it was when the update looked at it."""

    array: Array
    stamp: str | None
    still: bool
    """Whether the file counts as finished: there is no watch, or it has not changed since the last look."""
    picks: Picks
    """The part of the array that `select` chooses."""
    time: int | None
    """The time axis, counted among all the axes of the file."""
    time_is_sample: bool

    @classmethod
    def of(cls, array: Array, stamp: str | None, still: bool, source: Source) -> "_InputFile":
        view = View(array, picks_of(array.header, source.reading.select))
        axes = resolve_axes(view.header, source.reading, source.model)
        time = None if axes.time is None else view.kept[axes.time]
        return cls(array, stamp, still, view.picks, time, axes.time_is_sample)

    @property
    def name(self) -> str:
        return self.array.header.name

    def parts_not_in(self, taken: Sequence[Picks]) -> list[Picks]:
        """Return the stretches of this file's selection that lie outside the selections `taken`."""
        if (left := uncovered(self.picks, taken, self.time or 0)) is None:
            raise RecordError(
                f"the model has a part of this selection of {self.name} already: select the same, or what it lacks"
            )
        return left


def new_runs(source: Source, record: WorkingRecord) -> list[Run]:
    """Return a run for each part of `source` that is not in the record, not a copy, and not still being written.

    This goes over the files in rounds: it checks each against the record, finds how much of each is ready, finds the
    copies among them, and then takes what is left.
    """
    source = as_recorded(source, record)
    finder, watch, files = _NewRunFinder(source, record), record.watch, []
    for array in source.arrays:
        if array.header.location is None:
            finder.runs.append(source.run(array))
            continue
        array = record.match_dtype(array)
        stamp = array.stamp()
        still = watch is None or watch.is_still(array.header, stamp)
        if watch and is_acquisition(array):  # its files may be grouped otherwise at each look
            still = all(map(watch.has_settled, array.parts))
        with waiting(watch, settled=still):
            file = _InputFile.of(array, stamp, still, source)
            files += [file] if finder.may_have_more(file) else []
    lengths = {}
    for file in files:  # only now, when the record has followed every file that has moved
        with waiting(watch, settled=file.still):
            lengths[file] = finder.ready_length(file)
    finder.compare(lengths)
    for file, length in lengths.items():
        with waiting(watch, settled=file.still):
            finder.take(file, length)
    return finder.runs


class _NewRunFinder:
    """Holds what `new_runs` learns about the files from one round to the next, and collects the new `runs`."""

    def __init__(self, source: Source, record: WorkingRecord) -> None:
        self.runs: list[Run] = []
        self._source, self._record = source, record
        self._candidates: dict[_InputFile, PrefixCandidate] = {}
        self._taken_whole: dict[PrefixCandidate, _InputFile] = {}
        """For a candidate, a file with the same values that has been taken."""
        self._taken_start: dict[PrefixCandidate, _InputFile] = {}
        """For a candidate, a file that starts with its values and has been taken."""

    def may_have_more(self, file: _InputFile) -> bool:
        """Tell whether the file may hold new data. This also checks it against the record, and follows moves."""
        record, array = self._record, file.array
        own = record.own_entries(array, file.stamp)
        has_more = bool(file.parts_not_in([record.inputs[number].picks for number in own]))
        record.verify(own, array, file.stamp, thoroughly=not has_more)
        if not has_more:
            return False
        original = record.original_of(array, file.stamp, self._source.reading.select)
        if original is None or is_gone(original):
            record.follow_moves(array, file.stamp)
        if original:
            record.tell_copy(file.name, original)
        return original is None

    def compare(self, lengths: Mapping[_InputFile, int]) -> None:
        """Find which files, up to their ready `lengths`, are the start of one another or of a recorded one."""
        self._record.find_longer_originals([(file.array, length) for file, length in lengths.items()])
        for file, length in lengths.items():
            if length and (picks := part_before(file.picks, file.time, length)):
                self._candidates[file] = PrefixCandidate(file.array, picks, file.time)
        find_prefixes(self._candidates.values(), self._record.recognizer)

    def take(self, file: _InputFile, length: int) -> None:
        """Add a run for each stretch of time that is ready, and is neither in the record nor in an earlier file."""
        source, record = self._source, self._record
        own = record.own_entries(file.array, file.stamp)
        taken = [record.inputs[number] for number in own]
        copied = [(record.inputs[number], part) for number, part in record.entries_copied_in(file.array, length, own)]
        fresh = file.parts_not_in([entry.picks for entry in taken] + [part for _, part in copied])
        ready = [part for picks in fresh if (part := part_before(picks, file.time, length))] if length else []
        if ready != fresh and file.still:
            self._tell_unwritten(file, length)

        readings = [
            source.reading,
            *(entry.reading for entry in taken),
            *(entry.reading for entry, _ in copied),
        ]
        grows = file.time_is_sample and not any(reading.per_run for reading in readings)
        originals = [entry.files[0] for entry, _ in copied]
        parts = self._without_shared_start(file, ready, originals) if ready else []
        if originals:
            record.tell_copy(file.name, originals[0])
            if ready == fresh and not parts:
                record.note_copy(file.array, file.stamp, source.reading.select, originals[0])
        if not grows and ready != fresh:
            return
        if not grows and parts not in ([], [file.picks]):
            raise cannot_grow(file.name, file.time_is_sample)
        self.runs += [open_run(View(file.array, picks), source.reading, source.model) for picks in parts]
        if parts:
            candidate = self._candidates[file]
            for prefix in candidate.prefixes:
                self._taken_start.setdefault(prefix, file)
                if prefix.count == candidate.count:
                    self._taken_whole.setdefault(prefix, file)

    def ready_length(self, file: _InputFile) -> int:
        """Count the file's time points that have been written. A file without time counts as one."""
        if file.time is None:
            return int(file.still)
        # A new file that has all its chunks is taken as `fit` would take it, blank time points included.
        is_whole = not self._record.own_entries(file.array, file.stamp) and file.array.stored(file.time) is None
        if not self._record.watch and (is_whole or self._source.reading.unwritten == "fill"):
            return file.array.header.shape[file.time]
        return ready_length(file.array, file.time, still=file.still, picks=file.picks)

    def _tell_unwritten(self, file: _InputFile, length: int) -> None:
        self._record.tell(
            f"{file.name}: its time points from {length:,} on look unwritten, and wait for a later update; "
            f"if they are data, update with --unwritten fill{' and without --watch' * bool(self._record.watch)}"
        )

    def _without_shared_start(self, file: _InputFile, ready: list[Picks], originals: list[str]) -> list[Picks]:
        """Remove from `ready` the start that the file shares with an earlier input, and add that one to `originals`."""
        candidate = self._candidates[file]
        if candidate.error:
            raise candidate.error
        for prefix in reversed(candidate.prefixes):
            if twin := (self._taken_start if prefix.count == candidate.count else self._taken_whole).get(prefix):
                left = [rest for picks in ready for rest in uncovered(picks, [prefix.picks], file.time or 0) or ()]
                originals += locations([twin.array]) * (left != ready)
                return left
        return ready


def as_recorded(source: Source, record: WorkingRecord) -> Source:
    """Regroup the files of `source` into the same arrays in which the model took them.

    An image or an acquisition may span several files, and which arrays those make depends on which files are named.
    """
    if not any(isinstance(array, PagedArray) and (array.parts or array.image_files) for array in source.arrays):
        return source
    regrouper, arrays = _Regrouper(source, record), dict[object, Array]()
    for array in source.arrays:
        with waiting(record.watch):
            for each in regrouper.arrays_for(array):
                arrays.setdefault((each.header.location or each, each.header.dataset), each)
    if list(arrays.values()) == list(source.arrays):
        return source
    stack = source.reading.stack and all(map(formats.is_single_image, arrays.values()))
    return replace(source, arrays=tuple(arrays.values()), reading=replace(source.reading, stack=stack))


def _region(dataset: str | None) -> str:
    """Return the name of a dataset without the mark that says that it continues an earlier file."""
    return (dataset or "").removesuffix(CONTINUED).strip()


class _Regrouper:
    """Opens arrays that span files as the record has them, for `as_recorded`."""

    def __init__(self, source: Source, record: WorkingRecord) -> None:
        self._source, self._record = source, record
        self._open = functools.partial(formats.open_paths, raw=source.reading.raw)
        self._images: dict[object, Sequence[Array] | None] = {}
        self._by_file: defaultdict[object, list[InputRecord]] = defaultdict(list)
        self._by_first_name: defaultdict[str, list[InputRecord]] = defaultdict(list)
        for entry in record.inputs:
            for file in entry.files:
                self._by_file[file, _region(entry.dataset)].append(entry)
            if entry.location and not entry.reading.stack:
                self._by_first_name[os.path.basename(entry.location)].append(entry)

    def arrays_for(self, array: Array) -> Sequence[Array]:
        """Return the arrays that take the place of `array`."""
        if formats.is_acquisition(array) and not self._source.stacked:
            return list(self._file_groups(array))
        if isinstance(array, PagedArray) and array.image_files:
            key = (array.image_files[0], array.header.dataset)
            if key not in self._images:
                self._images[key] = self._image_as_recorded(array)
            return self._images[key] or [array]
        return [array]

    def _image_as_recorded(self, array: PagedArray) -> Sequence[Array] | None:
        """Return the whole image, or its files apart, as the record has it. None means that `array` can stay."""
        dataset = array.header.dataset
        entries = {each for file in array.image_files for each in self._by_file.get((file, _region(dataset)), ())}
        if not entries:
            return None
        if any(entry.frames for entry in entries):
            if self._source.stacked:
                return None
            raise RecordError(
                f"the model has files of {array.header.name} as time points: "
                "give --stack if they are, or else fit again with --force"
            )
        if gone := next((file for each in entries for file in each.files if is_gone(file)), None):
            raise RecordError(
                f"the model has {gone}, which is gone, so what is new in its image cannot be told: restore it"
            )
        whole = self._open([array.header.location or ""], dataset=dataset)[0] if array.is_piece else array
        if all(each.location == whole.header.location and is_same_kind(each, whole) for each in entries):
            return [whole]
        files = [file for file in array.image_files if not is_gone(file)]
        return None if array.is_piece else self._open(files, dataset=dataset, apart=True)

    def _file_groups(self, array: PagedArray) -> Iterator[Array]:
        """Yield an acquisition's files in the groups in which the model took them, and the new files as a group."""
        region, files, watch = _region(array.header.dataset), list(array.parts), self._record.watch
        refusal = self._growth_error(array)
        has_before = (array.previous_part, region) in self._by_file
        # Every file is looked at, so that all have settled by the next look.
        settled = {file for file in files if watch is None or watch.has_settled(file)}
        while files:
            if entry := next(iter(self._by_file.get((files[0], region), ())), None):
                count = len(list(itertools.takewhile(set(entry.files).__contains__, files)))
                with suppress(InputNotFoundError):  # the others were cleared away, so these cannot be checked
                    is_as_named = (entry.files, entry.dataset) == (array.parts, array.header.dataset)
                    yield array if is_as_named else open_entry(entry)
            elif copy := self._copy_at(files, array):
                count = len(copy.parts)
                yield copy
            else:
                new = list(itertools.takewhile(lambda file: (file, region) not in self._by_file, files))
                ready, count = list(itertools.takewhile(settled.__contains__, new)), len(new)
                if has_before and refusal:
                    raise refusal
                if ready and (ready == new or not refusal):
                    yield from self._open_new(ready, array, is_continued=has_before)
            files, has_before = files[count:], True

    def _open_new(self, files: list[str], array: PagedArray, *, is_continued: bool) -> Sequence[Array]:
        """Open new files of an acquisition. If `is_continued`, include the volume that began in the file before."""
        dataset = array.header.dataset
        try:
            if is_continued:
                try:
                    return self._open(files, dataset=f"{_region(dataset)} {CONTINUED}")
                except InputNotFoundError:
                    self._record.tell(f"{files[0]} starts inside a volume whose start cannot be found: left out")
            return [array] if tuple(files) == array.parts else self._open(files, dataset=dataset)
        except NoVolumeError:
            self._record.tell(f"{files[-1]} completes no volume, so it waits for the next file of its acquisition")
            return []

    def _copy_at(self, files: list[str], array: PagedArray) -> PagedArray | None:
        """Open the first few `files` as one array if they look like a recorded group that was copied or moved."""
        for entry in self._by_first_name.get(os.path.basename(files[0]), ()):
            if _region(entry.dataset) == _region(array.header.dataset) and is_same_kind(entry, array):
                head = files[: len(entry.files)]
                with suppress(DataError):
                    copy = array if tuple(head) == array.parts else self._open(head, dataset=entry.dataset)[0]
                    if isinstance(copy, PagedArray) and self._record.recognizer.looks_like(entry, copy):
                        return copy
        return None

    def _growth_error(self, array: Array) -> RecordError | None:
        """Return the error that says why further files of `array` cannot be added as a run, or None if they can."""
        header, reading = array.header, self._source.reading
        view = View(array, picks_of(header, reading.select))
        time_is_sample = resolve_axes(view.header, reading, self._source.model).time_is_sample
        if reading.per_run or not time_is_sample:
            return cannot_grow(header.name, time_is_sample)
        is_all = header.time is None or view.picks[header.time] == range(header.shape[header.time])
        return None if is_all else extends_selection(header.name)
