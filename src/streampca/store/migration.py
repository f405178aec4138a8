"""Models of format 1, brought to the present format as they are opened. The folder changes only when one is saved."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streampca.matrix.steps import differing_step
from streampca.model import FittedModel, kept_weights
from streampca.numerics.arrays import Floats, named, spans
from streampca.numerics.moments import inverse_deviations
from streampca.numerics.rounding import Rounding
from streampca.numerics.workspace import Workspace
from streampca.store.bundle import Bundle

_ONE_ROUNDING = 2.5e-8  # the usual relative error of a number that is rounded to float32 once


def from_format_1(bundle: Bundle, decode: Callable[[Bundle], FittedModel]) -> FittedModel:
    """The model, with the results that it was saved with. `decode` reads the present format."""
    inputs = [{**entry, "hash_version": 1} for entry in bundle.record["inputs"]]
    fitted = decode(replace(bundle, record={**bundle.record, "inputs": inputs}))
    assert fitted.state is not None
    old, arrays = bundle.private, dict(fitted.state.to_arrays())
    scale = fitted.settings.scale(fitted.moments, None)  # without the feature weights, as it was solved
    if old.get("state.products.rounded"):
        matrix = arrays["products.matrix"]
        arrays |= named(_likely_rounding(matrix, old["state.products.gap"], scale).to_arrays(), "rounding.")
        np.fill_diagonal(matrix, fitted.moments.squares)  # which were summed without that error
    if old.get("state.standardize"):
        lost_scale = inverse_deviations(old["state.lost_under"])
        arrays |= named({"weights": kept_weights(fitted.features), "lost_scale": lost_scale})
    state = fitted.state.from_arrays(arrays)
    state.forget_samples(Workspace())
    notes = tuple(_faults(fitted))
    for note in notes:
        logging.getLogger("streampca").warning(note)
    return fitted.having(state=state, solution=replace(fitted.results, scale=scale), notes=(*fitted.notes, *notes))


def _faults(fitted: FittedModel) -> Iterator[str]:
    """What the release that wrote the model let through."""
    if fitted.settings.standardize and fitted.features.weights is not None:
        yield (
            "in this model from streampca 0.1.0, standardize cancelled the feature weights: an update, a merge or a "
            "larger k will apply them, and so change its results"
        )
    if how := next(filter(None, (differing_step(each.reading, fitted.reading) for each in fitted.inputs)), None):
        yield f"the inputs of this model from streampca 0.1.0 differ in {how}: fit it again with the same steps"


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
