"""Adding data to a model. Nothing here changes the model that it is given."""

from dataclasses import replace
from typing import Any

from streampca.budget import format_size
from streampca.core import held, solving
from streampca.core.summary import NothingLeftError, summarize
from streampca.errors import BudgetError
from streampca.execution.engine import Engine
from streampca.history import overlap, record
from streampca.matrix.matrix import Matrix, MismatchError
from streampca.matrix.steps import differing_step, time_among
from streampca.model import FittedModel, Settings
from streampca.numerics.factor import Factor
from streampca.numerics.scatter import Scatter
from streampca.planning import planner
from streampca.solvers import sketch
from streampca.solvers.base import Problem

_FOLDED_AT_ONCE = 2048
"""Up to this many features, batches go into a d × d state from the first row on."""


def with_files(fitted: FittedModel | None, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """The model with `matrix` added, and entered in its record."""
    if fitted is None:
        return solving.safe_from_rounding(summarize(Problem(matrix, settings, is_all=False), engine), engine)
    fitted = _prepared(fitted, settings, matrix, engine)
    if not takes_in(fitted, settings):
        return solving.refit(fitted, settings, matrix.runs, engine)
    is_rounded = isinstance(fitted.state, Scatter) and fitted.state.products.rounding is not None
    rounding = is_rounded and record.can_reread(fitted)
    part = summed_with(fitted, settings, matrix, engine, rounding=rounding)
    grown = fitted.having(
        settings=settings,
        state=part.state,
        solution=None,
        inputs=(*fitted.inputs, *part.inputs),
        passes=part.passes,
        notes=tuple(f"of the latest inputs: {note}" for note in part.notes),
    )
    return solving.safe_from_rounding(grown, engine)


def with_batch(fitted: FittedModel | None, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """The model with `matrix` added, which is seen only now."""
    if fitted is None:
        fitted = FittedModel(settings, matrix.runs[0].reading, matrix.features, settings.solver, None)
    fitted = _prepared(fitted, settings, matrix, engine)
    if takes_in(fitted, settings):
        part = summed_with(fitted, settings, matrix, engine)
    elif problem := _first_state(fitted, settings, matrix, engine):
        part = summarize(problem, engine.less(fitted.held_bytes))
    else:
        return overlap.marked(_holding(fitted, settings, matrix, engine))
    grown = fitted if fitted.unrecorded else fitted.without_borrowed()
    grown = grown.having(
        settings=settings,
        features=part.features,
        solver=part.solver,
        state=part.state,
        solution=None,
        held=(),
        unrecorded=True,
        passes=part.passes,
    )
    return overlap.marked(grown)


def _prepared(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    solving.check_unchanged(fitted, settings)
    run = matrix.runs[0]
    time = None if run.axes.time not in run.axes.features else run.axes.features.index(run.axes.time)
    if how := differing_step(run.reading, fitted.reading, (time, time_among(fitted.features))):
        raise MismatchError(
            f"{run.header.name} and the model differ in {how}, so their values cannot be compared: "
            "read it with the model's steps along time, which are the default, or fit it on its own"
        )
    return solving.switched(fitted, settings, engine)


def takes_in(fitted: FittedModel, settings: Settings) -> bool:
    """Whether more data can go into the model's state, so that the old data is not needed."""
    return isinstance(fitted.state, Scatter | Factor) and settings.allows(fitted.solver)


def summed_with(
    fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine, *, rounding: bool = False
) -> FittedModel:
    """The model of `matrix` alone, but for its state, which holds that of `fitted` too."""
    rank = sketch.with_room_for(fitted.state, settings).rank if isinstance(fitted.state, Factor) else None
    problem = Problem(matrix, replace(settings, solver=fitted.solver), rounding=rounding, rank=rank, is_all=False)
    part = summarize(problem, engine.less(fitted.nbytes))
    absorb(part.state, fitted.state, engine)
    return part


def absorb(own: Any, other: Any, engine: Engine) -> None:
    """Change the state `own` to hold `other` too, which is of the same kind."""
    with engine.team() as workspace:
        own.merge(other, workspace)
        own.forget_samples(workspace)


def _size_with(fitted: FittedModel, matrix: Matrix) -> tuple[int, int]:
    """The rows and the bytes that the model would hold with `matrix`."""
    rows = matrix.rows + sum(len(rows) for rows, _ in fitted.held)
    return rows, fitted.held_bytes + matrix.rows * matrix.columns * matrix.dtype.itemsize


def _first_state(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> Problem | None:
    """How to sum the held rows and `matrix` into a state, if it is time for one."""
    solver, features = "covariance" if settings.solver == "auto" else settings.solver, matrix.columns
    if fitted.inputs or fitted.unrecorded or solver in ("gram", "krylov"):
        return None
    rows, size = _size_with(fitted, matrix)
    insisted = settings.solver in ("covariance", "sketch")
    if not (insisted or features <= max(_FOLDED_AT_ONCE, rows) or size > held.room_for(engine.budget.room)):
        return None
    everything = replace(matrix, runs=(*held.held_runs(fitted), *matrix.runs))
    rank = features if solver == "dask-svd" else None
    problem = Problem(everything, replace(settings, solver=solver), rounding=False, rank=rank, is_all=False)
    if not insisted:
        try:
            planner.plan(problem, engine.less(fitted.held_bytes))
        except BudgetError:
            return None
    return problem


def _holding(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    rows, size = _size_with(fitted, matrix)
    if size > held.room_for(engine.budget.room):
        raise BudgetError(
            f"batches of {matrix.columns:,} features cannot be read again, so they are kept, and {rows:,} rows outgrow "
            f"the memory budget of {format_size(engine.budget.total)}: {record.USE_SKETCH}, or give more memory"
        )
    batches, features = held.rows_of(matrix, engine)
    if not batches:
        raise NothingLeftError.of(matrix)
    grown = fitted.having(features=features, held=held.joined(fitted.held, batches))
    if fitted.inputs or fitted.unrecorded:  # solving later would read them when a result is asked for
        return solving.refit(grown, settings, (), engine)
    return grown.having(settings=settings, state=None, solution=None)
