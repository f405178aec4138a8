"""Which files of a stack a model has yet to take in."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress

from streampca import formats
from streampca.errors import DataError
from streampca.fitting import record
from streampca.fitting.ledger import Ledger
from streampca.fitting.readiness import waiting
from streampca.formats import Array
from streampca.source.inputs import Source, locations, open_paths
from streampca.source.run import Run
from streampca.source.selection import picks_of


def new_runs(source: Source, ledger: Ledger) -> list[Run]:
    """The frames that are not in the record, as one run."""
    places, watch = locations(source.arrays), ledger.watch
    if len(places) < len(source.arrays):
        return list(source.runs)
    frames = dict(zip(places, source.arrays, strict=True))
    moving = {frame for frame in source.arrays if watch and not watch.is_still(frame.header, frame.stamp())}
    _verify(frames, moving, ledger)

    known = {place for segment in ledger.inputs for place in segment.frames}
    unknown = [frame for place, frame in frames.items() if place not in known]
    new = _less_recorded(_less_known_copies(unknown, ledger), ledger)
    if moving.intersection(new):
        new = [] if source.reading.per_run else list(itertools.takewhile(lambda frame: frame not in moving, new))
    if not (new := _less_namesakes(new, known, source, ledger)):
        return []
    run = source.run(formats.stack(new), frames=new)
    if len(new) < len(frames):
        _check_growth(source, run)
    return [run]


def _verify(frames: Mapping[str, Array], moving: set[Array], ledger: Ledger) -> None:
    for number, segment in enumerate(ledger.inputs):
        if segment.frames and all(place in frames for place in segment.frames):
            own = [frames[place] for place in segment.frames]
            with waiting(ledger.watch, settled=moving.isdisjoint(own)):
                stack = formats.stack(own)
                ledger.verify([number], stack, stack.stamp(), thoroughly=True)


def _less_recorded(frames: list[Array], ledger: Ledger) -> list[Array]:
    """Less the stacks in the record, copied or moved whole. One may start where a folder does, or after another."""
    new: list[Array] = []
    position, folder = 0, None
    while position < len(frames):
        frame = frames[position]
        count = 0 if _folder(frame) == folder else _recorded_count(frames[position:], ledger)
        new += [] if count else [frame]
        position, folder = position + (count or 1), None if count else _folder(frame)
    return new


def _recorded_count(frames: list[Array], ledger: Ledger) -> int:
    """How many of the first frames are one stack in the record."""
    stacks: dict[int, Array] = {}
    for number, segment in enumerate(ledger.inputs):
        if not 0 < (count := len(segment.frames)) <= len(frames):
            continue
        head = frames[:count]
        stack = stacks.get(count) or stacks.setdefault(count, formats.stack(head))
        if ledger.recognizer.holds(segment, stack):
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
    known, folders = set(known), sorted(set(map(os.path.dirname, known)))

    def is_copy(frame: Array, folder: str) -> bool:
        original = os.path.join(folder, os.path.basename(_place(frame)))
        with suppress(DataError):
            other = open_paths([original], source.reading)[0] if original in known else None
            if other and ledger.recognizer.are_equal(frame, other):
                ledger.note_copy(frame, frame.stamp(), None, original)
                return True
        return False

    for folder, group in itertools.groupby(frames, _folder):
        own = list(group)
        if mirrored := next((other for other in folders if other != folder and is_copy(own[0], other)), None):
            ledger.tell_copy(folder, mirrored)
            own = [frame for frame in own if not is_copy(frame, mirrored)]
        new += own
        known.update(locations(own))
        folders.append(folder)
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
        raise record.RecordError(
            f"{run.header.name} extends a stack whose time points were selected: fit again with --force"
        )
