"""Fitting a model afresh: `plan_fit`, then `fit`."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from streampca.core.execute import execute
from streampca.core.inputs import remembering_paths
from streampca.errors import DataError, UsageError
from streampca.execution.engine import Engine
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, as_range
from streampca.matrix.source import Source
from streampca.model import FittedModel, Settings, counted_samples
from streampca.planning.planner import Plan, make_plan
from streampca.solvers.base import Problem


def plan_fit(
    source: Source,
    settings: Settings,
    engine: Engine,
    *,
    weights: ArrayLike | None = None,
    scores: Literal["memory", "file"] | None = None,
    strict: bool = True,
) -> Plan:
    """Make the plan for fitting `source`, from its headers.

    `scores` says where the scores will go, if the job computes them. If the data has fewer than k components, `strict`
    refuses it; otherwise k shrinks to suit.
    """
    if source.batches is not None:
        raise UsageError("an iterator has no plan, since its size is unknown until it has been read")
    matrix = _without_unwritten_ends(source.matrix().with_weights(weights))
    if matrix.rows:
        _check_size(settings, matrix.rows, matrix.weight, matrix.columns, strict=strict)
    return make_plan(Problem(matrix, settings, scores=scores), engine)


def fit(source: Source, plan: Plan, engine: Engine, *, strict: bool = True) -> FittedModel:
    """The solved model of `source`, by the plan that `plan_fit` made for it."""
    fitted = remembering_paths(execute(plan, engine), source)
    check_fitted(fitted, strict=strict)  # again, since missing values may have made the matrix smaller
    return fitted


def check_fitted(fitted: FittedModel, *, strict: bool = True) -> None:
    """Refuse a model with too few samples for its k or its `ddof`. `partial_fit` instead waits for more."""
    _check_size(fitted.settings, fitted.moments.rows, fitted.moments.weight, fitted.features.count, strict=strict)


def _check_size(settings: Settings, rows: int, weight: float, features: int, *, strict: bool) -> None:
    samples = counted_samples(rows, weight)
    if strict and isinstance(settings.n_components, int) and settings.n_components > min(samples, features):
        raise UsageError(
            f"k = {settings.n_components:,} is more than {samples:,} samples of {features:,} features can give: "
            f"choose {min(samples, features):,} or fewer"
        )
    if rows and weight <= settings.ddof:
        raise DataError(
            f"a variance with ddof={settings.ddof} needs more than {weight:g} sample{'s' * (weight != 1)}: give more, "
            "or ddof=0" + ". Weights are frequencies, so do not scale them to sum to 1" * (weight != rows)
        )


def _without_unwritten_ends(matrix: Matrix) -> Matrix:
    """Cut the unwritten time points off the end of each run, so that the record does not claim them.

    An update then finds them once they are written.
    """

    def trimmed(run: Run) -> Run:
        time, kept = run.axes.time, run.kept_times
        can_grow = run.axes.time_is_sample and not run.steps and run.sample_weights is None
        if time is None or kept is None or kept[-1] or not can_grow:
            return run
        picks, axis = run.view.picks, run.view.kept[time]
        written = as_range(picks[axis])[: np.flatnonzero(kept)[-1] + 1]
        view = View(run.view.array, (*picks[:axis], written, *picks[axis + 1 :]))
        return open_run(view, run.reading, matrix.features, run.frames)

    runs = tuple(map(trimmed, matrix.runs))
    return matrix if runs == matrix.runs else matrix.having(runs)
