"""The record of inputs: what a model has taken in, and how to know it and read it again."""

import bisect
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import formats
from streampca.boxes import Box
from streampca.engine.fold import Engine
from streampca.engine.work import Sums
from streampca.errors import DataError, InputNotFoundError
from streampca.formats import Array
from streampca.formats.remote import is_url
from streampca.model import Fitted, Pick, Segment
from streampca.numerics.worker import Worker
from streampca.source.axes import Axes
from streampca.source.fingerprint import checksum, sample_hashes
from streampca.source.matrix import Matrix, adopting, without_absent
from streampca.source.options import PLAIN
from streampca.source.run import Run, open_run
from streampca.source.selection import View, as_range
from streampca.source.tally import Tally
from streampca.source.tiles import sweep

USE_SKETCH = "switch to solver='sketch' (--solver sketch), which needs only the new data"


class RecordError(DataError):
    """An input contradicts what the model took in. Waiting will not mend it."""


def segments_of(matrix: Matrix, tally: Tally, engine: Engine) -> list[Segment]:
    """The record of a pass, once it is sure that no file changed under it."""
    segments = []
    for number, run in enumerate(matrix.runs):
        total, *samples = map(int, tally.checksums.arrays[number])
        header, time = run.view.array.header, run.axes.time
        if run.stamp is not None and run.view.array.stamp() != run.stamp and total_of(run.view, engine) != total:
            raise DataError(f"{header.name} changed while it was being read: run again once it is complete")
        segments.append(
            Segment(
                name=header.name,
                location=header.location,
                dataset=header.dataset,
                frames=run.frames,
                shape=header.shape,
                dtype=header.dtype.name,
                picks=run.view.picks,
                time=None if time is None else run.view.kept[time],
                samples=tuple(samples),
                total=total,
                stamp=run.stamp,
                reading=run.reading,
                weighted=run.sample_weights is not None,
            )
        )
    return segments


def borrowed_runs(segments: Sequence[Segment], runs: Sequence[Run]) -> dict[int, Run]:
    """Those that the record could not open again: it has neither arrays, nor sample weights, nor a URL's secret."""
    pairs = zip(segments, runs, strict=True)
    return {s.total: run for s, run in pairs if s.location is None or s.weighted or is_url(s.location)}


def _add_checksum(total: Sums, number: int, run: Run, box: Box, values: NDArray[Any], worker: Worker) -> None:
    total.add(0, np.array([checksum(values, box)], np.uint64))


def total_of(view: View, engine: Engine) -> int:
    work, engine = sweep([Run(view, Axes((), None, (), ()), PLAIN)], Sums, _add_checksum, engine)
    return int(engine.fold(work, f"checking {view.header.name}").arrays[0][0])


def fits_in(segment: Segment, array: Array) -> bool:
    """Whether `array` has the type and the shape to hold the segment, allowing for growth along time."""
    header = array.header
    if header.dtype.name != segment.dtype or len(header.shape) != len(segment.shape):
        return False
    return all(
        as_range(segment.picks[axis])[-1] < size if axis == segment.time else size == segment.shape[axis]
        for axis, size in enumerate(header.shape)
    )


def looks_like(segment: Segment, array: Array) -> bool:
    return fits_in(segment, array) and sample_hashes(View(array, segment.picks)) == segment.samples


def rewritten(name: str) -> RecordError:
    return RecordError(
        f"{name} has been rewritten since the model took it in, and its old values cannot be taken out: "
        "restore the file, or fit again with --force"
    )


def share_values(first: Sequence[Pick], second: Sequence[Pick]) -> bool:
    def meet(a: range, b: range) -> bool:
        return any(index in b for index in a[bisect.bisect_left(a, b.start) :][: b.step])

    return all(meet(as_range(a), as_range(b)) for a, b in zip(first, second, strict=True))


def is_gone(location: str) -> bool:
    return not is_url(location) and not os.path.exists(location)


def recorded_runs(fitted: Fitted) -> list[Run]:
    """Every input, opened again."""
    if fitted.unrecorded:
        raise DataError(
            f"this needs all the model's data again, and some came in batches that were not kept: {USE_SKETCH}"
        )
    return [fitted.borrowed.get(segment.total) or _reopen(segment, fitted) for segment in fitted.inputs]


def _reopen(segment: Segment, fitted: Fitted) -> Run:
    lead = f"a {fitted.solver} model must read its data again for this, and {segment.name}"
    if segment.location is None or segment.weighted:
        raise DataError(
            f"{lead} {'had sample weights that were' if segment.location else 'was'} only in memory: {USE_SKETCH}"
        )
    try:
        paths = segment.frames or (segment.location,)
        arrays = [formats.open_path(path, dataset=segment.dataset, raw=segment.reading.raw) for path in paths]
    except InputNotFoundError:
        raise RecordError(
            f"{lead} is gone from {segment.location}: give its new path as an input, or {USE_SKETCH}"
        ) from None
    array = formats.stack(arrays) if segment.frames else arrays[0]
    if not fits_in(segment, array):
        raise rewritten(segment.name)
    run = open_run(View(array, segment.picks), segment.reading, fitted.features, segment.frames)
    return adopting(without_absent(run, fitted.features.absent), fitted.features, weighted=True)
