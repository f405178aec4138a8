"""Arrays that span files, opened as the model's record has them, whichever of their files were named this time."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from streampca import formats
from streampca.errors import DataError, InputNotFoundError
from streampca.formats import Array
from streampca.formats.stacks import CONTINUED, NoVolumeError, Paged
from streampca.history import record
from streampca.history.ledger import Ledger
from streampca.history.recognition import array_of, has_outline
from streampca.history.watch import waiting
from streampca.matrix.axes import resolve_axes
from streampca.matrix.selection import View, picks_of
from streampca.matrix.source import Source
from streampca.model import InputRecord


def as_recorded(source: Source, ledger: Ledger) -> Source:
    """`source`, such that each file that the model has is in the array in which the model took it."""
    if not any(isinstance(array, Paged) and (array.parts or array.image_files) for array in source.arrays):
        return source
    regrouping, arrays = _Regrouping(source, ledger), dict[object, Array]()
    for array in source.arrays:
        with waiting(ledger.watch):
            for each in regrouping.arrays_for(array):
                arrays.setdefault((each.header.location or each, each.header.dataset), each)
    if list(arrays.values()) == list(source.arrays):
        return source
    stack = source.reading.stack and all(map(formats.is_single_image, arrays.values()))
    return replace(source, arrays=tuple(arrays.values()), reading=replace(source.reading, stack=stack))


def _region(dataset: str | None) -> str:
    return (dataset or "").removesuffix(CONTINUED).strip()


class _Regrouping:
    def __init__(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger = source, ledger
        self._open = functools.partial(formats.open_paths, raw=source.reading.raw)
        self._images: dict[object, Sequence[Array] | None] = {}
        self._by_file: defaultdict[object, list[InputRecord]] = defaultdict(list)
        self._by_first_name: defaultdict[str, list[InputRecord]] = defaultdict(list)
        for segment in ledger.inputs:
            for file in segment.files:
                self._by_file[file, _region(segment.dataset)].append(segment)
            if segment.location and not segment.reading.stack:
                self._by_first_name[os.path.basename(segment.location)].append(segment)

    def arrays_for(self, array: Array) -> Sequence[Array]:
        if formats.is_acquisition(array) and not self._source.stacked:
            return list(self._stretches(array))
        if isinstance(array, Paged) and array.image_files:
            key = (array.image_files[0], array.header.dataset)
            if key not in self._images:
                self._images[key] = self._image(array)
            return self._images[key] or [array]
        return [array]

    def _image(self, array: Paged) -> Sequence[Array] | None:
        """The whole image or its files apart, if the record has it so and `array` is the other."""
        dataset = array.header.dataset
        segments = {each for file in array.image_files for each in self._by_file.get((file, _region(dataset)), ())}
        if not segments:
            return None
        if any(segment.frames for segment in segments):
            if self._source.stacked:
                return None
            raise record.RecordError(
                f"the model has files of {array.header.name} as time points: "
                "give --stack if they are, or else fit again with --force"
            )
        if gone := next((file for each in segments for file in each.files if record.is_gone(file)), None):
            raise record.RecordError(
                f"the model has {gone}, which is gone, so what is new in its image cannot be told: restore it"
            )
        whole = self._open([array.header.location or ""], dataset=dataset)[0] if array.is_piece else array
        if all(each.location == whole.header.location and has_outline(each, whole) for each in segments):
            return [whole]
        files = [file for file in array.image_files if not record.is_gone(file)]
        return None if array.is_piece else self._open(files, dataset=dataset, apart=True)

    def _stretches(self, array: Paged) -> Iterator[Array]:
        """An acquisition's files in the groups in which the model took them, and those that are new in one more."""
        region, files, watch = _region(array.header.dataset), list(array.parts), self._ledger.watch
        refusal = self._refusal_to_grow(array)
        has_before = (array.previous_part, region) in self._by_file
        # Every file is looked at, so that all have settled by the next look.
        settled = {file for file in files if watch is None or watch.has_settled(file)}
        while files:
            if segment := next(iter(self._by_file.get((files[0], region), ())), None):
                count = len(list(itertools.takewhile(set(segment.files).__contains__, files)))
                with suppress(InputNotFoundError):  # the others were cleared away, so these cannot be checked
                    is_as_named = (segment.files, segment.dataset) == (array.parts, array.header.dataset)
                    yield array if is_as_named else array_of(segment)
            elif copy := self._copy_at(files, array):
                count = len(copy.parts)
                yield copy
            else:
                new = list(itertools.takewhile(lambda file: (file, region) not in self._by_file, files))
                ready, count = list(itertools.takewhile(settled.__contains__, new)), len(new)
                if has_before and refusal:
                    raise refusal
                if ready and (ready == new or not refusal):
                    yield from self._new(ready, array, is_continued=has_before)
            files, has_before = files[count:], True

    def _new(self, files: list[str], array: Paged, *, is_continued: bool) -> Sequence[Array]:
        """With the volume that began in the file before, if the model has that file and it is still there."""
        dataset = array.header.dataset
        try:
            if is_continued:
                try:
                    return self._open(files, dataset=f"{_region(dataset)} {CONTINUED}")
                except InputNotFoundError:
                    self._ledger.tell(f"{files[0]} starts inside a volume whose start cannot be found: left out")
            return [array] if tuple(files) == array.parts else self._open(files, dataset=dataset)
        except NoVolumeError:
            self._ledger.tell(f"{files[-1]} completes no volume, so it waits for the next file of its acquisition")
            return []

    def _copy_at(self, files: list[str], array: Paged) -> Paged | None:
        """The first of `files`, if they look like a group in the record that was copied or moved."""
        for segment in self._by_first_name.get(os.path.basename(files[0]), ()):
            if _region(segment.dataset) == _region(array.header.dataset) and has_outline(segment, array):
                head = files[: len(segment.files)]
                with suppress(DataError):
                    copy = array if tuple(head) == array.parts else self._open(head, dataset=segment.dataset)[0]
                    if isinstance(copy, Paged) and self._ledger.recognizer.looks_like(segment, copy):
                        return copy
        return None

    def _refusal_to_grow(self, array: Array) -> record.RecordError | None:
        """Why further files cannot be added to `array` as a run of their own, if they cannot."""
        header, reading = array.header, self._source.reading
        view = View(array, picks_of(header, reading.select))
        time_is_sample = resolve_axes(view.header, reading, self._source.model).time_is_sample
        if reading.per_run or not time_is_sample:
            return record.cannot_grow(header.name, time_is_sample)
        is_all = header.time is None or view.picks[header.time] == range(header.shape[header.time])
        return None if is_all else record.extends_selection(header.name)
