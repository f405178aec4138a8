"""One solver's passes over one matrix, as a model of that matrix alone."""

from dataclasses import replace

import numpy as np

from streampca.core import running
from streampca.core.notes import notes_on
from streampca.errors import DataError, UsageError
from streampca.execution.engine import Engine
from streampca.execution.missing import retry_without_missing
from streampca.history import record
from streampca.history.coverage import along
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, as_range
from streampca.model import FittedModel, Settings, Solution, counted_samples, kept_weights
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.scatter import Scatter
from streampca.solvers import covariance, sketch
from streampca.solvers.base import Problem, check_range


class NothingLeftError(DataError):
    """Fatal to a fit. To a model that is being added to, it is only nothing new."""

    @classmethod
    def of(cls, matrix: Matrix) -> "NothingLeftError":
        return cls(f"no sample of {matrix.runs[0].header.name} is left: all are missing, masked or of weight 0")


def summarize(problem: Problem, engine: Engine) -> FittedModel:
    """Not solved yet, unless the solver solves as it goes."""

    def attempt(matrix: Matrix) -> FittedModel:
        if not matrix.rows:
            raise NothingLeftError.of(matrix)
        own = replace(problem, matrix=matrix)
        outcome = running.run(own, engine)
        state, tally = outcome.state, outcome.tally
        moments = state if isinstance(state, Moments) else state.moments
        check_range(moments, own)
        with engine.local().team() as workspace:
            state.forget_samples(workspace)
        return FittedModel(
            own.settings,
            matrix.runs[0].reading,
            matrix.features,
            outcome.solver,
            state,
            outcome.solution,
            record.segments_of(matrix, tally, engine),
            passes=outcome.passes,
            notes=tuple(notes_on(matrix, own.settings, moments, tally)),
        )

    return retry_without_missing(problem.matrix, engine, attempt)


def solve_state(fitted: FittedModel, settings: Settings, engine: Engine, *, checked: bool = True) -> Solution:
    """From a state that holds all that the solution needs."""
    state = fitted.state
    if isinstance(state, Scatter):
        budget = engine.budget.less(state.products.matrix.nbytes)
        return covariance.solve(state, settings, kept_weights(fitted.features), budget, checked=checked)
    assert isinstance(state, Factor)
    return sketch.solve(state, settings, engine.budget.less(state.rows.nbytes))


def check_size(settings: Settings, rows: int, weight: float, features: int, *, strict: bool) -> None:
    """What `fit` refuses, though `partial_fit` waits for more rows."""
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


def without_unwritten_ends(matrix: Matrix) -> Matrix:
    """Less the skipped time points at the end of a run, so that an update finds them once they are written."""

    def trimmed(run: Run) -> Run:
        time, kept = run.axes.time, run.kept_times
        can_grow = run.axes.time_is_sample and not run.steps and run.sample_weights is None
        if time is None or kept is None or kept[-1] or not can_grow:
            return run
        picks, axis = run.view.picks, run.view.kept[time]
        written = as_range(picks[axis])[: np.flatnonzero(kept)[-1] + 1]
        return open_run(View(run.view.array, along(picks, axis, written)), run.reading, matrix.features, run.frames)

    runs = tuple(map(trimmed, matrix.runs))
    return matrix if runs == matrix.runs else matrix.having(runs)
