"""What a user should be told about the data that a model has taken in."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from streampca.model import Settings
from streampca.numerics.moments import Moments
from streampca.source.matrix import Matrix
from streampca.source.run import Run
from streampca.source.tally import FEW, Tally
from streampca.text import counted

_MOST = 0.5
_MANY_SERIES = 20 * FEW


def notes_on(matrix: Matrix, settings: Settings, moments: Moments, tally: Tally) -> Iterator[str]:
    run, features = matrix.runs[0], matrix.features
    time_is_features = run.axes.features == (run.axes.time,)
    constant = tally.constant_series() if time_is_features else int(np.count_nonzero(moments.squares == 0))
    masked = sum(map(_left_out, matrix.runs)) if time_is_features else features.size - features.count
    dropped = 0 if time_is_features else sum(map(_left_out, matrix.runs))
    noun = (
        ("series", "series") if run.axes.time_is_alone and "feature" not in features.dims else ("feature", "features")
    )
    if masked:
        yield f"{counted(masked, *noun)} masked" + " or left out" * (run.reading.missing == "drop-samples")
    if dropped:
        yield f"{counted(dropped, 'sample')} masked or left out"
    if constant and moments.rows > 1:
        yield f"{counted(constant, *noun)} constant"
    if tally.undivided:
        where = ", counting each run apart" if len(matrix.runs) > 1 else ""
        yield f"{counted(tally.undivided, 'series', 'series')} divided by zero and set to 0{where}"

    energies, count = (tally.row_energies, matrix.rows) if time_is_features else (moments.squares, features.count)
    total = (moments.squares + time_is_features * moments.weight * moments.mean**2).sum()
    if count >= _MANY_SERIES and len(energies) >= FEW and total and not settings.standardize:
        shares = np.sort(np.partition(energies, -FEW)[-FEW:])[::-1].cumsum() / total
        if shares[-1] > _MOST:
            few = int((shares > _MOST).argmax())
            yield (
                f"just {few + 1} of {counted(count, *noun)} hold {shares[few]:.0%} of the variance, so the components "
                "mostly show these: consider a mask" + ", or dff:DARK" * (run.reading.normalize or "").startswith("dff")
            )
    if (share := tally.share_between_runs()) > _MOST and not settings.standardize:
        yield (
            f"about {share:.0%} of the variance lies between the runs' means, so the components mostly tell the runs "
            "apart: consider --normalize demean"
        )
    alike = collections.defaultdict(list)
    for number, checksums in tally.checksums.arrays.items():
        alike[checksums.tobytes(), matrix.runs[number].shape].append(matrix.runs[number].header)
    for headers in alike.values():
        if len(headers) > 1 and headers[0].location:
            yield f"{headers[0].name} and {headers[1].name} hold the same values, and both were counted"


def _left_out(run: Run) -> int:
    return math.prod(run.sample_shape) - run.rows
