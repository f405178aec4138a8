"""Adding data to a model, and solving it. Nothing here changes the model that it is given."""

from collections.abc import Sequence
from dataclasses import replace

from streampca.engine.budget import format_size
from streampca.engine.fold import Engine
from streampca.errors import AccuracyError, BudgetError, UsageError
from streampca.fitting import held, record
from streampca.fitting.summary import solve_state, summarize
from streampca.model import Fitted, Segment, Settings, Solution, most_components
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.rank import for_fraction
from streampca.numerics.scatter import Scatter
from streampca.solvers import planner, sketch
from streampca.solvers.base import Problem, RoundingError
from streampca.source.matrix import Matrix
from streampca.source.run import Run

_FOLDED_AT_ONCE = 2048
"""Up to this many features, batches go into a d × d state from the first row on."""
FROZEN = ("center", "standardize", "ddof")


def check_unchanged(fitted: Fitted, settings: Settings) -> None:
    for name in FROZEN:
        if getattr(settings, name) != getattr(fitted.settings, name):
            raise UsageError(f"{name} cannot change once a model has data: set it back, or call fit to start afresh")


def solved(fitted: Fitted, settings: Settings, engine: Engine, *, reread: bool) -> Fitted:
    """With the solution that `settings` ask for. Without `reread`, no input is read for it."""
    check_unchanged(fitted, settings)
    if reread:
        fitted = switched(fitted, settings, engine)
        if settings.solver not in ("auto", fitted.solver):
            return refit(fitted, settings, (), engine)
    if solution := _enough(fitted, settings):
        return fitted.having(settings=settings, solution=solution)
    if isinstance(fitted.state, Scatter | Factor):
        try:
            return fitted.having(settings=settings, solution=solve_state(fitted.state, settings, engine))
        except RoundingError as error:
            if not reread or not _can_reread(fitted):
                raise AccuracyError(str(error)) from None
        return refit(
            fitted.having(state=None), replace(settings, solver="covariance"), (), engine, rounding=False
        ).having(settings=settings)
    if fitted.inputs and not reread:
        raise AccuracyError(
            f"this {fitted.solver} model holds k = {len(fitted.results.values)}, and more would need its data again: "
            "lower k, or read the data with partial_fit, update or fit"
        )
    return refit(fitted, settings, (), engine)


def _can_reread(fitted: Fitted) -> bool:
    def is_there(segment: Segment) -> bool:
        return not (segment.location is None or segment.weighted or record.is_gone(segment.location))

    return not fitted.unrecorded and all(s.total in fitted.borrowed or is_there(s) for s in fitted.inputs)


def _enough(fitted: Fitted, settings: Settings) -> Solution | None:
    """The solution in hand, or its first part, if that is what is wanted."""
    solution, wanted = fitted.solution, settings.n_components
    if solution is None or wanted == fitted.settings.n_components:
        return solution
    if isinstance(wanted, str):
        return None
    most = most_components(fitted.moments)
    count = min(wanted or most, most)
    if isinstance(wanted, float):
        count = for_fraction(solution.values, settings.total(fitted.moments), wanted) or most
    return solution.first(int(count)) if count <= len(solution.values) else None


def switched(fitted: Fitted, settings: Settings, engine: Engine) -> Fitted:
    """As a sketch, if that is asked for. It needs no input."""
    if settings.solver != "sketch" or fitted.solver == "sketch" or (fitted.state is None and not fitted.held):
        return fitted
    if not fitted.inputs and fitted.held:
        return refit(fitted, settings, (), engine)
    features, most = fitted.features.count, most_components(fitted.moments)
    rank, solution = sketch.rank_for(settings, most, features, engine.budget.room), fitted.solution
    if isinstance(fitted.state, Scatter | Factor):
        solution = solve_state(fitted.state, replace(settings, n_components=rank), engine, checked=False)
    assert solution is not None
    state = sketch.from_solution(fitted.moments, solution, settings, rank)
    return fitted.having(
        solver="sketch", state=state, solution=None, held=(), unrecorded=fitted.unrecorded or bool(fitted.held)
    )


def refit(fitted: Fitted, settings: Settings, new: Sequence[Run], engine: Engine, *, rounding: bool = True) -> Fitted:
    """From all the data again, and `new`."""
    old, kept = record.recorded_runs(fitted), held.held_runs(fitted)
    matrix = Matrix((*old, *new, *kept), fitted.features, settled=True)
    problem = Problem(matrix, settings, rounding=rounding and not kept, start=fitted.solution)
    whole = fit_problem(problem, engine.less(fitted.nbytes))
    for segment, now in zip(fitted.inputs, whole.inputs, strict=False):
        if segment.total != now.total:
            raise record.rewritten(segment.name)
    inputs = (*fitted.inputs, *whole.inputs[len(old) : len(old) + len(new)])
    folded = not isinstance(whole.state, Moments)
    return whole.having(
        reading=fitted.reading,
        inputs=inputs,
        patterns=fitted.patterns,
        copies=fitted.copies,
        held=() if folded else fitted.held,
        unrecorded=folded and bool(kept),
        borrowed={s.total: whole.borrowed[s.total] for s in inputs if s.total in whole.borrowed},
        notes=fitted.notes if kept else whole.notes,
    )


