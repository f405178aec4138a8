"""The budget for a job whose model, masks, weights or confounds cannot even be loaded.

A refusal must name a budget for the whole job, and a job is priced from its matrix. So where loading is refused, the
matrix is made again without its overlays, and their sizes and the model's are taken from their headers.
"""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streampca.budget import Budget, NotLoadedError, check_loading, loading_within
from streampca.core.solve import with_k_and_solver
from streampca.errors import BudgetError, DataError, UsageError
from streampca.execution.engine import Resources
from streampca.matrix import overlays
from streampca.matrix.matrix import Matrix
from streampca.matrix.options import PLAIN, with_options
from streampca.matrix.source import Source, as_source
from streampca.model import Features, Overlay, ReadOptions, Settings, named_after
from streampca.model.inputs import OVERLAYS
from streampca.model.sharing import STREAMING_BYTES
from streampca.planning.planner import make_plan
from streampca.planning.scheduler import transform_bytes
from streampca.solvers.base import Problem
from streampca.store.disk import AnyPath
from streampca.store.footprint import Footprint

_SOLVING_BYTES = 32 << 20  # SciPy, if the eigensolver needs it


@contextlib.contextmanager
def refusing_whole_job(memory: object, check: Callable[[], object]) -> Iterator[None]:
    """Hold what the block loads to the budget, and improve the error if it does not fit.

    `check` is called only then. It prices the whole job from headers, and raises a `BudgetError` that names enough for
    all of it, and not just for the loading.
    """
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


def check_fit_budget(
    data: Any, options: Mapping[str, Any], settings: Settings, resources: Resources, *, scores: bool
) -> None:
    """Refuse a fit that is beyond the budget, with its scores if it writes them."""
    matrix, overlay_bytes = _unloaded_matrix(data, PLAIN, options)
    with resources.engine() as engine:
        make_plan(Problem(matrix, settings, scores="file" if scores else None), engine.less(overlay_bytes))


def check_transform_budget(
    model: AnyPath, data: Any, options: Mapping[str, Any], resources: Resources, *, reconstructing: bool
) -> None:
    """Refuse to apply a stored model to `data` if that is beyond the budget."""
    stored = Footprint.of(model)
    matrix, overlay_bytes = _unloaded_matrix(data, stored.reading, options, stored.features)
    with resources.engine() as engine:
        held = stored.working_bytes + overlay_bytes
        size = transform_bytes(matrix, stored.components, held, engine, back=reconstructing)
        engine.budget.check(f"applying {os.fspath(model)}", size)


def check_merge_budget(paths: Sequence[str], n_components: Any, solver: str | None, resources: Resources) -> None:
    """Refuse, with a budget for the whole merge, to open models that do not fit in memory together."""
    models, memory = [Footprint.of(path) for path in paths], resources.memory
    with refusing_whole_job(memory, lambda: check_update_budget(models, (), {}, n_components, solver, resources)):
        # The sum is a copy, and from the third model on, the sum before it is still there.
        sums = min(len(models) - 1, 2) * max(each.number_bytes * each.state.is_sufficient for each in models)
        check_loading(Budget.of(memory), "merging", _open_bytes(models) + sums)


def check_update_budget(
    models: Sequence[Footprint],
    new: Sequence[tuple[Any, ReadOptions]],
    options: Mapping[str, Any],
    n_components: Any,
    solver: str | None,
    resources: Resources,
) -> None:
    """Refuse to make one model of `models` and the `new` inputs if that is beyond the budget."""
    first = models[0]
    settings, groups = with_k_and_solver(first.settings, n_components, solver), [(*each, options) for each in new]
    if not all(each.state.is_sufficient for each in models):  # all the data is read again
        groups += [(list(paths), reading, {}) for each in models for paths, reading in each.patterns]
    elif solver is None:
        settings = replace(settings, solver=first.solver)
    with resources.engine() as engine:
        engine = engine.less(_open_bytes(models) + first.working_bytes - first.loading_bytes)
        if not groups:
            copies = max(each.state.merging_copies for each in models)
            engine.budget.check("merging", copies * max(each.number_bytes for each in models) + _SOLVING_BYTES)
            return
        matrices, sizes = zip(*(_unloaded_matrix(*group, first.features) for group in groups), strict=True)
        matrix = matrices[0].having([run for each in matrices for run in each.runs])
        rank = first.state.largest_rank(first.state_arrays, settings)
        problem = Problem(matrix, settings, is_all=False, needs_state=first.state.is_sufficient, rank=rank)
        make_plan(problem, engine.less(max(sizes)))


def _open_bytes(models: Sequence[Footprint]) -> int:
    """The bytes of the first model, one more being opened, and what stays of all the others."""
    first, *others = models
    lasting = {name: size for each in others[:-1] for name, size in each.overlay_sizes.items()}
    staying = sum(size for name, size in lasting.items() if name not in first.overlay_sizes)
    staying += sum(each.held_bytes for each in others[:-1])
    return first.loading_bytes + staying + max((each.loading_bytes for each in others), default=0)


def _unloaded_matrix(
    data: Any, reading: ReadOptions, options: Mapping[str, Any], model: Features | None = None
) -> tuple[Matrix, int]:
    """Return a matrix without overlays, for pricing only, and the most bytes that the overlays would take.

    Those that `reading` holds by value are not counted: they are a part of a model.
    """
    given = {name: getattr(reading, name) if options.get(name) is None else options[name] for name in OVERLAYS}
    others = {name: value for name, value in options.items() if name not in OVERLAYS}
    if given["confounds"] is not None:  # a trend makes the same passes over the series
        others["detrend"] = others.get("detrend") or reading.detrend or 1
    source = as_source(data, with_options(reading.without_overlays(), others), model)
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
            count = math.ceil(overlays.fraction_kept(each[0]) * matrix.features.size)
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
