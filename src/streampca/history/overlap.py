"""Whether models have data in common, which a merge would count twice."""

import hashlib
from collections import defaultdict
from contextlib import suppress

import numpy as np

from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.history.recognition import Recognizer, outline
from streampca.history.reused_paths import PathIndex, may_share
from streampca.history.snapshots import Snapshots
from streampca.matrix.fingerprint import SCHEMES
from streampca.matrix.selection import as_range
from streampca.model import FittedModel, InputRecord
from streampca.model.input_record import HASH_VERSION

_BEYOND_CHANCE = 64
"""Batches of fewer values than this may well be equal in two shares of the data."""


def marked(fitted: FittedModel) -> FittedModel:
    """Batches leave no record, so the first ones leave a mark, which every model that descends from this one keeps."""
    if fitted.marks or (not fitted.held and fitted.moments.rows * fitted.features.count < _BEYOND_CHANCE):
        return fitted
    return fitted.having(marks=_present_mark(fitted))


def _present_mark(fitted: FittedModel) -> tuple[str, ...]:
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
        self._by_content: defaultdict[object, list[InputRecord]] = defaultdict(list)
        self._by_path = PathIndex()
        self._alike: defaultdict[object, Snapshots] = defaultdict(lambda: Snapshots(self._recognizer))

    def add(self, fitted: FittedModel, name: str) -> None:
        """Refuse a model that shares data with an earlier one."""
        marks = {*fitted.marks, *_present_mark(fitted)}
        shared = next((segment.name for segment in fitted.inputs if self._has(segment)), None)
        if shared or not self._marks.isdisjoint(marks):
            raise DataError(
                f"{name} shares {shared or 'batches of data'} with a model before it, which would count twice: "
                "leave it out, and add its other inputs with update"
            )
        self._marks |= marks
        for segment in fitted.inputs:
            self._by_content[_content(segment)].append(segment)
            self._by_path.add(segment)
            for key in {_start(segment), (_kind(segment), segment.hash_version)} - {None}:
                self._alike[key].add(segment)

    def _has(self, segment: InputRecord) -> bool:
        # Blank shares, whose checksum is 0, may well be equal.
        equal = self._by_content.get(_content(segment), ()) if segment.total else ()
        if any(not self._differ_after_all(segment, other) for other in equal):
            return True
        if any(may_share(segment, other, self._recognizer) for other in self._by_path.rivals(segment)):
            return True
        # Hashes of different versions say nothing of each other, so all those segments count as starting alike.
        keys = [_start(segment), *((_kind(segment), each) for each in SCHEMES if each != segment.hash_version)]
        return any(self._alike[key].overlap(segment) for key in keys if key in self._alike)

    def _differ_after_all(self, first: InputRecord, second: InputRecord) -> bool:
        """Old checksums, which are weak, may be equal for files that are still there and are not."""
        if first.hash_version == HASH_VERSION:
            return False
        if first.samples and second.samples and first.samples != second.samples:
            return True
        recognizer = self._recognizer
        with suppress(DataError):
            if (one := recognizer.intact_original(first)) and (other := recognizer.intact_original(second)):
                return recognizer.total(one, first.picks) != recognizer.total(other, second.picks)
        return False


def _content(segment: InputRecord) -> object:
    return segment.hash_version, segment.total, segment.dtype, tuple(len(as_range(pick)) for pick in segment.picks)


def _kind(segment: InputRecord) -> object:
    return segment.dtype, outline(segment.shape, segment.time)


def _start(segment: InputRecord) -> object:
    """The same for a file and its copies, however long they are. None for an array in memory."""
    first = segment.opening[:1] or segment.samples[:1]
    return (_kind(segment), segment.hash_version, first) if first else None
