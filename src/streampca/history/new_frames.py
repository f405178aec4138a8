"""Which files of a stack a model has yet to take in."""

import itertools
import os
from collections import defaultdict
from collections.abc import Mapping

from streampca import formats
from streampca.formats import Array
from streampca.formats.urls import is_url
from streampca.history import new_data, record
from streampca.history.ledger import Ledger
from streampca.history.mirrors import Mirrors
from streampca.history.recognition import fits_in, sample_shape
from streampca.history.regrouping import as_recorded
from streampca.history.watch import waiting
from streampca.matrix.run import Run
from streampca.matrix.selection import View, picks_of
from streampca.matrix.source import Source, locations
from streampca.matrix.unwritten import written_times
from streampca.model import InputRecord


def new_runs(source: Source, ledger: Ledger) -> list[Run]:
    """The frames that are not in the record, as one run."""
    if (regrouped := as_recorded(source, ledger)) is not source:  # they are files of an image that the model has
        return new_data.new_runs(regrouped, ledger)
    places, watch = locations(source.arrays), ledger.watch
    if len(places) < len(source.arrays):
        return list(source.runs)
    frames = dict(zip(places, source.arrays, strict=True))
    moving = {frame for frame in source.arrays if watch and not watch.is_still(frame.header, frame.stamp())}
    known = _known_frames(frames, moving, ledger)
    unknown = [frame for place, frame in frames.items() if place not in known]
    new = _less_recorded(_less_known_copies(unknown, ledger), ledger)
    if moving.intersection(new):
        new = [] if source.reading.per_run else list(itertools.takewhile(lambda frame: frame not in moving, new))
    if not (new := _less_namesakes(new, known, source, ledger)):
        return []
    run = source.run(formats.stack(new), frames=new)
    if len(new) < len(frames):
        _check_growth(source, run)
        run = _without_lost_chunks(run, [frame for place, frame in frames.items() if place in known][-2:], new)
    return [run]


def _without_lost_chunks(run: Run, earlier: list[Array], new: list[Array]) -> Run:
    """A chunk that all the `new` frames lack looks masked, unless they are seen beside `earlier` ones."""
    if run.reading.unwritten == "fill" or run.axes.time != 0:
        return run
    view = View(formats.stack([*earlier, *new]), (range(len(earlier), len(earlier) + len(new)), *run.view.picks[1:]))
    written = written_times(view, 0, run.kept_series, may_skip=run.reading.unwritten == "skip", averages=False)
    return run if written is None else run.keeping_times(written)


def _known_frames(frames: Mapping[str, Array], moving: set[Array], ledger: Ledger) -> set[str]:
    """The recorded frames, less those whose paths now hold other data. Checks the recorded stacks among `frames`."""
    known: set[str] = set()
    by_frames = defaultdict(list)
    for number, segment in enumerate(ledger.inputs):
        if segment.frames and all(place in frames for place in segment.frames):
            by_frames[segment.frames].append(number)
        elif number not in ledger.contested or not any(map(record.is_gone, segment.frames)):
            known.update(segment.frames)
    for places, numbers in by_frames.items():
        own, count = [frames[place] for place in places], len(places)
        with waiting(ledger.watch, settled=moving.isdisjoint(own)):
            stack = formats.stack(own)
            held = numbers if ledger.contested.isdisjoint(numbers) else ledger.still_in(numbers, stack, stack.stamp())
            ledger.verify(held, stack, stack.stamp(), thoroughly=True)
            if not held:
                count = max(_left_over(ledger.inputs[number], stack, ledger) for number in numbers)
        known.update(places[len(places) - count :])
    return known


