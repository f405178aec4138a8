"""Adding data to a model. Nothing here changes the model that it is given."""

from contextlib import suppress
from dataclasses import replace

from numpy.typing import ArrayLike

from streampca import solvers
from streampca.budget import format_size
from streampca.core import batches
from streampca.core.execute import execute
from streampca.core.inputs import remembering_paths, source_for
from streampca.core.solve import check_unchanged, converted, refit, solved_if_rounded
from streampca.errors import BudgetError, DataError
from streampca.execution.engine import Engine
from streampca.history import new_data, new_frames, overlap, record
from streampca.history.watch import Watch
from streampca.history.working_record import WorkingRecord
from streampca.matrix.matrix import Matrix, MismatchError
from streampca.matrix.source import Source, locations
from streampca.matrix.steps import differing_step, time_among
from streampca.model import FittedModel, Settings
from streampca.planning.planner import NothingLeftError, Plan, make_plan
from streampca.solvers.base import Problem

_NARROW_FEATURES = 2048
"""Up to this many features, batches go into a d × d state from the first row on."""


def update(
    fitted: FittedModel | None,
    settings: Settings,
    source: Source,
    weights: ArrayLike | None,
    engine: Engine,
    watch: Watch | None = None,
) -> FittedModel | None:
    """Add what is new in `source`. The result may be unsolved, and is `fitted` itself if nothing has changed.

    `fitted` is None for a first `partial_fit`. Files are compared with the model's record first. Arrays in memory have
    no identity, so all their rows are added.
    """
    if locations(source.arrays):
        return _add_files(fitted, settings, source, weights, engine, watch)
    matrix = source.matrix(fitted.features if fitted else None).with_weights(weights)
    with suppress(NothingLeftError):
        return _add_batch(fitted, settings, matrix, engine) if matrix.rows else fitted
    return fitted


def add_buffered(fitted: FittedModel, buffer: batches.Buffer, engine: Engine) -> FittedModel | None:
    """Add the rows that wait in `buffer`, as `update` would, but without a plan and a pass if they need none."""
    if can_add_to_state(fitted, buffer.settings) and (state := buffer.summed_with(fitted, engine)):
        return _with_batch(fitted, fitted.having(state=state, passes=1), buffer.settings)
    return update(fitted, buffer.settings, source_for(buffer.rows, fitted), None, engine)


def _add_files(
    fitted: FittedModel | None,
    settings: Settings,
    source: Source,
    weights: ArrayLike | None,
    engine: Engine,
    watch: Watch | None,
) -> FittedModel | None:
    """Find the parts of the files that the model's record lacks, and add them."""
    features = fitted.features if fitted else None
    if features and source.are_flat():
        source = source.as_flat()
    working = WorkingRecord(fitted, engine, watch)
    runs = (new_frames if source.stacked else new_data).new_runs(source, working)
    fitted = fitted and working.applied_to(fitted)  # the record now follows files that were moved or copied
    if fitted and (runs or settings != fitted.settings):
        fitted = record.with_urls(fitted, source.arrays)
    if runs:
        if weights is not None and [run.shape for run in runs] != [run.shape for run in source.runs]:
            raise DataError("the model has a part of these inputs already, so sample_weight does not fit what is new")
        source.check_confounds()
        try:
            fitted = _add_runs(fitted, settings, source.matrix_of(runs, features).with_weights(weights), engine)
        except NothingLeftError as error:
            working.tell(str(error))
    return fitted and remembering_paths(fitted, source)


