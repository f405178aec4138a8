"""Carrying out a plan, and making a new one if the values defeat it."""

from dataclasses import replace

import numpy as np

from streampca import solvers
from streampca.core.notes import notes_on
from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.execution.missing import without_missing
from streampca.execution.reader import open_reader
from streampca.history import record
from streampca.model import FittedModel, State, kept_weights
from streampca.numerics.lanczos import CrowdedError, TooSlowError
from streampca.numerics.moments import SMALLEST, Moments, NotFiniteError, check_finite
from streampca.planning.planner import Plan, make_plan
from streampca.solvers.base import Problem
from streampca.solvers.spectrum import RoundingError


def execute(plan: Plan, engine: Engine, earlier: State | None = None) -> FittedModel:
    """Read the plan's matrix, and return its model, with the `earlier` state merged in if there is one.

    The model is solved only if the problem `is_all` of the data, or if the solver gave a solution anyway. A plan is
    made from the headers, so the values can overturn it, in four ways. Each gets a new plan here.
    """
    passes: list[int] = []
    while True:
        try:
            return _attempt(plan, engine, earlier, passes).having(passes=sum(passes))
        except (NotFiniteError, RoundingError, CrowdedError, TooSlowError) as error:
            failure = type(error)  # the traceback must go first, since it holds the blocks
        problem = plan.problem
        if failure is NotFiniteError:  # again without the missing values, or an error that says where they are
            plan = make_plan(replace(problem, matrix=without_missing(problem.matrix, engine)), engine)
            passes.clear()
        elif failure is RoundingError:  # float32 was too coarse: float64, into the same kind of state
            solver = plan.solver if plan.cost.keeps_state else problem.solver
            plan = make_plan(replace(problem, rounding=False, solver=solver), engine)
        elif failure is CrowdedError:  # a variance may be repeated more often than the block is wide: a wider one
            plan = make_plan(replace(problem, crowded_width=problem.width), engine)
        else:  # the spectrum is too flat for an iterative solver: the best direct one
            plan = make_plan(replace(problem, patience=0), engine)


def _attempt(plan: Plan, engine: Engine, earlier: State | None, passes: list[int]) -> FittedModel:
    """Run the solver, record the inputs, merge in `earlier` and solve.

    The number of passes is appended to `passes`, even if the solver raises.
    """
    problem, matrix, settings = plan.problem, plan.problem.matrix, plan.problem.settings
    with open_reader(matrix, plan.schedule, engine) as reader:
        try:
            state, solution = solvers.find(plan.solver).summarize(reader, problem)
        finally:
            passes.append(reader.passes)
    tally = reader.tally
    del reader  # and with it, the staged data
    assert tally is not None
    _check_range(state.moments, problem)
    inputs = record.entries_of(matrix, tally, engine)
    notes = tuple(notes_on(matrix, settings, state.moments, tally))
    with engine.local().team() as workspace:
        state.forget_samples(workspace)
        if earlier:
            state.merge(earlier, workspace)
            state.forget_samples(workspace)
    if solution is None and problem.is_all:
        solution = state.solve(settings, kept_weights(matrix.features), engine.budget.less(state.nbytes))
    reading = matrix.runs[0].reading
    return FittedModel(settings, reading, matrix.features, plan.solver, state, solution, inputs, notes=notes)


def _check_range(moments: Moments, problem: Problem) -> None:
    """Refuse values whose squares overflow, or would vanish and be taken for constant."""
    settings = problem.settings
    total = settings.total(moments, settings.scale(moments, problem.feature_weights))
    check_finite(np.array([moments.squares.sum(), total]))
    sizes = np.maximum(np.abs(moments.anchor) + np.abs(moments.offset), np.sqrt(moments.squares))
    sizes = sizes if settings.standardize else sizes.max(keepdims=True)
    if ((sizes > 0) & (sizes < SMALLEST)).any():
        raise DataError("the values are too small: their squares vanish in float64. Scale them up first")
