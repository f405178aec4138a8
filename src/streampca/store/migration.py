"""Models of format 1, brought to the present format as they are opened. The folder changes only when one is saved."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.model import Fitted, kept_weights
from streampca.numerics.factor import Factor, inverse_deviations
from streampca.numerics.rounding import Rounding
from streampca.numerics.scatter import Scatter
from streampca.numerics.worker import Floats, Worker, spans
from streampca.store.bundle import Bundle

_ONE_ROUNDING = 2.5e-8  # the usual relative error of a number that is rounded to float32 once


def from_format_1(bundle: Bundle, decode: Callable[[Bundle], Fitted]) -> Fitted:
    """With the results that it was saved with. `decode` reads the present format."""
    inputs = [{**segment, "hash_version": 1} for segment in bundle.record["inputs"]]
    fitted = decode(replace(bundle, record={**bundle.record, "inputs": inputs}))
    state, arrays = fitted.state, bundle.private
    assert state is not None
    scale = fitted.settings.scale(fitted.moments, None)
    if isinstance(state, Scatter) and arrays["state.products.rounded"]:
        state.products.rounding = _likely_rounding(state.products.matrix, arrays["state.products.gap"], scale)
        np.fill_diagonal(state.products.matrix, state.moments.squares)  # which were summed without that error
    if isinstance(state, Factor) and state.standardize:
        state.weights, state.lost_scale = kept_weights(fitted.features), inverse_deviations(arrays["state.lost_under"])
    state.forget_samples(Worker())
    # Its solution was found with the feature weights cancelled by standardising. The next one will have them.
    return fitted.having(solution=replace(fitted.results, scale=scale))


def _likely_rounding(matrix: Floats, gaps: Floats, scale: Floats | None) -> Rounding:
    """Format 1 measured only the `gaps` on the diagonal. This makes up errors of their size for the other entries.

    They are scaled from each entry's own rounding to float32, so that equal entries are off alike, as they really are.
    """
    diagonal = matrix.diagonal()
    varying = diagonal > 0
    size = float(np.std(gaps[varying] / diagonal[varying])) if varying.any() else 0.0
    rounding = Rounding.empty(np.ones(len(matrix)) if scale is None else np.where(scale > 0, scale, 1))
    for rows in spans(len(matrix), 64):
        digits, exponents = np.frexp(matrix[rows])
        errors = np.ldexp(digits - digits.astype(np.float32), exponents) * (size / _ONE_ROUNDING)
        rounding.image[rows] = errors @ rounding.probes
    return rounding
