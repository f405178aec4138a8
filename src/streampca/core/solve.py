"""A model's solution under some settings: the one in hand, one from its state, or one from all its data again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streampca import solvers
from streampca.core.batches import held_runs
from streampca.core.execute import execute
from streampca.errors import AccuracyError, UsageError
from streampca.execution.engine import Engine
from streampca.history import record
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run
from streampca.model import FittedModel, Settings, Solution, check_choice, kept_weights, most_components
from streampca.numerics.rank import for_fraction
from streampca.planning.planner import make_plan
from streampca.solvers.base import Problem
from streampca.solvers.spectrum import NeedsDataError

FROZEN = ("center", "standardize", "ddof")
"""The settings that cannot change once a model has data."""


def check_solver(name: object) -> None:
    check_choice("solver", name, ("auto", *solvers.SOLVERS))


def with_k_and_solver(settings: Settings, n_components: Any = ..., solver: str | None = None) -> Settings:
    """Return `settings` with another k or solver. `...` keeps k, since None means all; None keeps the solver."""
    if solver is not None:
        check_solver(solver)
        settings = replace(settings, solver=solver)
    return settings if n_components is ... else replace(settings, n_components=n_components)


def check_unchanged(fitted: FittedModel, settings: Settings) -> None:
    for name in FROZEN:
        if getattr(settings, name) != getattr(fitted.settings, name):
            raise UsageError(f"{name} cannot change once a model has data: set it back, or call fit to start afresh")


def solved(fitted: FittedModel, settings: Settings, engine: Engine, *, reread: bool) -> FittedModel:
    """Return the model with the solution that `settings` ask for, by the cheapest way that works.

    The ways are to cut the solution that it has, to solve its state, and to `refit`. Without `reread`, no input is
    read: a model that needs them raises `AccuracyError`.
    """
    check_unchanged(fitted, settings)
    if reread:
        fitted = converted(fitted, settings, engine)
        if not settings.allows(fitted.solver):
            return refit(fitted, settings, engine)
    if solution := _existing_solution(fitted, settings):
        return fitted.having(settings=settings, solution=solution)
    if (state := fitted.state) is None:  # it has only the batches that it holds
        return refit(fitted, settings, engine)
    try:
        solution = state.solve(settings, kept_weights(fitted.features), engine.budget.less(state.nbytes))
        return fitted.having(settings=settings, solution=solution)
    except NeedsDataError as error:
        reason = str(error)
    if state.is_sufficient:  # so only its float32 products were too coarse
        if not (reread and record.can_reread(fitted)):
            raise AccuracyError(reason)
        return refit(fitted.having(state=None), settings, engine, exactly_by=fitted.solver)
    if fitted.inputs and not reread:
        raise AccuracyError(f"this {fitted.solver} model holds k = {len(fitted.results.longest.values)}, and {reason}")
    return refit(fitted, settings, engine)


def _existing_solution(fitted: FittedModel, settings: Settings) -> Solution | None:
    """Return the model's solution, cut to the wanted k; or None if it has none that is long enough."""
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


def solved_if_rounded(fitted: FittedModel, engine: Engine) -> FittedModel:
    """Solve the model now if its state has float32 products, and otherwise leave that until a result is needed.

    Such a solve may have to read the files again, which reading an attribute later is not allowed to do.
    """
    settings = fitted.settings
    too_few = settings.n_components == "mle" and fitted.moments.weight < fitted.features.count
    if fitted.state and fitted.state.is_rounded and not too_few and record.can_reread(fitted):
        return solved(fitted, settings, engine, reread=True)
    return fitted


def converted(fitted: FittedModel, settings: Settings, engine: Engine) -> FittedModel:
    """Switch the model to the solver that `settings` name, if that needs no input. Otherwise return it as it is."""
    if settings.allows(fitted.solver) or (fitted.state is None and not fitted.held):
        return fitted
    if not (convert := solvers.find(settings.solver).convert):
        return fitted
    if fitted.held and not fitted.inputs:
        return refit(fitted, settings, engine)
    return fitted.summed_into(convert(fitted, settings, engine.budget)).having(solver=settings.solver)


def all_data(fitted: FittedModel, new: Sequence[Run] = ()) -> Matrix:
    """The model's inputs opened again, then `new`, then the batches that it holds."""
    return Matrix((*record.recorded_runs(fitted), *new, *held_runs(fitted)), fitted.features, settled=True)


def refit(
    fitted: FittedModel, settings: Settings, engine: Engine, new: Sequence[Run] = (), *, exactly_by: str | None = None
) -> FittedModel:
    """Fit again on all the model's data and the `new` runs, and check that the old inputs are unchanged.

    `exactly_by` names the solver to use, and forbids it to round in float32.
    """
    rounding = not (exactly_by or fitted.held)
    problem = Problem(all_data(fitted, new), settings, rounding=rounding, solver=exactly_by)
    engine = engine.less(fitted.nbytes)
    whole = execute(make_plan(problem, engine), engine)
    fitted = fitted.having(inputs=record.check_read_again(fitted.inputs, whole.inputs))
    if whole.state and whole.state.is_sufficient:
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