def _add_runs(fitted: FittedModel | None, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """Add parts of files that are known to be new: into the model's state if it can, or else by fitting again."""
    if fitted is None:
        return solved_if_rounded(execute(make_plan(Problem(matrix, settings, is_all=False), engine), engine), engine)
    fitted = _ready_for(fitted, settings, matrix, engine)
    if not can_add_to_state(fitted, settings):
        return refit(fitted, settings, engine, matrix.runs)
    rounding = fitted.state is not None and fitted.state.is_rounded and record.can_reread(fitted)
    part = summed_with(fitted, settings, matrix, engine, rounding=rounding)
    grown = fitted.having(
        settings=settings,
        state=part.state,
        solution=None,
        inputs=(*fitted.inputs, *part.inputs),
        passes=part.passes,
        notes=tuple(f"of the latest inputs: {note}" for note in part.notes),
    )
    return solved_if_rounded(grown, engine)


def _add_batch(fitted: FittedModel | None, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """Add rows that cannot be read again: into the model's state, into a first state, or else to its held rows."""
    if fitted is None:
        fitted = FittedModel(settings, matrix.runs[0].reading, matrix.features, settings.solver, None)
    fitted = _ready_for(fitted, settings, matrix, engine)
    if can_add_to_state(fitted, settings):
        part = summed_with(fitted, settings, matrix, engine)
    elif plan := _plan_first_state(fitted, settings, matrix, engine):
        part = execute(plan, engine.less(fitted.held_bytes))
    else:
        return overlap.with_batch_mark(_hold_rows(fitted, settings, matrix, engine))
    return _with_batch(fitted, part, settings)


def _with_batch(fitted: FittedModel, part: FittedModel, settings: Settings) -> FittedModel:
    """Return the model with the state of `part`, which covers the model's data and a new batch."""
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
    return overlap.with_batch_mark(grown)


def _ready_for(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """Refuse changed settings or other steps along time, and switch the model to the solver that is asked for."""
    check_unchanged(fitted, settings)
    run = matrix.runs[0]
    time = None if run.axes.time not in run.axes.features else run.axes.features.index(run.axes.time)
    if how := differing_step(run.reading, fitted.reading, (time, time_among(fitted.features))):
        raise MismatchError(
            f"{run.header.name} and the model differ in {how}, so their values cannot be compared: "
            "read it with the model's steps along time, which are the default, or fit it on its own"
        )
    return converted(fitted, settings, engine)


def can_add_to_state(fitted: FittedModel, settings: Settings) -> bool:
    """Whether more data can go into the model's state, so that the old data is not needed."""
    return fitted.has_sufficient_state and settings.allows(fitted.solver)


def summed_with(
    fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine, *, rounding: bool = False
) -> FittedModel:
    """Read `matrix`, and merge the state of `fitted` into the new one. `rounding` allows float32 products.

    Only the state of the result covers all the data. Its record, passes and notes are those of `matrix` alone.
    """
    assert fitted.state is not None
    rank, engine = fitted.state.rank_for(settings), engine.less(fitted.nbytes)
    settings = replace(settings, solver=fitted.solver)
    problem = Problem(matrix, settings, rounding=rounding, is_all=False, needs_state=True, rank=rank)
    return execute(make_plan(problem, engine), engine, fitted.state)


def _size_with(fitted: FittedModel, matrix: Matrix) -> tuple[int, int]:
    """The rows and the bytes that the model would hold with `matrix`."""
    rows = matrix.rows + sum(len(rows) for rows, _ in fitted.held)
    return rows, fitted.held_bytes + matrix.rows * matrix.columns * matrix.dtype.itemsize


def _plan_first_state(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> Plan | None:
    """Plan to sum the held batches and `matrix` into a first state, or return None to go on holding rows.

    A state is due if the user named a solver that always has one, if the data is narrow or has as many rows as
    features, or if the rows no longer fit in memory.
    """
    name = solvers.FOR_BATCHES if settings.solver == "auto" else settings.solver
    when = solvers.find(name).sums_batches
    if fitted.inputs or fitted.unrecorded or when == "never":
        return None
    rows, size = _size_with(fitted, matrix)
    insisted = when == "always" and settings.solver != "auto"
    if not (insisted or matrix.columns <= max(_NARROW_FEATURES, rows) or size > batches.room_for(engine.budget.room)):
        return None
    everything = replace(matrix, runs=(*batches.held_runs(fitted), *matrix.runs))
    problem = Problem(everything, replace(settings, solver=name), rounding=False, is_all=False, needs_state=True)
    try:
        return make_plan(problem, engine.less(fitted.held_bytes))
    except BudgetError:
        if insisted:
            raise
        return None


def _hold_rows(fitted: FittedModel, settings: Settings, matrix: Matrix, engine: Engine) -> FittedModel:
    """Add the rows of `matrix` to those that the model holds as they are."""
    rows, size = _size_with(fitted, matrix)
    if size > batches.room_for(engine.budget.room):
        raise BudgetError(
            f"batches of {matrix.columns:,} features cannot be read again, so they are kept, and {rows:,} rows outgrow "
            f"the memory budget of {format_size(engine.budget.total)}: {record.USE_SKETCH}, or give more memory"
        )
    new, features = batches.rows_of(matrix, engine)
    if not new:
        raise NothingLeftError.of(matrix)
    grown = fitted.having(features=features, held=batches.joined(fitted.held, new))
    if fitted.inputs or fitted.unrecorded:  # solving later would read them when a result is asked for
        return refit(grown, settings, engine)
    return grown.having(settings=settings, state=None, solution=None)
