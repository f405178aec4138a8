"""One solver's passes over one matrix, as a model of that matrix alone."""

import bisect
from dataclasses import replace

from streampca.engine.fold import Engine
from streampca.errors import DataError, UsageError
from streampca.fitting import record
from streampca.fitting.notes import notes_on
from streampca.model import Fitted, Settings, Solution
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.scatter import Scatter
from streampca.solvers import covariance, planner, sketch
from streampca.solvers.base import Problem, check_range
from streampca.source.matrix import Matrix
from streampca.source.missing import despite_gaps
from streampca.source.reader import reading
from streampca.source.run import open_run
from streampca.source.selection import View, as_range


def summarize(problem: Problem, engine: Engine) -> Fitted:
    """Not solved yet, unless the solver solves as it goes."""

    def attempt(matrix: Matrix) -> Fitted:
        if not matrix.rows:
            raise DataError(
                f"no sample of {matrix.runs[0].header.name} is left: all are missing, masked or of weight 0"
            )
        own = replace(problem, matrix=matrix)
        plan = planner.plan(own, engine)
        with reading(matrix, plan.arrangement, engine) as reader:
            state, solution = planner.SOLVERS[plan.solver].summarize(reader, own)
            tally, passes = reader.tally, reader.passes
            del reader
        assert tally is not None
        moments = state if isinstance(state, Moments) else state.moments
        check_range(moments, own.settings)
        segments = record.segments_of(matrix, tally, engine)
        return Fitted(
            own.settings,
            matrix.runs[0].reading,
            matrix.features,
            plan.solver,
            state,
            solution,
            tuple(segments),
            borrowed=record.borrowed_runs(segments, matrix.runs),
            passes=passes,
            notes=tuple(notes_on(matrix, own.settings, moments, tally)),
        )

    return despite_gaps(problem.matrix, engine, attempt)


def solve_state(state: Scatter | Factor, settings: Settings, engine: Engine, *, checked: bool = True) -> Solution:
    if isinstance(state, Scatter):
        return covariance.solve(state, settings, engine.budget.less(state.products.matrix.nbytes), checked=checked)
    return sketch.solve(state, settings, engine.budget.less(state.rows.nbytes))


def check_size(settings: Settings, rows: int, weight: float, features: int, *, strict: bool) -> None:
    """What `fit` refuses, though `partial_fit` waits for more rows."""
    samples = max(rows, int(min(weight, 1e15)))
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
    runs = list(matrix.runs)
    for number, run in enumerate(runs):
        time, kept = run.axes.time, run.kept_times
        if (
            time is None
            or kept is None
            or kept[-1]
            or run.steps
            or not run.axes.time_is_sample
            or run.sample_weights is not None
        ):
            continue
        picks, axis = run.view.picks, run.view.kept[time]
        written = as_range(picks[axis])[: bisect.bisect_left(kept.cumsum(), kept.sum()) + 1]
        view = View(run.view.array, (*picks[:axis], written, *picks[axis + 1 :]))
        runs[number] = open_run(view, run.reading, matrix.features, run.frames)
    return matrix if runs == list(matrix.runs) else matrix.having(runs)
