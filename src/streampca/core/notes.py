"""What a user should be told about the data that a model has taken in."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from streampca.execution.tally import FEW, Tally
from streampca.formats.stacks import PagedArray
from streampca.matrix.fingerprint import finish_hashes
from streampca.matrix.matrix import Matrix
from streampca.model import Settings
from streampca.numerics.moments import Moments
from streampca.text import counted

_DOMINANT_SHARE = 0.5
_MOST_REMARKS = 4
_MANY_SERIES = 20 * FEW


def notes_on(matrix: Matrix, settings: Settings, moments: Moments, tally: Tally) -> Iterator[str]:
    yield from _remarks(matrix)
    yield from _left_out(matrix)
    yield from _without_variance(matrix, moments, tally)
    if not settings.standardize:
        yield from _dominant_series(matrix, moments, tally)
        yield from _differences_between_runs(matrix, tally)
    yield from _duplicate_inputs(matrix, tally)


def _remarks(matrix: Matrix) -> Iterator[str]:
    arrays = dict.fromkeys(run.view.array for run in matrix.runs)
    remarks = [f"{each.header.name} {text}" for each in arrays if isinstance(each, PagedArray) for text in each.remarks]
    yield from remarks[:_MOST_REMARKS]
    if more := len(remarks[_MOST_REMARKS:]):
        yield f"and {more:,} more like that"


def _rows_are_series(matrix: Matrix) -> bool:
    axes = matrix.runs[0].axes
    return axes.features == (axes.time,)


def _counted_series(count: int, matrix: Matrix) -> str:
    """Word a count as "3 series", or as "3 features" in a plain table or where series are not rows or columns."""
    are_series = matrix.runs[0].axes.time_is_alone and "feature" not in matrix.features.dims
    return counted(count, "series", "series") if are_series else counted(count, "feature")


def _left_out(matrix: Matrix) -> Iterator[str]:
    samples = sum(math.prod(run.sample_shape) - run.rows for run in matrix.runs)
    features = matrix.features.size - matrix.features.count
    if _rows_are_series(matrix):
        drops = matrix.weighted or matrix.runs[0].reading.missing == "drop-samples"
        if samples:
            yield f"{_counted_series(samples, matrix)} masked" + " or left out" * drops
        if features:
            yield f"{counted(features, 'time point')} left out"
        return
    if features:
        yield f"{_counted_series(features, matrix)} masked"
    if samples:
        yield f"{counted(samples, 'sample')} masked or left out"


def _without_variance(matrix: Matrix, moments: Moments, tally: Tally) -> Iterator[str]:
    if _rows_are_series(matrix):
        constant, length = tally.constant_series(), matrix.columns
    else:
        constant, length = int(np.count_nonzero(moments.squares == 0)), moments.rows
    if constant and length > 1:
        yield f"{_counted_series(constant, matrix)} constant"
    if count := tally.undivided.count:
        run = matrix.runs[tally.undivided.run]
        place = run.place([int(n) for n in np.unravel_index(tally.undivided.first, run.shape)], series=True)
        dark = ". Under dff, that is any whose mean is not above the dark level" * (run.reading.normalize != "zscore")
        yield (
            f"{counted(count, 'series', 'series')} divided by zero and set to 0"
            f"{', counting each run apart' * (len(matrix.runs) > 1)}: the first is {place} of {run.header.name}{dark}"
        )


def _dominant_series(matrix: Matrix, moments: Moments, tally: Tally) -> Iterator[str]:
    energies, total, count = moments.squares, moments.squares.sum(), matrix.columns
    if _rows_are_series(matrix):
        energies, count = tally.series_energies(), matrix.rows
        total += moments.weight * np.square(moments.mean).sum()
    if count < _MANY_SERIES or len(energies) < FEW or not total:
        return
    shares = np.sort(np.partition(energies, -FEW)[-FEW:])[::-1].cumsum() / total
    if shares[-1] > _DOMINANT_SHARE:
        few = int((shares > _DOMINANT_SHARE).argmax())
        is_dff = (matrix.runs[0].reading.normalize or "").startswith("dff")
        yield (
            f"just {few + 1} of {_counted_series(count, matrix)} {'hold' if few else 'holds'} {shares[few]:.0%} of the "
            "variance, so the components mostly show these: consider a mask" + ", or dff:DARK" * is_dff
        )


def _differences_between_runs(matrix: Matrix, tally: Tally) -> Iterator[str]:
    if (share := tally.share_between_runs()) > _DOMINANT_SHARE:
        yield (
            f"about {share:.0%} of the variance lies between the runs' means, so the components mostly tell the runs "
            "apart" + ": consider --normalize demean" * (matrix.runs[0].reading.normalize is None)
        )


def _duplicate_inputs(matrix: Matrix, tally: Tally) -> Iterator[str]:
    alike = collections.defaultdict(list)
    for number, shares in sorted(tally.checksums.arrays.items()):
        run = matrix.runs[number]
        alike[finish_hashes(shares, run).total, run.shape, bool(run.header.location)].append(run.header)
    for headers in alike.values():
        if len(headers) > 1 and headers[0].location:
            yield f"{headers[0].name} and {headers[1].name} hold the same values, and both were counted"
