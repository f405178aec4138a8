"""The budget that an update or a merge needs, worked out without opening the models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streampca.engine.fold import Engine
from streampca.fitting.pricing import unloaded_matrix
from streampca.jobs.stored import retune
from streampca.model import Reading
from streampca.pca import PCA, settings_of
from streampca.solvers import planner, sketch
from streampca.solvers.base import Problem
from streampca.store.footprint import Footprint


def merging_bytes(models: Sequence[Footprint]) -> int:
    """What is held besides the sum: the first model, and one more being opened."""
    first, *others = models
    return first.working_bytes + max((each.working_bytes for each in others), default=0)


def check_growth(
    models: Sequence[Footprint],
    new: Sequence[tuple[Any, Reading]],
    options: Mapping[str, Any],
    n_components: Any,
    solver: str | None,
    engine: Engine,
) -> None:
    """Refuse to make one model of `models` and the `new` inputs, unless that fits. The rest is as in `retune`."""
    first = models[0]
    settings = settings_of(retune(PCA(**first.bundle.attrs["settings"]), n_components, solver))
    engine, groups = engine.less(merging_bytes(models)), [(data, reading, options) for data, reading in new]
    kind = first.bundle.record["state"]
    if kind == "moments":  # there is no state to add to, so all the data is read again
        groups += [(list(paths), reading, {}) for each in models for paths, reading in each.patterns]
    elif solver is None:
        settings = replace(settings, solver=first.bundle.attrs["solver"])
    if not groups:
        copies = sketch.MERGING_FACTORS if kind == "factor" else 4  # the sum, its copy, and the eigensolver's space
        engine.budget.check("merging", copies * max(each.number_bytes for each in models))
        return
    matrices, sizes = zip(*(unloaded_matrix(*group, first.features) for group in groups), strict=True)
    matrix = matrices[0].having([run for each in matrices for run in each.runs])
    planner.plan(Problem(matrix, settings, is_all=False), engine.less(max(sizes)))
