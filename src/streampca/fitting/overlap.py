"""Whether models have data in common, which a merge would count twice."""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress

import numpy as np

from streampca.engine.fold import Engine
from streampca.errors import DataError
from streampca.fitting.coverage import shared_count
from streampca.fitting.recognition import Recognizer, outline
from streampca.model import Fitted, Segment
from streampca.source.selection import as_range

_BEYOND_CHANCE = 64
"""Batches of fewer values than this may well be equal in two shares of the data."""


def marked(fitted: Fitted) -> Fitted:
    """Batches leave no record, so the first ones leave a mark, which every model that descends from this one keeps."""
    if fitted.marks or (not fitted.held and fitted.moments.rows * fitted.features.count < _BEYOND_CHANCE):
        return fitted
    return fitted.having(marks=_present_mark(fitted))


def _present_mark(fitted: Fitted) -> tuple[str, ...]:
    """Equal for models of the same batches. None where the rows are all alike, as blank ones are."""
    if fitted.held:
        rows = fitted.held[0][0]
        parts, telling = [rows[:2]], bool((rows[:2] != rows[0]).any())
    elif fitted.unrecorded and (matrix := fitted.state_matrix) is not None:
        moments = fitted.moments
        parts, telling = [moments.anchor, moments.offset, moments.squares, matrix[:2]], bool(moments.squares.any())
    else:
        return ()
    digest = hashlib.sha256(b"".join(np.ascontiguousarray(part).tobytes() for part in parts))
    return (digest.hexdigest()[:16],) * telling


class Seen:
    """The data of the models so far."""

    def __init__(self, engine: Engine) -> None:
        self._recognizer = Recognizer(engine)
        self._marks: set[str] = set()
        self._segments: defaultdict[object, list[Segment]] = defaultdict(list)

    def add(self, fitted: Fitted, name: str) -> None:
        """Refuse a model that shares data with an earlier one."""
        marks = {*fitted.marks, *_present_mark(fitted)}
        keys = {segment: _keys(segment) for segment in fitted.inputs}
        shared = next((segment.name for segment in fitted.inputs if self._has(segment, keys[segment])), None)
        if shared or not self._marks.isdisjoint(marks):
            raise DataError(
                f"{name} shares {shared or 'batches of data'} with a model before it, which would count twice: "
                "leave it out, and add its other inputs with update"
            )
        self._marks |= marks
        for segment, own in keys.items():
            for key in own:
                self._segments[key].append(segment)

    def _has(self, segment: Segment, keys: set[object]) -> bool:
        alike = {other for key in keys for other in self._segments.get(key, ())}
        return any(self._overlap(segment, other) for other in alike)

    def _overlap(self, first: Segment, second: Segment) -> bool:
        if first.total and _content(first) == _content(second):
            return True
        if not _places(first).isdisjoint(_places(second)):
            same_array = len(first.picks) == len(second.picks) and _places(first) == _places(second)
            return not same_array or shared_count(first.picks, second.picks) > 0
        # A copy that was made before its original had stopped growing. Only the longer one can show that.
        shorter, longer = sorted((first, second), key=lambda segment: _content(segment)[2])
        if _content(shorter)[2] != _content(longer)[2] and shorter.total and longer.location:
            with suppress(DataError):
                if (array := self._recognizer.original(longer)) and self._recognizer.holds(shorter, array):
                    return shared_count(shorter.picks, longer.picks) > 0
        return False


def _content(segment: Segment) -> tuple[int, str, tuple[int, ...]]:
    return segment.total, segment.dtype, tuple(len(as_range(pick)) for pick in segment.picks)


def _places(segment: Segment) -> set[object]:
    return {(os.path.realpath(file), segment.dataset) for file in segment.files}


def _keys(segment: Segment) -> set[object]:
    """Segments that overlap have one of these in common."""
    opening = (segment.dtype, outline(segment.shape, segment.time), segment.samples[:1])
    return {_content(segment), *[opening] * bool(segment.samples), *_places(segment)}
