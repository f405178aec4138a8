"""Which parts of some files a model has yet to take in."""

import bisect
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from streampca import formats
from streampca.engine.fold import Engine
from streampca.errors import DataError
from streampca.fitting import record
from streampca.fitting.readiness import Watch, ready_length
from streampca.fitting.record import RecordError
from streampca.formats import Array
from streampca.model import Pick, Segment
from streampca.source.axes import resolve_axes
from streampca.source.fingerprint import first_hash
from streampca.source.inputs import Source, locations
from streampca.source.run import Run, open_run
from streampca.source.selection import View, as_range, picks_of

_log = logging.getLogger("streampca")


@dataclass
class Arrivals:
    """Starts from a model's record, and keeps it current: files get touched, copied and moved."""

    inputs: list[Segment]
    copies: dict[str, str]
    engine: Engine
    watch: Watch | None = None
    runs: list[Run] = field(default_factory=list)
    _firsts: dict[object, list[Run]] = field(default_factory=dict)

    def look_at(self, source: Source) -> None:
        if source.stacked:
            self._look_at_stack(source)
            return
        for array in source.arrays:
            try:
                self._look_at_file(array, source)
            except DataError as error:
                if not self.watch or isinstance(error, RecordError):
                    raise
                self.watch.wait(str(error))

    def _look_at_file(self, array: Array, source: Source) -> None:
        header, stamp, reading = array.header, array.stamp(), source.reading
        if header.location is None:
            self.runs.append(source.run(array))
            return
        key, state = f"{header.location} {header.dataset} {reading.select}", f"{stamp} {header.shape}"
        if stamp and self.copies.get(key) == state:
            _log.warning("%s is a copy of data that the model has: skipped", header.name)
            return
        view = View(array, picks_of(header, reading.select))
        axes = resolve_axes(view.header, reading, source.model)
        time = None if axes.time is None else view.kept[axes.time]
        grows = axes.time_is_sample and not reading.per_run

        own = [n for n, s in enumerate(self.inputs) if (s.location, s.dataset) == (header.location, header.dataset)]
        if not all(record.fits_in(self.inputs[number], array) for number in own):
            raise record.rewritten(header.name)
        fresh = _uncovered(view.picks, [self.inputs[number] for number in own], time, header.name)
        for number in own:
            self._verify(number, array, stamp, thoroughly=not fresh)
        if fresh and (others := list(self._copied(array, stamp, own))):
            _log.warning("%s holds a copy of %s, which the model has: skipped", header.name, others[0].name)
            fresh = _uncovered(view.picks, [*(self.inputs[number] for number in own), *others], time, header.name)
            if not fresh and stamp and not any(other.location == header.location for other in others):
                self.copies[key] = state
        if fresh and fresh != [view.picks] and not grows:
            raise _cannot_grow(header.name, axes.time_is_sample)

        if fresh and time is not None:
            fresh = self._ready(array, stamp, fresh, time, source, grows=grows)
        elif fresh and self.watch and not self.watch.is_still(header, stamp):
            fresh = []
        for picks in fresh:
            self._take(open_run(View(array, picks), reading, source.model))

    def _verify(self, number: int, array: Array, stamp: str | None, *, thoroughly: bool) -> None:
        segment = self.inputs[number]
        if stamp is None or stamp != segment.stamp:
            if not record.looks_like(segment, array) or (thoroughly and stamp and not self._equals(segment, array)):
                raise record.rewritten(array.header.name)
            self.inputs[number] = replace(segment, stamp=stamp)

    def _equals(self, segment: Segment, array: Array) -> bool:
        return record.total_of(View(array, segment.picks), self.engine) == segment.total

    def _copied(self, array: Array, stamp: str | None, own: Sequence[int]) -> Iterator[Segment]:
        """The segments of other files that `array` holds too. The record follows a file that has moved."""
        header, firsts = array.header, dict[tuple[Pick, ...], int]()
        for number, segment in enumerate(self.inputs):
            if number in own or not segment.samples or not record.fits_in(segment, array):
                continue
            if segment.picks not in firsts:
                firsts[segment.picks] = first_hash(View(array, segment.picks))
            if (
                firsts[segment.picks] == segment.samples[0]
                and record.looks_like(segment, array)
                and self._equals(segment, array)
            ):
                moved = replace(segment, location=header.location, dataset=header.dataset, frames=(), stamp=stamp)
                if record.is_gone(segment.location or ""):
                    self.inputs[number], segment = replace(moved, name=header.name), moved
                yield segment

    def _ready(
        self, array: Array, stamp: str | None, fresh: list[tuple[Pick, ...]], time: int, source: Source, *, grows: bool
    ) -> list[tuple[Pick, ...]]:
        """`fresh`, less the time points that may still be being written."""
        header = array.header
        still = not self.watch or self.watch.is_still(header, stamp)
        trusted = source.reading.unwritten == "fill" and not self.watch
        length = header.shape[time] if trusted else ready_length(array, time, still=still)
        wanted = [as_range(picks[time]) for picks in fresh]
        ready = [times[: bisect.bisect_left(times, length)] for times in wanted]
        if ready != wanted and still:
            message = (
                f"{header.name}: its time points from {length:,} on look unwritten, and wait for a later update; "
                "if they are data, give --unwritten fill"
            )
            (self.watch.wait if self.watch else _log.warning)(message)
        if ready != wanted and not grows:
            return []
        return [(*picks[:time], times, *picks[time + 1 :]) for picks, times in zip(fresh, ready, strict=True) if times]

    def _take(self, run: Run) -> None:
        """Unless it is a copy of another arrival."""
        alike = self._firsts.setdefault((run.shape, run.header.dtype, first_hash(run.view)), [])
        if alike:
            total = record.total_of(run.view, self.engine)
            twin = next((other for other in alike if record.total_of(other.view, self.engine) == total), None)
            if twin and twin.view.array is not run.view.array:
                _log.warning("%s is a copy of %s: skipped", run.header.name, twin.header.name)
                return
        alike.append(run)
        self.runs.append(run)

    def _look_at_stack(self, source: Source) -> None:
        places = locations(source.arrays)
        if len(places) < len(source.arrays):
            self.runs += source.runs
            return
        frames = dict(zip(places, source.arrays, strict=True))
        for number, segment in enumerate(self.inputs):
            if segment.frames and all(place in frames for place in segment.frames):
                stack = formats.stack([frames[place] for place in segment.frames])
                self._verify(number, stack, stack.stamp(), thoroughly=True)
        known = {place for segment in self.inputs for place in segment.frames}
        new = [frame for place, frame in frames.items() if place not in known]
        for number, segment in enumerate(self.inputs):
            if segment.frames and len(new) >= len(segment.frames):
                stack = formats.stack(head := new[: len(segment.frames)])
                if record.looks_like(segment, stack) and self._equals(segment, stack):
                    _log.warning("%s holds a copy of %s, which the model has: skipped", stack.header.name, segment.name)
                    new = new[len(head) :]
                    if record.is_gone(segment.frames[0]):
                        self.inputs[number] = replace(segment, location=stack.header.location, frames=locations(head))
        if self.watch:
            still = [self.watch.is_still(frame.header, frame.stamp()) for frame in new]
            new = [] if source.reading.per_run and not all(still) else new[: [*still, False].index(False)]
        if not new:
            return
        run = source.run(formats.stack(new), frames=new)
        if len(new) < len(frames) and (run.reading.per_run or not run.axes.time_is_sample):
            raise _cannot_grow(run.header.name, run.axes.time_is_sample)
        if len(new) < len(frames) and picks_of(formats.stack(source.arrays).header, run.reading.select)[0] != range(
            len(frames)
        ):
            raise RecordError(
                f"{run.header.name} extends a stack whose time points were selected: fit again with --force"
            )
        self.runs.append(run)