def fit_problem(problem: Problem, engine: Engine) -> Fitted:
    """Summarised and solved; again without rounding, if that was too coarse."""
    fitted = summarize(problem, engine)
    if not isinstance(fitted.state, Scatter | Factor):
        return fitted
    try:
        return fitted.having(solution=solve_state(fitted.state, problem.settings, engine))
    except RoundingError:
        passes = fitted.passes
    del fitted
    exact = fit_problem(replace(problem, rounding=False), engine)
    return exact.having(passes=passes + exact.passes)


def with_matrix(fitted: Fitted | None, settings: Settings, matrix: Matrix, engine: Engine, *, recorded: bool) -> Fitted:
    """The model with `matrix` added: as files that are `recorded`, or else as a batch that is seen only now."""
    if fitted is None and recorded:
        first = summarize(Problem(matrix, settings, is_all=False), engine)
        return _checked(first, engine)
    if fitted is None:
        fitted = Fitted(settings, matrix.runs[0].reading, matrix.features, settings.solver, None)
    check_unchanged(fitted, settings)
    fitted = switched(fitted, settings, engine)
    if isinstance(fitted.state, Scatter | Factor) and settings.solver in ("auto", fitted.solver):
        return _folded_in(fitted, settings, matrix, engine, recorded=recorded)
    if recorded:
        return refit(fitted, settings, matrix.runs, engine)
    return _with_batch(fitted, settings, matrix, engine)


def _checked(fitted: Fitted, engine: Engine) -> Fitted:
    """Rounded products are solved at once, while the files can still be read again."""
    if isinstance(fitted.state, Scatter) and fitted.state.products.rounded and fitted.settings.n_components != "mle":
        return solved(fitted, fitted.settings, engine, reread=True)
    return fitted


def _folded_in(fitted: Fitted, settings: Settings, matrix: Matrix, engine: Engine, *, recorded: bool) -> Fitted:
    state = fitted.state
    if isinstance(state, Factor):
        state = sketch.with_room_for(state, settings)
    problem = Problem(
        matrix,
        replace(settings, solver=fitted.solver),
        rounding=recorded and isinstance(state, Scatter) and state.products.rounded and _can_reread(fitted),
        rank=state.rank if isinstance(state, Factor) else None,
        is_all=False,
    )
    part = summarize(problem, engine.less(fitted.nbytes))
    grown = fitted.having(
        settings=settings, state=absorbed(part.state, state, engine), solution=None, passes=part.passes
    )
    if not recorded:
        return grown.having(unrecorded=True, borrowed={})
    notes = tuple(f"of the latest inputs: {note}" for note in part.notes)
    grown = grown.having(
        inputs=(*fitted.inputs, *part.inputs), borrowed={**fitted.borrowed, **part.borrowed}, notes=notes
    )
    return _checked(grown, engine)


def absorbed(own: object, other: object, engine: Engine) -> Scatter | Factor:
    """`own`, changed to hold `other` too."""
    with engine.team() as worker:
        if isinstance(own, Scatter) and isinstance(other, Scatter):
            own.merge(other, worker)
            own.settle(worker)
            return own
        assert isinstance(own, Factor) and isinstance(other, Factor)
        own.merge(other, worker)
        return own


def _with_batch(fitted: Fitted, settings: Settings, matrix: Matrix, engine: Engine) -> Fitted:
    """For a model with no state that the batch can go into."""
    features, solver = matrix.columns, "covariance" if settings.solver == "auto" else settings.solver
    size = fitted.held_bytes + matrix.rows * features * matrix.dtype.itemsize
    rows, overflows = matrix.rows + sum(len(rows) for rows, _ in fitted.held), size > engine.budget.room / 2
    due = settings.solver in ("covariance", "sketch") or features <= max(_FOLDED_AT_ONCE, rows) or overflows
    if due and not fitted.inputs and not fitted.unrecorded and solver in ("covariance", "sketch", "dask-svd"):
        everything = replace(matrix, runs=(*held.held_runs(fitted), *matrix.runs))
        rank = features if solver == "dask-svd" else None
        problem = Problem(everything, replace(settings, solver=solver), rounding=False, rank=rank, is_all=False)
        if settings.solver in ("covariance", "sketch") or _fits(problem, engine.less(fitted.held_bytes)):
            folded = summarize(problem, engine.less(fitted.held_bytes))
            return folded.having(
                settings=settings, reading=fitted.reading, inputs=(), borrowed={}, unrecorded=True, notes=()
            )
    if overflows:
        raise BudgetError(
            f"batches of {features:,} features cannot be read again, so they are kept, and {rows:,} rows outgrow the "
            f"memory budget of {format_size(engine.budget.total)}: {record.USE_SKETCH}, or give more memory"
        )
    batches, known = held.rows_of(matrix, engine)
    grown = fitted.having(features=known, held=(*fitted.held, *batches))
    if fitted.inputs or fitted.unrecorded:  # solving later would read them when a result is asked for
        return refit(grown, settings, (), engine)
    return grown.having(settings=settings, state=None, solution=None)


def _fits(problem: Problem, engine: Engine) -> bool:
    try:
        planner.plan(problem, engine)
    except BudgetError:
        return False
    return True
