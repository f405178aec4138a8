"""Finding the files of a stack that a model has yet to take in. Each file is one time point, called a frame."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from streampca import formats
from streampca.errors import DataError
from streampca.formats import Array
from streampca.formats.urls import is_url
from streampca.history import new_data
from streampca.history.recognition import Recognizer, fits_in, sample_shape
from streampca.history.record import cannot_grow, extends_selection, is_gone, rewritten
from streampca.history.watch import waiting
from streampca.history.working_record import WorkingRecord
from streampca.matrix.run import Run
from streampca.matrix.selection import View, picks_of
from streampca.matrix.source import Source, locations, open_paths
from streampca.matrix.unwritten import written_times
from streampca.model import InputRecord

_ABSENT = "absent"


def new_runs(source: Source, record: WorkingRecord) -> list[Run]:
    """Return one run of the frames that are not in the record, not copies, and not still being written, if any."""
    if (
        regrouped := new_data.as_recorded(source, record)
    ) is not source:  # they are files of an image that the model has
        return new_data.new_runs(regrouped, record)
    places, watch = locations(source.arrays), record.watch
    if len(places) < len(source.arrays):
        return list(source.runs)
    frames = dict(zip(places, source.arrays, strict=True))
    moving = {frame for frame in source.arrays if watch and not watch.is_still(frame.header, frame.stamp())}
    known = _known_frames(frames, moving, record)
    unknown = [frame for place, frame in frames.items() if place not in known]
    new = _without_recorded_stacks(_without_known_copies(unknown, record), record)
    if moving.intersection(new):
        new = [] if source.reading.per_run else list(itertools.takewhile(lambda frame: frame not in moving, new))
    if not (new := _without_mirrored_frames(new, known, source, record)):
        return []
    run = source.run(formats.stack(new), frames=new)
    if len(new) < len(frames):
        _check_growth(source, run)
        run = _without_lost_chunks(run, [frame for place, frame in frames.items() if place in known][-2:], new)
    return [run]


def _without_lost_chunks(run: Run, earlier: list[Array], new: list[Array]) -> Run:
    """Check the `new` frames for lost chunks, and leave out their time points or raise, as `unwritten` says.

    A chunk that all the new frames lack would look masked, so they are judged beside some `earlier` ones.
    """
    if run.reading.unwritten == "fill" or run.axes.time != 0:
        return run
    view = View(formats.stack([*earlier, *new]), (range(len(earlier), len(earlier) + len(new)), *run.view.picks[1:]))
    written = written_times(view, 0, run.kept_series, may_skip=run.reading.unwritten == "skip", averages=False)
    return run if written is None else run.restricted_to_times(written)


def _known_frames(frames: Mapping[str, Array], moving: set[Array], record: WorkingRecord) -> set[str]:
    """Return the paths of the recorded frames, but for those that now hold other data.

    This also checks the values of the recorded stacks that lie among `frames`.
    """
    known: set[str] = set()
    by_frames = defaultdict(list)
    for number, entry in enumerate(record.inputs):
        if entry.frames and all(place in frames for place in entry.frames):
            by_frames[entry.frames].append(number)
        elif number not in record.at_reused_paths or not any(map(is_gone, entry.frames)):
            known.update(entry.frames)
    for places, numbers in by_frames.items():
        own, count = [frames[place] for place in places], len(places)
        with waiting(record.watch, settled=moving.isdisjoint(own)):
            stack = formats.stack(own)
            held = (
                numbers
                if record.at_reused_paths.isdisjoint(numbers)
                else record.entries_still_in(numbers, stack, stack.stamp())
            )
            record.verify(held, stack, stack.stamp(), thoroughly=True)
            if not held:
                count = max(_surviving_frame_count(record.inputs[number], stack, record) for number in numbers)
        known.update(places[len(places) - count :])
    return known


def _surviving_frame_count(entry: InputRecord, stack: Array, record: WorkingRecord) -> int:
    """Count the last frames of a recorded stack that are left, now that a shorter stack was written over it."""
    if not fits_in(entry, stack) or any(map(is_url, entry.frames)):
        return 0
    written = os.path.getmtime(entry.frames[0])
    older = len(list(itertools.takewhile(lambda frame: os.path.getmtime(frame) < written, reversed(entry.frames))))
    ends_alike = record.recognizer.block_hash(stack, entry.picks, -1, entry.hash_version) == entry.samples[-1]
    if ends_alike and entry.samples[-1] and not older:  # some are left, and nothing says how many
        raise rewritten(stack.header.name)
    # The last sampled block can tell only if it lies within the older frames.
    return older if ends_alike or sample_shape(entry.picks)[0] > older else 0


def _without_recorded_stacks(frames: list[Array], record: WorkingRecord) -> list[Array]:
    """Leave out the recorded stacks that were copied or moved whole.

    Such a stack is looked for where a folder starts, and straight after another that was found.
    """
    new: list[Array] = []
    position, folder = 0, None
    longest = max((len(entry.frames) for entry in record.inputs), default=0)
    while position < len(frames):
        frame = frames[position]
        may_start = longest and _folder(frame) != folder
        count = _recorded_count(frames[position : position + longest], record) if may_start else 0
        new += [] if count else [frame]
        position, folder = position + (count or 1), None if count else _folder(frame)
    return new


def _recorded_count(frames: list[Array], record: WorkingRecord) -> int:
    """Return how many of the first `frames` are a copy of one recorded stack, and note that in the record."""
    alike = list(itertools.takewhile(lambda frame: frame.header.dtype == frames[0].header.dtype, frames))
    stacks = {len(each): formats.stack(each) for each in (alike, frames)}  # later frames may widen a stack's dtype
    found = [chain for stack in stacks.values() for chain in record.chains_in(stack)]
    for number in (number for chain in found for number in chain):
        if not 0 < (count := len(record.inputs[number].frames)) <= len(frames):
            continue
        head = frames[:count]
        stack = stacks.get(count) or formats.stack(head)
        if record.is_copy(number, stack):
            entry = record.inputs[number]
            record.follow([number], stack, stack.stamp(), locations(head))
            if record.inputs[number] is entry:
                record.tell_copy(stack.header.name, entry.name)
                for frame, original in zip(head, entry.frames, strict=True):
                    record.note_copy(frame, frame.stamp(), None, original)
            return count
    return 0


def _without_mirrored_frames(
    frames: list[Array], known: set[str], source: Source, record: WorkingRecord
) -> list[Array]:
    """Leave out the frames that equal those of the same names in another folder, as in a backup."""
    new: list[Array] = []
    known_folders = _KnownFolders(known, source, record.recognizer)
    for folder, group in itertools.groupby(frames, _folder):
        own = list(group)
        if originals := known_folders.originals_of(own):
            record.tell_copy(folder, os.path.dirname(originals[own[0]]))
        for frame, original in originals.items():
            record.note_copy(frame, frame.stamp(), None, original)
        own = [frame for frame in own if frame not in originals]
        new += own
        known_folders.add(locations(own))
    return new


def _without_known_copies(frames: list[Array], record: WorkingRecord) -> list[Array]:
    """Leave out the frames that an earlier update found to be copies, if they have not changed since."""
    originals = {frame: record.original_of(frame, frame.stamp(), None) for frame in frames}
    for folders in sorted({(_folder(frame), os.path.dirname(path)) for frame, path in originals.items() if path}):
        record.tell_copy(*folders)
    record.follow_frames({path: _place(frame) for frame, path in originals.items() if path})
    return [frame for frame in frames if not originals[frame]]


def _folder(frame: Array) -> str:
    return os.path.dirname(_place(frame))


def _place(frame: Array) -> str:
    return frame.header.location or ""


def _check_growth(source: Source, run: Run) -> None:
    """Raise if the options do not allow `run` to be added to a stack that the model has a part of."""
    if run.reading.per_run or not run.axes.time_is_sample:
        raise cannot_grow(run.header.name, run.axes.time_is_sample)
    if picks_of(formats.stack(source.arrays).header, run.reading.select)[0] != range(len(source.arrays)):
        raise extends_selection(run.header.name)


@dataclass
class _FolderGroup:
    """A node in the tree of `_KnownFolders`: the folders that agree in all the frames that lead to it.

    They are sorted into children only when a new frame is looked up.
    """

    folders: list[str] = field(default_factory=list)
    sorted_so_far: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """For the name of a frame, how many of the `folders` have been sorted by it."""
    children: dict[tuple[str, object], "_FolderGroup"] = field(default_factory=dict)
    """The smaller groups, by the name of a frame and its content."""


class _KnownFolders:
    """The folders of known frames, as a tree in which a new folder finds its equal without meeting each one."""

    def __init__(self, known: Iterable[str], source: Source, recognizer: Recognizer) -> None:
        self._reading, self._recognizer = source.reading, recognizer
        self._opened = {array.header.location: array for array in source.arrays}
        self._known: set[str] = set()
        self._names: set[str] = set()
        self._root = _FolderGroup()
        self.add(known)

    def add(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        self._known.update(paths)
        self._names.update(map(os.path.basename, paths))
        self._root.folders += sorted(set(map(os.path.dirname, paths)))

    def originals_of(self, frames: Sequence[Array]) -> dict[Array, str]:
        """Map the new frames of one folder to the known files that they are copies of.

        The originals lie in a folder that agrees with this one in all the frames that both have, from the first on. A
        few equal frames are not enough, nor are blank ones: many recordings start alike.
        """
        names = [os.path.basename(frame.header.location or "") for frame in frames]
        if (folder := self._mirrored(frames, names)) is None:
            return {}
        paths = {frame: os.path.join(folder, name) for frame, name in zip(frames, names, strict=True)}
        return {frame: path for frame, path in paths.items() if self._content_at(path) == self._content(frame)}

    def _mirrored(self, frames: Sequence[Array], names: Sequence[str]) -> str | None:
        """Walk down the tree, and return the known folder that these frames mirror, if there is one."""
        node, found, is_distinctive = self._root, None, False
        for frame, name in zip(frames, names, strict=True):
            if name not in self._names:
                break
            self._sort(node, name)
            if is_distinctive and (shorter := node.children.get((name, _ABSENT))):
                lacking = (folder for folder in shorter.folders if os.path.join(folder, name) not in self._known)
                found = next(lacking, found)
            content = self._content(frame)
            if (name, content) not in node.children:
                return found
            node, is_distinctive = node.children[name, content], is_distinctive or bool(content[0])
        return node.folders[0] if is_distinctive else None

    def _sort(self, node: _FolderGroup, name: str) -> None:
        for folder in node.folders[node.sorted_so_far[name] :]:
            content = self._content_at(os.path.join(folder, name))
            node.children.setdefault((name, content), _FolderGroup()).folders.append(folder)
        node.sorted_so_far[name] = len(node.folders)

    def _content_at(self, path: str) -> object:
        """Return the content of a known frame: `_ABSENT` if there is no such frame, and None if it is unreadable."""
        if path not in self._known:
            return _ABSENT
        try:
            if path not in self._opened:
                self._opened[path] = open_paths([path], self._reading)[0]
            return self._content(self._opened[path])
        except DataError:
            return None

    def _content(self, frame: Array) -> tuple[int, object, object]:
        header = frame.header
        return self._recognizer.checksum(frame, tuple(map(range, header.shape))), header.dtype, header.shape