def _left_over(segment: InputRecord, stack: Array, ledger: Ledger) -> int:
    """How many of a stack's last frames are still there, now that a shorter one has been written over it."""
    if not fits_in(segment, stack) or any(map(is_url, segment.frames)):
        return 0
    written = os.path.getmtime(segment.frames[0])
    older = len(list(itertools.takewhile(lambda frame: os.path.getmtime(frame) < written, reversed(segment.frames))))
    ends_alike = ledger.recognizer.sample(stack, segment.picks, -1, segment.hash_version) == segment.samples[-1]
    if ends_alike and segment.samples[-1] and not older:  # some are left, and nothing says how many
        raise record.rewritten(stack.header.name)
    # The last sampled block can tell only if it lies within the older frames.
    return older if ends_alike or sample_shape(segment.picks)[0] > older else 0


def _less_recorded(frames: list[Array], ledger: Ledger) -> list[Array]:
    """Less the stacks in the record, copied or moved whole. One may start where a folder does, or after another."""
    new: list[Array] = []
    position, folder = 0, None
    longest = max((len(segment.frames) for segment in ledger.inputs), default=0)
    while position < len(frames):
        frame = frames[position]
        may_start = longest and _folder(frame) != folder
        count = _recorded_count(frames[position : position + longest], ledger) if may_start else 0
        new += [] if count else [frame]
        position, folder = position + (count or 1), None if count else _folder(frame)
    return new


def _recorded_count(frames: list[Array], ledger: Ledger) -> int:
    """How many of the first frames are one stack in the record."""
    alike = list(itertools.takewhile(lambda frame: frame.header.dtype == frames[0].header.dtype, frames))
    stacks = {len(each): formats.stack(each) for each in (alike, frames)}  # later frames may widen a stack's dtype
    found = [history for stack in stacks.values() for history in ledger.histories_in(stack)]
    for number in (number for history in found for number in history):
        if not 0 < (count := len(ledger.inputs[number].frames)) <= len(frames):
            continue
        head = frames[:count]
        stack = stacks.get(count) or formats.stack(head)
        if ledger.is_copy(number, stack):
            segment = ledger.inputs[number]
            ledger.follow([number], stack, stack.stamp(), locations(head))
            if ledger.inputs[number] is segment:
                ledger.tell_copy(stack.header.name, segment.name)
                for frame, original in zip(head, segment.frames, strict=True):
                    ledger.note_copy(frame, frame.stamp(), None, original)
            return count
    return 0


def _less_namesakes(frames: list[Array], known: set[str], source: Source, ledger: Ledger) -> list[Array]:
    """Less the frames that equal those of the same name in another folder, as a mirror's do."""
    new: list[Array] = []
    mirrors = Mirrors(known, source, ledger.recognizer)
    for folder, group in itertools.groupby(frames, _folder):
        own = list(group)
        if originals := mirrors.originals_of(own):
            ledger.tell_copy(folder, os.path.dirname(originals[own[0]]))
        for frame, original in originals.items():
            ledger.note_copy(frame, frame.stamp(), None, original)
        own = [frame for frame in own if frame not in originals]
        new += own
        mirrors.add(locations(own))
    return new


def _less_known_copies(frames: list[Array], ledger: Ledger) -> list[Array]:
    originals = {frame: ledger.original_of(frame, frame.stamp(), None) for frame in frames}
    for folders in sorted({(_folder(frame), os.path.dirname(path)) for frame, path in originals.items() if path}):
        ledger.tell_copy(*folders)
    ledger.follow_frames({path: _place(frame) for frame, path in originals.items() if path})
    return [frame for frame in frames if not originals[frame]]


def _folder(frame: Array) -> str:
    return os.path.dirname(_place(frame))


def _place(frame: Array) -> str:
    return frame.header.location or ""


def _check_growth(source: Source, run: Run) -> None:
    if run.reading.per_run or not run.axes.time_is_sample:
        raise record.cannot_grow(run.header.name, run.axes.time_is_sample)
    if picks_of(formats.stack(source.arrays).header, run.reading.select)[0] != range(len(source.arrays)):
        raise record.extends_selection(run.header.name)
