"""Carrying out a plan."""

import contextlib
from dataclasses import dataclass, replace

from streampca.engine.fold import Engine
from streampca.model import Solution
from streampca.numerics.lanczos import TooSlowError
from streampca.solvers import planner
from streampca.solvers.base import Problem, State
from streampca.source.reader import reading
from streampca.source.tally import Tally


@dataclass(frozen=True, eq=False)
class Outcome:
    solver: str
    state: State
    solution: Solution | None
    tally: Tally
    passes: int


def run(problem: Problem, engine: Engine) -> Outcome:
    """If `auto` chose krylov and the spectrum turns out flat, the next best solver takes over."""
    plan = planner.plan(problem, engine)
    with reading(problem.matrix, plan.arrangement, engine) as reader, contextlib.suppress(TooSlowError):
        state, solution = planner.SOLVERS[plan.solver].summarize(reader, plan.problem)
        assert reader.tally is not None
        return Outcome(plan.solver, state, solution, reader.tally, reader.passes)
    passes = reader.passes
    del reader
    outcome = run(replace(problem, patience=0), engine)
    return replace(outcome, passes=passes + outcome.passes)
