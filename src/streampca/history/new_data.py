"""Which parts of some files a model has yet to take in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streampca.formats import Array, is_acquisition
from streampca.history import record
from streampca.history.coverage import before, uncovered
from streampca.history.ledger import Ledger
from streampca.history.prefixes import Candidate, find_prefixes
from streampca.history.regrouping import as_recorded
from streampca.history.watch import ready_length, waiting
from streampca.matrix.axes import resolve_axes
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, picks_of
from streampca.matrix.source import Source, locations
from streampca.model import Picks


@dataclass(frozen=True, eq=False)
class _File:
    array: Array
    stamp: str | None
    still: bool
    picks: Picks
    """What is selected of it."""
    time: int | None
    """Counted among all its axes."""
    time_is_sample: bool

    @classmethod
    def of(cls, array: Array, stamp: str | None, still: bool, source: Source) -> "_File":
        view = View(array, picks_of(array.header, source.reading.select))
        axes = resolve_axes(view.header, source.reading, source.model)
        time = None if axes.time is None else view.kept[axes.time]
        return cls(array, stamp, still, view.picks, time, axes.time_is_sample)

    @property
    def name(self) -> str:
        return self.array.header.name

    def without(self, taken: Sequence[Picks]) -> list[Picks]:
        if (left := uncovered(self.picks, taken, self.time or 0)) is None:
            raise record.RecordError(
                f"the model has a part of this selection of {self.name} already: select the same, or what it lacks"
            )
        return left


def new_runs(source: Source, ledger: Ledger) -> list[Run]:
    """What `source` holds that is not in the record, is not there twice, and is not still being written."""
    source = as_recorded(source, ledger)
    arrivals, watch, files = _Arrivals(source, ledger), ledger.watch, []
    for array in source.arrays:
        if array.header.location is None:
            arrivals.runs.append(source.run(array))
            continue
        array = ledger.in_one_type(array)
        stamp = array.stamp()
        still = watch is None or watch.is_still(array.header, stamp)
        if watch and is_acquisition(array):  # its files may be grouped otherwise at each look
            still = all(map(watch.has_settled, array.parts))
        with waiting(watch, settled=still):
            file = _File.of(array, stamp, still, source)
            files += [file] if arrivals.may_have_more(file) else []
    lengths = {}
    for file in files:  # only now, when the record has followed every file that has moved
        with waiting(watch, settled=file.still):
            lengths[file] = arrivals.ready_length(file)
    arrivals.compare(lengths)
    for file, length in lengths.items():
        with waiting(watch, settled=file.still):
            arrivals.take(file, length)
    return arrivals.runs


class _Arrivals:
    def __init__(self, source: Source, ledger: Ledger) -> None:
        self.runs: list[Run] = []
        self._source, self._ledger = source, ledger
        self._candidates: dict[_File, Candidate] = {}
        self._taken_whole: dict[Candidate, _File] = {}
        self._taken_start: dict[Candidate, _File] = {}
        """For the values that a candidate stands for, an arrival that was taken and is them, or starts with them."""

    def may_have_more(self, file: _File) -> bool:
        """Also checks the file against the record, and brings that up to date."""
        ledger, array = self._ledger, file.array
        own = ledger.own(array, file.stamp)
        has_more = bool(file.without([ledger.inputs[number].picks for number in own]))
        ledger.verify(own, array, file.stamp, thoroughly=not has_more)
        if not has_more:
            return False
        original = ledger.original_of(array, file.stamp, self._source.reading.select)
        if original is None or record.is_gone(original):
            ledger.follow_moves(array, file.stamp)
        if original:
            ledger.tell_copy(file.name, original)
        return original is None

    def compare(self, lengths: Mapping[_File, int]) -> None:
        """Find which files, up to their ready `lengths`, are the start of one another or of a recorded one."""
        self._ledger.find_originals([(file.array, length) for file, length in lengths.items()])
        for file, length in lengths.items():
            if length and (picks := before(file.picks, file.time, length)):
                self._candidates[file] = Candidate(file.array, picks, file.time)
        find_prefixes(self._candidates.values(), self._ledger.recognizer)

    def take(self, file: _File, length: int) -> None:
        """Add a run for each stretch of time that is ready, and is neither in the record nor in another arrival."""
        source, ledger = self._source, self._ledger
        own = ledger.own(file.array, file.stamp)
        taken = [ledger.inputs[number] for number in own]
        copied = [(ledger.inputs[number], part) for number, part in ledger.copied_by(file.array, length, own)]
        fresh = file.without([segment.picks for segment in taken] + [part for _, part in copied])
        ready = [part for picks in fresh if (part := before(picks, file.time, length))] if length else []
        if ready != fresh and file.still:
            self._tell_unwritten(file, length)

        readings = [
            source.reading,
            *(segment.reading for segment in taken),
            *(segment.reading for segment, _ in copied),
        ]
        grows = file.time_is_sample and not any(reading.per_run for reading in readings)
        originals = [segment.files[0] for segment, _ in copied]
        parts = self._less_twins(file, ready, originals) if ready else []
        if originals:
            ledger.tell_copy(file.name, originals[0])
            if ready == fresh and not parts:
                ledger.note_copy(file.array, file.stamp, source.reading.select, originals[0])
        if not grows and ready != fresh:
            return
        if not grows and parts not in ([], [file.picks]):
            raise record.cannot_grow(file.name, file.time_is_sample)
        self.runs += [open_run(View(file.array, picks), source.reading, source.model) for picks in parts]
        if parts:
            candidate = self._candidates[file]
            for prefix in candidate.prefixes:
                self._taken_start.setdefault(prefix, file)
                if prefix.count == candidate.count:
                    self._taken_whole.setdefault(prefix, file)

    def ready_length(self, file: _File) -> int:
        """In time points. A file without time counts as one."""
        if file.time is None:
            return int(file.still)
        # A new file that has all its chunks is taken as `fit` would take it, blank time points included.
        is_whole = not self._ledger.own(file.array, file.stamp) and file.array.stored(file.time) is None
        if not self._ledger.watch and (is_whole or self._source.reading.unwritten == "fill"):
            return file.array.header.shape[file.time]
        return ready_length(file.array, file.time, still=file.still, picks=file.picks)

    def _tell_unwritten(self, file: _File, length: int) -> None:
        self._ledger.tell(
            f"{file.name}: its time points from {length:,} on look unwritten, and wait for a later update; "
            f"if they are data, update with --unwritten fill{' and without --watch' * bool(self._ledger.watch)}"
        )

    def _less_twins(self, file: _File, ready: list[Picks], originals: list[str]) -> list[Picks]:
        """`ready`, less the start that the file shares with an earlier arrival, which is added to `originals`."""
        candidate = self._candidates[file]
        if candidate.error:
            raise candidate.error
        for prefix in reversed(candidate.prefixes):
            if twin := (self._taken_start if prefix.count == candidate.count else self._taken_whole).get(prefix):
                left = [rest for picks in ready for rest in uncovered(picks, [prefix.picks], file.time or 0) or ()]
                originals += locations([twin.array]) * (left != ready)
                return left
        return ready
