"""The record of inputs: what a model has taken in, and how to read it again."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from streampca.errors import DataError, InputNotFoundError, StreamPCAError
from streampca.execution.engine import Engine
from streampca.execution.tally import Tally
from streampca.formats import Array, parts_of
from streampca.formats.urls import is_url
from streampca.history.checksums import totals_of
from streampca.history.recognition import array_of, fits_in, opening_in
from streampca.history.reused_paths import contested
from streampca.matrix.fingerprint import Hashes, hashes_from
from streampca.matrix.legacy_checksum import LegacyView
from streampca.matrix.matrix import Matrix, adopting, without_absent
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View
from streampca.model import FittedModel, InputRecord
from streampca.model.input_record import HASH_VERSION

USE_SKETCH = "switch to solver='sketch' (--solver sketch), which needs only the new data"


class RecordError(DataError):
    """An input contradicts what the model took in. Waiting will not mend it."""


def rewritten(name: str) -> RecordError:
    return RecordError(
        f"{name} has been rewritten since the model took it in, and its old values cannot be taken out: "
        "restore it, or fit again with --force; a new recording needs a name of its own"
    )


def _not_readable_again(segment: InputRecord) -> RecordError:
    return RecordError(
        f"{segment.name} has been rewritten since the model took it in, and this needs its old values again: "
        "restore it, or fit again with --force. Shares that take turns at one path need a solver that reads them "
        "only once: --solver covariance or --solver sketch"
    )


def cannot_grow(name: str, time_is_sample: bool) -> RecordError:
    why = "the steps along time would change its old values" if time_is_sample else "time is not a sample axis"
    return RecordError(f"{name} has grown, but {why}: fit again with --force, or save new time points as a new file")


def extends_selection(name: str) -> RecordError:
    return RecordError(f"{name} extends a stack whose time points were selected: fit again with --force")


def segments_of(matrix: Matrix, tally: Tally, engine: Engine) -> tuple[InputRecord, ...]:
    """The record of a pass, once it is sure that no file changed under it."""
    segments = []
    for number, run in enumerate(matrix.runs):
        segment = _segment(run, hashes_from(tally.checksums.arrays[number], run))
        if segment.location and not segment.opening:
            segment = replace(segment, opening=opening_in(run.view.array, segment))
        if was_touched(run) and totals_of(opened_anew(run), [HASH_VERSION], engine)[HASH_VERSION] != segment.total:
            raise changed(run)
        segments.append(segment)
    return tuple(segments)


def was_touched(run: Run) -> bool:
    return run.stamp is not None and run.view.array.stamp() != run.stamp


def changed(run: Run) -> DataError:
    return DataError(f"{run.header.name} changed while it was being read: run again once it is complete")


def opened_anew(run: Run) -> View:
    """By the file's present header, since the old one may now describe other bytes, or chunks that are gone."""
    segment = _segment(run, Hashes(0))
    if not segment.files or any(map(is_url, segment.files)):
        return run.view
    if not fits_in(segment, array := array_of(segment)):
        raise changed(run)
    return View(array, segment.picks)


def _segment(run: Run, hashes: Hashes) -> InputRecord:
    header, time, weighted = run.view.array.header, run.axes.time, run.sample_weights is not None
    return InputRecord(
        name=header.name,
        location=header.location,
        dataset=header.dataset,
        frames=run.frames or parts_of(run.view.array),
        shape=header.shape,
        dtype=header.dtype.name,
        picks=run.view.picks,
        time=None if time is None else run.view.kept[time],
        samples=hashes.samples,
        total=hashes.total,
        opening=hashes.opening,
        legacy_total=hashes.legacy_total,
        stamp=run.stamp,
        reading=run.reading,
        weighted=weighted,
        borrowed=run if header.location is None or weighted or is_url(header.location) else None,
    )


def check_read_again(recorded: Sequence[InputRecord], read: Sequence[InputRecord]) -> tuple[InputRecord, ...]:
    """The `recorded` inputs with the present hashes, if `read`, the record of a pass that began with them, agrees."""
    return tuple(map(_confirmed, recorded, read))


def _confirmed(segment: InputRecord, now: InputRecord) -> InputRecord:
    is_present = segment.hash_version == HASH_VERSION
    if segment.total != (now.total if is_present else now.legacy_total):
        raise _not_readable_again(segment)
    if is_present:
        return segment
    return replace(segment, samples=now.samples, total=now.total, opening=now.opening, hash_version=HASH_VERSION)


def is_gone(location: str) -> bool:
    return not (is_url(location) or os.path.exists(location))


def protected_files(fitted: FittedModel, out: str | os.PathLike[str]) -> list[str]:
    """The model's input files, which `out` must not replace.

    The record names only one file of an image that spans several, so if `out` exists, the rest are looked up.
    """
    files = fitted.files
    if os.path.isfile(os.path.expanduser(out)):
        places = {(each.files, each.dataset): each for each in fitted.inputs if each.files}
        for segment in (each for each in places.values() if not any(map(is_url, each.files))):
            with suppress(StreamPCAError):
                files += array_of(segment).header.members
    return files


def can_reread(fitted: FittedModel) -> bool:
    def is_there(segment: InputRecord) -> bool:
        if segment.borrowed is None and (segment.location is None or segment.weighted):
            return False
        return not any(map(is_gone, segment.files))

    return not fitted.unrecorded and all(map(is_there, fitted.inputs)) and not contested(fitted.inputs)


def recorded_runs(fitted: FittedModel) -> list[Run]:
    """Every input, opened again."""
    if fitted.unrecorded:
        raise DataError(
            f"this needs all the model's data again, and some came in batches that were not kept: {USE_SKETCH}"
        )
    return [segment.borrowed or _reopen(segment, fitted) for segment in fitted.inputs]


def _reopen(segment: InputRecord, fitted: FittedModel) -> Run:
    lead = f"a {fitted.solver} model must read its data again for this, and {segment.name}"
    if segment.location is None or segment.weighted:
        raise DataError(
            f"{lead} {'had sample weights that were' if segment.location else 'was'} only in memory: {USE_SKETCH}"
        )
    try:
        array = array_of(segment)
    except InputNotFoundError:
        place = next(filter(is_gone, segment.files), segment.location)
        raise RecordError(f"{lead} is gone from {place}: give its new path to update, or {USE_SKETCH}") from None
    return _run_in(array, segment, fitted)


def with_urls(fitted: FittedModel, arrays: Sequence[Array]) -> FittedModel:
    """Able to read its inputs again through those of `arrays` that are URLs: the record lacks their secrets."""
    urls = {(a.header.location, a.header.dataset): a for a in arrays if is_url(a.header.location or "")}

    def lent(segment: InputRecord) -> InputRecord:
        array = urls.get((segment.location, segment.dataset))
        if array is None or segment.borrowed or segment.weighted or segment.frames:
            return segment
        return replace(segment, borrowed=_run_in(array, segment, fitted))

    return fitted.having(inputs=tuple(map(lent, fitted.inputs))) if urls else fitted


def _run_in(array: Array, segment: InputRecord, fitted: FittedModel) -> Run:
    if not fits_in(segment, array):
        raise _not_readable_again(segment)
    view = (View if segment.hash_version == HASH_VERSION else LegacyView)(array, segment.picks)
    run = open_run(view, segment.reading, fitted.features, segment.frames)
    return adopting(without_absent(run, fitted.features.absent), fitted.features, weighted=True)
