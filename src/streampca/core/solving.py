"""A model's results: from its state where that will do, and else from its data. No model is changed in place."""

from collections.abc import Sequence
from dataclasses import replace

from streampca.core import held
from streampca.core.summary import solve_state, summarize
from streampca.errors import AccuracyError, UsageError
from streampca.execution.engine import Engine
from streampca.history import record
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run
from streampca.model import FittedModel, Settings, Solution, kept_weights, most_components
from streampca.numerics.factor import Factor
from streampca.numerics.rank import for_fraction
from streampca.numerics.scatter import Scatter
from streampca.solvers import sketch
from streampca.solvers.base import Problem, RoundingError

FROZEN = ("center", "standardize", "ddof")


def check_unchanged(fitted: FittedModel, settings: Settings) -> None:
    for name in FROZEN:
        if getattr(settings, name) != getattr(fitted.settings, name):
            raise UsageError(f"{name} cannot change once a model has data: set it back, or call fit to start afresh")


def solved(fitted: FittedModel, settings: Settings, engine: Engine, *, reread: bool) -> FittedModel:
    """With the solution that `settings` ask for. Without `reread`, no input is read for it."""
    check_unchanged(fitted, settings)
    if reread:
        fitted = switched(fitted, settings, engine)
        if not settings.allows(fitted.solver):
            return refit(fitted, settings, (), engine)
    if solution := _in_hand(fitted, settings):
        return fitted.having(settings=settings, solution=solution)
    if isinstance(fitted.state, Scatter | Factor):
        try:
            return fitted.having(settings=settings, solution=solve_state(fitted, settings, engine))
        except RoundingError as error:
            if not (reread and record.can_reread(fitted)):
                raise AccuracyError(str(error)) from None
        exact = refit(fitted.having(state=None), replace(settings, solver="covariance"), (), engine, rounding=False)
        return exact.having(settings=settings)
    if fitted.inputs and not reread:
        raise AccuracyError(
            f"this {fitted.solver} model holds k = {len(fitted.results.longest.values)}, and more would need its data "
            "again: lower k, or read the data with partial_fit, update or fit"
        )
    return refit(fitted, settings, (), engine)


def _in_hand(fitted: FittedModel, settings: Settings) -> Solution | None:
    """The solution that the model has, or its first part, if that is what is wanted."""
    wanted = settings.n_components
    if fitted.solution is None or wanted == fitted.settings.n_components:
        return fitted.solution
    if isinstance(wanted, str):
        return None
    solution, most = fitted.solution.longest, most_components(fitted.moments)
    count = min(wanted or most, most)
    if isinstance(wanted, float):
        count = for_fraction(solution.values, fitted.total, wanted) or most
    return solution.first(int(count)) if count <= len(solution.values) else None


def safe_from_rounding(fitted: FittedModel, engine: Engine) -> FittedModel:
    """Rounded products are solved at once, since reading a result later may not read the files again."""
    state, settings = fitted.state, fitted.settings
    too_few = settings.n_components == "mle" and fitted.moments.weight < fitted.features.count
    if isinstance(state, Scatter) and state.products.rounding and not too_few and record.can_reread(fitted):
        return solved(fitted, settings, engine, reread=True)
    return fitted


def switched(fitted: FittedModel, settings: Settings, engine: Engine) -> FittedModel:
    """As a sketch, if that is asked for. It needs no input."""
    if settings.solver != "sketch" or fitted.solver == "sketch" or (fitted.state is None and not fitted.held):
        return fitted
    if fitted.held and not fitted.inputs:
        return refit(fitted, settings, (), engine)
    rank = sketch.rank_for(settings, most_components(fitted.moments), fitted.features.count, engine.budget.room)
    if isinstance(fitted.state, Scatter | Factor):
        solution = solve_state(fitted, replace(settings, n_components=rank), engine, checked=False)
    else:
        solution = fitted.results.longest
    state = sketch.from_solution(fitted.moments, solution, settings, kept_weights(fitted.features), rank)
    return fitted.summed_into(state).having(solver="sketch")


def everything(fitted: FittedModel, new: Sequence[Run] = ()) -> Matrix:
    """The model's inputs, then `new`, then the rows that it holds."""
    return Matrix((*record.recorded_runs(fitted), *new, *held.held_runs(fitted)), fitted.features, settled=True)


def refit(
    fitted: FittedModel, settings: Settings, new: Sequence[Run], engine: Engine, *, rounding: bool = True
) -> FittedModel:
    """From all the data again, and `new`."""
    problem = Problem(everything(fitted, new), settings, rounding=rounding and not fitted.held, start=fitted.solution)
    whole = fit_problem(problem, engine.less(fitted.nbytes))
    fitted = fitted.having(inputs=record.check_read_again(fitted.inputs, whole.inputs))
    if isinstance(whole.state, Scatter | Factor):
        fitted = fitted.summed_into(whole.state)
    return fitted.having(
        settings=settings,
        solver=whole.solver,
        state=whole.state,
        solution=whole.solution,
        inputs=(*fitted.inputs, *whole.inputs[len(fitted.inputs) :][: len(new)]),
        passes=whole.passes,
        notes=fitted.notes if fitted.held or fitted.unrecorded else whole.notes,
    )


def fit_problem(problem: Problem, engine: Engine) -> FittedModel:
    """Summarised and solved; again without rounding, if that was too coarse."""
    fitted = summarize(problem, engine)
    if not isinstance(fitted.state, Scatter | Factor):
        return fitted
    try:
        return fitted.having(solution=solve_state(fitted, problem.settings, engine))
    except RoundingError:
        passes = fitted.passes
    del fitted
    exact = fit_problem(replace(problem, rounding=False), engine)
    return exact.having(passes=passes + exact.passes)
