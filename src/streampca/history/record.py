"""The record of inputs: making its entries, opening their data again, and finding paths that were reused.

A path is reused if different arrays were at it in turn, as each job's share is on a node's local scratch disk.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from streampca.errors import DataError, InputNotFoundError, StreamPCAError
from streampca.execution.engine import Engine
from streampca.execution.tally import Tally
from streampca.formats import Array, parts_of
from streampca.formats.urls import is_url
from streampca.history.checksums import totals_of
from streampca.history.recognition import fits_in, open_entry, opening_in, sample_shape, shape_without_time
from streampca.matrix.fingerprint import Hashes, LegacyView, finish_hashes
from streampca.matrix.matrix import Matrix, with_model_features, without_absent
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, as_range, picks_without_length, shared_count
from streampca.model import FittedModel, InputRecord
from streampca.model.inputs import HASH_VERSION

USE_SKETCH = "switch to solver='sketch' (--solver sketch), which needs only the new data"


class RecordError(DataError):
    """An input contradicts what the model took in. Waiting for its writer will not mend that."""


def rewritten(name: str) -> RecordError:
    """Return the error for a recorded file whose values have changed."""
    return RecordError(
        f"{name} has been rewritten since the model took it in, and its old values cannot be taken out: "
        "restore it, or fit again with --force; a new recording needs a name of its own"
    )


def _not_readable_again(entry: InputRecord) -> RecordError:
    """Return the error for a recorded file that has changed, when a solver must read it again."""
    return RecordError(
        f"{entry.name} has been rewritten since the model took it in, and this needs its old values again: "
        "restore it, or fit again with --force. Shares that take turns at one path need a solver that reads them "
        "only once: --solver covariance or --solver sketch"
    )


def cannot_grow(name: str, time_is_sample: bool) -> RecordError:
    """Return the error for a file with new time points that cannot be added as new rows."""
    why = "the steps along time would change its old values" if time_is_sample else "time is not a sample axis"
    return RecordError(f"{name} has grown, but {why}: fit again with --force, or save new time points as a new file")


def extends_selection(name: str) -> RecordError:
    """Return the error for new files of a stack, when `select` chose among the stack's time points."""
    return RecordError(f"{name} extends a stack whose time points were selected: fit again with --force")


def entries_of(matrix: Matrix, tally: Tally, engine: Engine) -> tuple[InputRecord, ...]:
    """Make an entry for each run from the checksums that a pass took. Raise if a file changed during the pass."""
    entries = []
    for number, run in enumerate(matrix.runs):
        entry = _entry_for(run, finish_hashes(tally.checksums.arrays[number], run))
        if entry.location and not entry.opening:
            entry = replace(entry, opening=opening_in(run.view.array, entry))
        if was_touched(run) and totals_of(opened_anew(run), [HASH_VERSION], engine)[HASH_VERSION] != entry.total:
            raise changed(run)
        entries.append(entry)
    return tuple(entries)


def was_touched(run: Run) -> bool:
    """Tell whether the run's file has another stamp now than when it was opened."""
    return run.stamp is not None and run.view.array.stamp() != run.stamp


def changed(run: Run) -> DataError:
    """Return the error for a file whose values changed during a pass."""
    return DataError(f"{run.header.name} changed while it was being read: run again once it is complete")


def opened_anew(run: Run) -> View:
    """Open the run's file again, since its old header may now describe other bytes, or chunks that are gone."""
    entry = _entry_for(run, Hashes(0))
    if not entry.files or any(map(is_url, entry.files)):
        return run.view
    if not fits_in(entry, array := open_entry(entry)):
        raise changed(run)
    return View(array, entry.picks)


def _entry_for(run: Run, hashes: Hashes) -> InputRecord:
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
    """Check that inputs which were read again still have their `recorded` checksums.

    `read` is the record of a pass that began with those inputs. The result is `recorded`, with any old hashes upgraded.
    """
    return tuple(map(_confirmed, recorded, read))


def _confirmed(entry: InputRecord, now: InputRecord) -> InputRecord:
    is_present = entry.hash_version == HASH_VERSION
    if entry.total != (now.total if is_present else now.legacy_total):
        raise _not_readable_again(entry)
    if is_present:
        return entry
    return replace(entry, samples=now.samples, total=now.total, opening=now.opening, hash_version=HASH_VERSION)


def is_gone(location: str) -> bool:
    """Tell whether a local file no longer exists. A URL is assumed to be there."""
    return not (is_url(location) or os.path.exists(location))


def protected_files(fitted: FittedModel, out: str | os.PathLike[str]) -> list[str]:
    """List the model's input files, which the output `out` must not replace.

    The record names only one file of an image that spans several, so if `out` exists, the rest are looked up.
    """
    files = fitted.files
    if os.path.isfile(os.path.expanduser(out)):
        places = {(each.files, each.dataset): each for each in fitted.inputs if each.files}
        for entry in (each for each in places.values() if not any(map(is_url, each.files))):
            with suppress(StreamPCAError):
                files += open_entry(entry).header.members
    return files


def can_reread(fitted: FittedModel) -> bool:
    """Tell whether all the data that the model has taken in can still be opened."""

    def is_there(entry: InputRecord) -> bool:
        if entry.borrowed is None and (entry.location is None or entry.weighted):
            return False
        return not any(map(is_gone, entry.files))

    return not fitted.unrecorded and all(map(is_there, fitted.inputs)) and not entries_at_reused_paths(fitted.inputs)