def _cannot_grow(name: str, time_is_sample: bool) -> RecordError:
    why = "the steps along time would change its old values" if time_is_sample else "time is not a sample axis"
    return RecordError(f"{name} has grown, but {why}: fit again with --force, or save new time points as a new file")


def _uncovered(
    picks: tuple[Pick, ...], segments: Sequence[Segment], time: int | None, name: str
) -> list[tuple[Pick, ...]]:
    """What is left of `picks` without the segments, in stretches of time."""
    axis = time or 0
    wanted, covered = as_range(picks[axis]), []
    for segment in segments:
        if not record.share_values(picks, segment.picks):
            continue
        times = as_range(segment.picks[axis])
        across = all(a == b for number, (a, b) in enumerate(zip(picks, segment.picks, strict=True)) if number != axis)
        start, stop = bisect.bisect_left(wanted, times[0]), bisect.bisect_right(wanted, times[-1])
        if not across or not all(point in times for point in wanted[start:stop][:2]):
            raise RecordError(
                f"the model has a part of this selection of {name} already: select the same, or what it lacks"
            )
        covered.append((start, stop))
    if not covered:
        return [picks]
    left, reached = [], 0
    for start, stop in (*sorted(covered), (len(wanted), len(wanted))):
        if start > reached:
            left.append((*picks[:axis], wanted[reached:start], *picks[axis + 1 :]))
        reached = max(reached, stop)
    return left
