"""Whether a pass of products may run in float32, judged from a sample of the data before the pass.

Only time depends on this guess: the error is measured during the pass, and every solve checks it.
"""

import math

import numpy as np

from streampca.execution.reader import Reader
from streampca.numerics.arrays import Floats
from streampca.numerics.products import FLOAT32_SQUARES, Precision, Shifted, exact_rows
from streampca.numerics.rounding import PROBES, float32_margin
from streampca.solvers.base import Problem
from streampca.system.blas import blas_threads

_SAMPLED_LINES = 384
_LONG_EXACT_SUM = 1536  # rows; exact sums as long as this are as fast as rounded ones with their probes


def choose_precision(reader: Reader, problem: Problem, size: int) -> Precision:
    """The precision for summing products of `size` × `size`."""
    settings, by_rows = problem.settings, reader.blocks.by_rows
    if settings.precision == "float64":
        return Precision("float64")
    is_on_workers = reader.engine.client is not None and problem.matrix.runs[0].header.location is None
    if not problem.may_round(size) or is_on_workers:
        return Precision("exact")
    sample, are_integers = _sample(reader, problem)
    if not np.isfinite(sample).all() or (are_integers and _are_small(sample, by_rows)):
        return Precision("exact")
    has_few_bits = not (np.ldexp(np.frexp(sample)[0], 16) % 1).any()  # counts, perhaps scaled and stored as floats
    spreads = None
    if settings.standardize and (spreads := _standardize(sample)) is None:
        return Precision("exact")
    if (margin := problem.tuning.float32_margin or _margin(sample, problem, by_rows)) < 1:
        return Precision("exact")
    if not by_rows:  # the columns come standardised, and these products are too large for the extras to count
        return Precision("rounded", own_squares=True)
    in_turn = margin > 1.25 * math.sqrt(PROBES)
    return Precision("rounded", spreads, own_squares=settings.standardize or has_few_bits, probes_in_turn=in_turn)


def _sample(reader: Reader, problem: Problem) -> tuple[Floats, bool]:
    """Some lines of the first piece, shifted as the pass will shift them; and whether it will multiply integers."""
    values, by_rows = reader.first_piece().values, reader.blocks.by_rows
    step = -(-values.shape[not by_rows] // max(_SAMPLED_LINES, 2 * problem.count))
    values = values[::step] if by_rows else values[:, ::step]
    shift = Shifted.roughly(values, axis=0).shift.astype(np.float64) * problem.settings.center
    return values - shift, values.dtype.kind != "f" and (by_rows or problem.is_centred_late)


def _are_small(integers: Floats, by_rows: bool) -> bool:
    """Whether float32 holds long sums of these integers' products exactly, so that rounding would gain nothing."""
    return exact_rows(np.square(integers).mean(axis=int(not by_rows)).max()) >= _LONG_EXACT_SUM


def _standardize(sample: Floats) -> Floats | None:
    """Divide the columns by their deviations in place, and return those; or None if float32 lacks the range."""
    spreads: Floats = sample.std(axis=0)
    varying = spreads[spreads > 0]
    if not (len(varying) and FLOAT32_SQUARES[0] < varying.min() ** 2 <= varying.max() ** 2 < FLOAT32_SQUARES[1]):
        return None
    sample /= np.where(spreads > 0, spreads, np.inf)
    spreads[spreads == 0] = np.median(varying)
    return spreads


def _margin(sample: Floats, problem: Problem, by_rows: bool) -> float:
    """How many times float32's likely error fits into the promise."""
    count, matrix = problem.settings.n_components, problem.matrix
    assert isinstance(count, int | float)
    with blas_threads(1):
        if by_rows:
            return float32_margin(sample, count, matrix.rows, leeway=1)
        return float32_margin(sample.T, count, matrix.columns, leeway=3)  # the last pass mends the variances