def recorded_runs(fitted: FittedModel) -> list[Run]:
    """Open all the model's inputs again, for a solver that needs another pass over them."""
    if fitted.unrecorded:
        raise DataError(
            f"this needs all the model's data again, and some came in batches that were not kept: {USE_SKETCH}"
        )
    return [entry.borrowed or _reopen(entry, fitted) for entry in fitted.inputs]


def _reopen(entry: InputRecord, fitted: FittedModel) -> Run:
    lead = f"a {fitted.solver} model must read its data again for this, and {entry.name}"
    if entry.location is None or entry.weighted:
        raise DataError(
            f"{lead} {'had sample weights that were' if entry.location else 'was'} only in memory: {USE_SKETCH}"
        )
    try:
        array = open_entry(entry)
    except InputNotFoundError:
        place = next(filter(is_gone, entry.files), entry.location)
        raise RecordError(f"{lead} is gone from {place}: give its new path to update, or {USE_SKETCH}") from None
    return _run_of_entry(array, entry, fitted)


def with_urls(fitted: FittedModel, arrays: Sequence[Array]) -> FittedModel:
    """Let the model read its remote inputs again through `arrays`, since the record omits the secrets in URLs."""
    urls = {(a.header.location, a.header.dataset): a for a in arrays if is_url(a.header.location or "")}

    def with_url(entry: InputRecord) -> InputRecord:
        array = urls.get((entry.location, entry.dataset))
        if array is None or entry.borrowed or entry.weighted or entry.frames:
            return entry
        return replace(entry, borrowed=_run_of_entry(array, entry, fitted))

    return fitted.having(inputs=tuple(map(with_url, fitted.inputs))) if urls else fitted


def _run_of_entry(array: Array, entry: InputRecord, fitted: FittedModel) -> Run:
    """Return the entry's part of `array` as a run, with the model's mask and feature weights."""
    if not fits_in(entry, array):
        raise _not_readable_again(entry)
    view = (View if entry.hash_version == HASH_VERSION else LegacyView)(array, entry.picks)
    run = open_run(view, entry.reading, fitted.features, entry.frames)
    return with_model_features(without_absent(run, fitted.features.absent), fitted.features, weighted=True)


def openings_differ(first: Sequence[int], second: Sequence[int]) -> bool:
    """Compare the hashes of two files' first time points, as far as both have them."""
    return any(a != b for a, b in zip(first, second, strict=False))


def are_of_different_arrays(first: InputRecord, second: InputRecord) -> bool:
    """Tell whether the record alone shows that two entries from one path came from different arrays."""
    if first.reading.raw != second.reading.raw:  # the same bytes may have been read in two ways
        return False
    growing = (first.time, second.time)
    if first.dtype != second.dtype or all(
        shape_without_time(first.shape, t) != shape_without_time(second.shape, t) for t in growing
    ):
        return True
    if first.hash_version != second.hash_version:
        return False
    if first.picks == second.picks:
        return first.total != second.total
    if first.time != second.time:
        return False
    if openings_differ(first.opening, second.opening):
        return True
    start_alike = picks_without_length(first.picks, first.time) == picks_without_length(second.picks, first.time)
    same_block = start_alike and sample_shape(first.picks) == sample_shape(second.picks)
    return same_block and first.samples[0] != second.samples[0]


def entries_at_reused_paths(inputs: Sequence[InputRecord]) -> set[int]:
    """Return the numbers of the entries whose path, by the record, has held more than one array."""
    at_path = defaultdict(list)
    for number, entry in enumerate(inputs):
        for file in entry.files:
            at_path[file, entry.dataset, bool(entry.frames)].append(number)
    groups = {tuple(numbers) for numbers in at_path.values() if len(numbers) > 1}
    return {
        number for numbers in groups if _show_several_arrays([inputs[each] for each in numbers]) for number in numbers
    }


def _show_several_arrays(entries: list[InputRecord]) -> bool:
    """Tell whether these entries from one path cannot all have come from one array."""
    if any(a.frames != b.frames or are_of_different_arrays(a, b) for a, b in itertools.pairwise(entries)):
        return True
    # A model takes no part of one array twice, unless `fit` was given it twice.
    distinct = {(entry.picks, entry.total): entry for entry in entries}.values()
    reaching: list[InputRecord] = []
    for entry in sorted(distinct, key=first_point):
        reaching = [other for other in reaching if other.time is None or other.end > first_point(entry)]
        if any(len(o.picks) != len(entry.picks) or shared_count(o.picks, entry.picks) for o in reaching):
            return True
        reaching.append(entry)
    return False


def first_point(entry: InputRecord) -> int:
    """Return the index of the entry's first time point, or of its first row if it has no time."""
    return as_range(entry.picks[entry.time or 0]).start


def split_into_chains(inputs: Sequence[InputRecord], numbers: Sequence[int]) -> list[list[int]]:
    """Group the entries of a reused path by their array: in each group, an entry starts after the one before."""
    found: list[list[int]] = []
    for number in numbers:
        last, entry = inputs[found[-1][-1]] if found else None, inputs[number]
        if last and last.end <= first_point(entry) and not are_of_different_arrays(last, entry):
            found[-1].append(number)
        else:
            found.append([number])
    return found
