"""A model's record while files are compared with it. It is kept current: files get touched, copied and moved."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from streampca.engine.fold import Engine
from streampca.fitting import record
from streampca.fitting.readiness import Watch
from streampca.fitting.recognition import Recognizer, fits_in
from streampca.formats import Array
from streampca.model import Fitted, Picks
from streampca.source.selection import as_range

_SAMPLED_SEGMENTS = 8
"""Of a file that has grown in more steps than this, only so many are sampled, so that watching does not slow down."""


def _copy_entry(array: Array, stamp: str | None, select: str | None) -> tuple[str, str]:
    header = array.header
    return f"{header.location} {header.dataset} {select}", f"{stamp} {header.shape}"


class Ledger:
    def __init__(self, fitted: Fitted | None, engine: Engine, watch: Watch | None) -> None:
        self.inputs = list(fitted.inputs if fitted else ())
        self.copies = dict(fitted.copies if fitted else {})
        self.recognizer, self.watch = Recognizer(engine), watch
        self._index()

    def _index(self) -> None:
        """For each array in the record, the numbers of its segments, in the order of time."""

        def start(number: int) -> int:
            segment = self.inputs[number]
            return as_range(segment.picks[segment.time or 0]).start

        self._arrays: dict[object, list[int]] = {}
        for number in sorted(range(len(self.inputs)), key=start):
            segment = self.inputs[number]
            place = (segment.location, segment.dataset) if segment.location and not segment.frames else number
            self._arrays.setdefault(place, []).append(number)

    def noted_in(self, fitted: Fitted) -> Fitted:
        """The same object if there was nothing to note."""
        if self.inputs == list(fitted.inputs) and self.copies == fitted.copies:
            return fitted
        return fitted.having(inputs=tuple(self.inputs), copies=self.copies)

    def tell(self, message: str) -> None:
        (self.watch.tell if self.watch else logging.getLogger("streampca").warning)(message)

    def tell_copy(self, name: str, original: str) -> None:
        self.tell(f"{name} holds a copy of {original}: skipped")

    def note_copy(self, array: Array, stamp: str | None, select: str | None, original: str) -> None:
        """So that it is not read again while it stays as it is."""
        if stamp:
            key, state = _copy_entry(array, stamp, select)
            self.copies[key] = (state, original)

    def original_of(self, array: Array, stamp: str | None, select: str | None) -> str | None:
        """What `array` was found to be a copy of, if it is still as it was then."""
        key, state = _copy_entry(array, stamp, select)
        state_then, original = self.copies.get(key, (None, ""))
        return original if state_then == state else None

    def own(self, array: Array) -> list[int]:
        """The numbers of the segments that came from this very place."""
        own = self._arrays.get((array.header.location, array.header.dataset), [])
        if not all(fits_in(self.inputs[number], array) for number in own):
            raise record.rewritten(array.header.name)
        return own

    def verify(self, numbers: Sequence[int], array: Array, stamp: str | None, *, thoroughly: bool) -> None:
        """Refuse an array that has been touched and no longer holds these segments."""
        touched = [number for number in numbers if stamp is None or stamp != self.inputs[number].stamp]
        if thoroughly and stamp:
            intact = all(self.recognizer.holds(self.inputs[number], array) for number in touched)
        else:
            sampled = {*touched[:: len(touched) // _SAMPLED_SEGMENTS + 1], *touched[-1:]}
            intact = all(self.recognizer.looks_like(self.inputs[number], array) for number in sampled)
        if not intact:
            raise record.rewritten(array.header.name)
        for number in touched if stamp else ():
            self.inputs[number] = replace(self.inputs[number], stamp=stamp)

    def copied_by(self, array: Array, length: int) -> Iterator[tuple[int, Picks]]:
        """The segments of other arrays that `array` holds too, each with the part of it that is held.

        Only the first `length` time points of `array` are known to have been written.
        """
        own = (array.header.location, array.header.dataset)
        for place, numbers in self._arrays.items():
            for number in numbers if place != own else ():
                segment = self.inputs[number]
                whole = self.recognizer.holds(segment, array)
                part = segment.picks if whole else self.recognizer.start_held(segment, array, length)
                if part is None:
                    break  # a later segment that agrees, a blank frame for instance, would be a coincidence
                yield number, part

    def follow_moves(self, array: Array, stamp: str | None) -> None:
        """The record follows those of its files that are gone, and that `array` holds."""
        if self._has_lost_files:
            self.follow([number for number, _ in self.copied_by(array, length=0)], array, stamp)

    @functools.cached_property
    def _has_lost_files(self) -> bool:
        return any(record.is_gone(file) for segment in self.inputs for file in segment.files)

    def follow_frames(self, copies: Mapping[str, str]) -> None:
        """Frames that are gone live on in their `copies`."""
        for number, segment in enumerate(self.inputs):
            frames = tuple(copies[f] if f in copies and record.is_gone(f) else f for f in segment.frames)
            if frames != segment.frames:
                self.inputs[number] = replace(segment, location=frames[0], frames=frames)

    def follow(self, numbers: Sequence[int], array: Array, stamp: str | None, frames: tuple[str, ...] = ()) -> None:
        """Those of the segments whose files are gone have moved to `array`, which holds them."""
        header = array.header
        moved = [n for n in numbers if any(map(record.is_gone, self.inputs[n].files))]
        for number in moved:
            self.tell(f"{header.name} holds a copy of {self.inputs[number].name}, which is gone: recorded in its place")
            self.inputs[number] = replace(
                self.inputs[number],
                name=header.name,
                location=header.location,
                dataset=header.dataset,
                frames=frames,
                stamp=stamp,
            )
        if moved:
            self._index()
