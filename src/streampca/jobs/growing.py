"""The budget that an update or a merge needs, worked out without opening the models."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streampca.budget import Budget, check_loading
from streampca.core.pricing import refusing_whole_job, unloaded_matrix
from streampca.jobs.stored import retune
from streampca.model import ReadOptions, Settings
from streampca.pca import PCA, engine_of, settings_of
from streampca.planning import planner
from streampca.solvers import sketch
from streampca.solvers.base import Problem
from streampca.store.footprint import Footprint

_SOLVING_BYTES = 32 << 20  # SciPy, if the eigensolver needs it


def _open_bytes(models: Sequence[Footprint]) -> int:
    """The first model, one more being opened, and what stays of all the others."""
    first, *others = models
    lasting = {name: size for each in others[:-1] for name, size in each.overlay_sizes.items()}
    staying = sum(size for name, size in lasting.items() if name not in first.overlay_sizes)
    staying += sum(each.held_bytes for each in others[:-1])
    return first.loading_bytes + staying + max((each.loading_bytes for each in others), default=0)


def _rank(model: Footprint, settings: Settings) -> int | None:
    """No less than the rank of the model's factor, if it has one: new data is summed at that rank."""
    if model.state != "factor":
        return None
    count = model.features.count
    if model.bundle.attrs["solver"] == "dask-svd":
        return count
    return max(len(model.bundle.private["state.rows"]), sketch.rank_for(settings, count, count, sys.maxsize))


def check_merge(paths: Sequence[str], n_components: Any, solver: str | None, run: Mapping[str, Any]) -> None:
    """Refuse, with a budget for the whole merge, to open models that do not fit in memory together."""
    models, memory = [Footprint.of(path) for path in paths], run.get("memory")
    with refusing_whole_job(memory, lambda: check_growth(models, (), {}, n_components, solver, run)):
        # The sum is a copy, and from the third model on, the sum before it is still there.
        sums = min(len(models) - 1, 2) * max(each.number_bytes * (each.state != "moments") for each in models)
        check_loading(Budget.of(memory), "merging", _open_bytes(models) + sums)


def check_growth(
    models: Sequence[Footprint],
    new: Sequence[tuple[Any, ReadOptions]],
    options: Mapping[str, Any],
    n_components: Any,
    solver: str | None,
    run: Mapping[str, Any],
) -> None:
    """Refuse to make one model of `models` and the `new` inputs unless that fits. k and `solver` are as in `retune`."""
    first, kinds = models[0], {each.state for each in models}
    pca = retune(PCA(**first.bundle.attrs["settings"], **run), n_components, solver)
    settings, groups = settings_of(pca), [(data, reading, options) for data, reading in new]
    if "moments" in kinds:  # there is no state to add to, so all the data is read again
        groups += [(list(paths), reading, {}) for each in models for paths, reading in each.patterns]
    elif solver is None:
        settings = replace(settings, solver=first.bundle.attrs["solver"])
    with engine_of(pca) as engine:
        engine = engine.less(_open_bytes(models) + first.working_bytes - first.loading_bytes)
        if not groups:
            copies = sketch.MERGING_FACTORS if "factor" in kinds else 3  # the sum, and the eigensolver's space
            engine.budget.check("merging", copies * max(each.number_bytes for each in models) + _SOLVING_BYTES)
            return
        matrices, sizes = zip(*(unloaded_matrix(*group, first.features) for group in groups), strict=True)
        matrix = matrices[0].having([run for each in matrices for run in each.runs])
        planner.plan(Problem(matrix, settings, rank=_rank(first, settings), is_all=False), engine.less(max(sizes)))
