"""What masks, weights and confounds add to a job, and the price of a job for which they cannot even be loaded.

A refusal must name a budget for the whole job, and a job is priced from its matrix. So where loading is refused, the
matrix is made again without its overlays, and their sizes are taken from their headers.
"""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from streampca.budget import Budget, NotLoadedError, loading_within
from streampca.errors import BudgetError, DataError, UsageError
from streampca.matrix import overlays
from streampca.matrix.matrix import Matrix
from streampca.matrix.options import with_options
from streampca.matrix.source import Source, resolve
from streampca.model import Features, FittedModel, Overlay, ReadOptions, named_after
from streampca.model.read_options import OVERLAYS
from streampca.model.sharing import STREAMING_BYTES, distinct_bytes


def overlay_bytes(fitted: FittedModel, besides: Sequence[NDArray[Any] | None] = ()) -> int:
    """The model's masks, weights and confounds, less what they share with the arrays `besides`."""
    readings = {fitted.reading, *(each.reading for each in fitted.inputs), *(own for _, own in fitted.patterns)}
    arrays = [*fitted.features.overlays, *(values for reading in readings for values in reading.overlays)]
    return distinct_bytes([*arrays, *besides]) - distinct_bytes(besides)


@contextlib.contextmanager
def refusing_whole_job(memory: object, check: Callable[[], object]) -> Iterator[None]:
    """Load within the budget. If that is refused, `check` raises the refusal for the whole job, if it can."""
    try:
        with loading_within(Budget.of(memory)):
            yield
    except NotLoadedError:
        try:
            with contextlib.suppress(DataError, UsageError):  # these come up again once the budget is raised
                check()
        except BudgetError as whole:
            raise whole from None
        raise


def unloaded_matrix(
    data: Any, reading: ReadOptions, options: Mapping[str, Any], model: Features | None = None
) -> tuple[Matrix, int]:
    """A matrix that is only good for pricing, and the bytes that its overlays would take at most.

    Those that `reading` holds by value are not counted: they are a part of a model.
    """
    given = {name: getattr(reading, name) if options.get(name) is None else options[name] for name in OVERLAYS}
    others = {name: value for name, value in options.items() if name not in OVERLAYS}
    if given["confounds"] is not None:  # a trend makes the same passes over the series
        others["detrend"] = others.get("detrend") or reading.detrend or 1
    source = resolve(data, with_options(reading.without_overlays(), others), model)
    if isinstance(data, Source | Iterator):
        raise UsageError("only paths and arrays can be opened again without their overlays")
    matrix, size = source.matrix(model), 0
    axes = matrix.runs[0].axes
    masks_features = axes.samples == (axes.time,)
    for option, overlay in given.items():
        if overlay is None or isinstance(overlay, Overlay):
            continue
        each = _for_each_input(overlay, source)
        if option == "feature_weights" or (option == "mask" and masks_features):
            each = each[:2]  # they must all be equal, so each is held only until it has been compared with the first
        held, reading_bytes = zip(*(overlays.loading_bytes(option, one) for one in each), strict=True)
        # The plan counts confounds again as regressors, and several times more while those are made.
        size += sum(held) + max(reading_bytes) + (sum(held) + 7 * max(held)) * (option == "confounds")
        if option == "mask" and masks_features and model is None:
            count = math.ceil(overlays.share_kept(each[0]) * matrix.features.size)
            matrix = replace(matrix, features=replace(matrix.features, unloaded_count=count))
    return matrix, size + _laying_bytes(matrix, given)


def _for_each_input(overlay: Any, source: Source) -> list[Any]:
    overlay = os.fsdecode(overlay) if isinstance(overlay, os.PathLike) else overlay
    if not overlays.is_per_input(overlay):
        return [overlay]
    return [named_after(overlay, run.header.location or "") for run in source.runs]


def _laying_bytes(matrix: Matrix, given: Mapping[str, Any]) -> int:
    """What the plan adds for overlays, beyond their own size, and cannot see in a matrix without them."""
    # A piece is copied once more for each overlay.
    size = STREAMING_BYTES * sum(overlay is not None for overlay in given.values())
    if given["mask"] is not None:  # it may have to be broadcast or transposed
        size += 3 * matrix.features.size + 32 * matrix.columns
    if given["feature_weights"] is not None:  # rows become float64
        size += 9 * matrix.features.size + 64 * matrix.columns
    return size
