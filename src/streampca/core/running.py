"""Carrying out a plan."""

import contextlib
from dataclasses import dataclass, replace

from streampca.execution.engine import Engine
from streampca.execution.reader import reading
from streampca.execution.tally import Tally
from streampca.model import Solution
from streampca.numerics.lanczos import TooSlowError
from streampca.planning import planner
from streampca.solvers.base import Problem, State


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
    with reading(problem.matrix, plan.schedule, engine) as reader, contextlib.suppress(TooSlowError):
        state, solution = planner.SOLVERS[plan.solver].summarize(reader, plan.problem)
        assert reader.tally is not None
        return Outcome(plan.solver, state, solution, reader.tally, reader.passes)
    passes = reader.passes
    del reader
    outcome = run(replace(problem, patience=0), engine)
    return replace(outcome, passes=passes + outcome.passes)
