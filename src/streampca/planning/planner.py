"""Which solver runs, and how: each is priced from the shape, the chunks, the codec and the budget."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streampca.budget import format_size
from streampca.costs import Cost
from streampca.errors import BudgetError, DataError
from streampca.execution.engine import Engine
from streampca.execution.schedule import Schedule
from streampca.execution.staging import checked_scratch
from streampca.model import RULES
from streampca.model.sharing import STREAMING_BYTES
from streampca.planning.scheduler import arrange
from streampca.solvers import base, covariance, dask_svd, gram, krylov, sketch
from streampca.solvers.base import Problem, Solver
from streampca.text import html_table, text_table

SOLVERS: Mapping[str, Solver] = {
    "covariance": covariance,
    "gram": gram,
    "krylov": krylov,
    "sketch": sketch,
    "dask-svd": dask_svd,
}
_PREFERENCE = 3
"""covariance is chosen unless another is this many times faster: its updates are exact and read nothing twice."""
_NO_TIME = 0.1
_NARROW = 512


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What a fit would do. Printable."""

    problem: Problem
    solver: str
    why: str
    cost: Cost
    schedule: Schedule
    peak_memory: int
    budget: int
    scratch_folder: str | None = None
    """Where the scratch file goes, if there is one."""

    @property
    def passes(self) -> int:
        """For krylov, an estimate."""
        return max(self.cost.passes, 1 + (self.cost.side == "columns")) + self.schedule.early_passes

    @property
    def scratch_disk(self) -> int:
        return self.schedule.scratch_bytes

    @property
    def update_rereads(self) -> bool:
        """Whether an update will need this data again."""
        return self.solver == "krylov" or self.cost.side == "columns"

    def _rows(self) -> list[tuple[str, str]]:
        matrix, way = self.problem.matrix, self.schedule
        first, features, joined = matrix.runs[0], matrix.features, matrix.joined
        more = f" and {len(matrix.runs) - 1:,} more" if len(matrix.runs) > 1 else ""
        held = {"none": "", "memory": ", decoded once into memory", "scratch": ", decoded once to a scratch file"}

        def axes(count: int, dims: tuple[str, ...], shape: tuple[int, ...]) -> str:
            return f"{count:,} ({' × '.join(f'{dim} {size:,}' for dim, size in zip(dims, shape, strict=True))})"

        return [
            ("input", f"{first.header.name}{more}, {first.header.dtype}"),
            ("samples", axes(matrix.rows, joined.dims, joined.shape)),
            ("features", axes(matrix.columns, features.dims, features.shape)),
            ("solver", f"{self.solver}: {self.why}"),
            (
                "passes",
                f"{'about ' * (self.solver == 'krylov')}{self.passes}, in blocks of {way.side}{held[way.staging]}",
            ),
            ("peak memory", f"{format_size(self.peak_memory)} of {format_size(self.budget)}"),
            (
                "scratch disk",
                f"{format_size(self.scratch_disk)} in {self.scratch_folder}" if self.scratch_disk else "none",
            ),
            ("an update", "needs this data again" if self.update_rereads else "reads only the new data"),
        ]

    def __repr__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows())


def _model_bytes(problem: Problem, solver: str, cost: Cost) -> int:
    """The finished model, with the public arrays that saving makes of it."""
    state = cost.summary_bytes if cost.side == "rows" and solver != "krylov" else 0
    return state + 8 * (problem.count + 8) * problem.matrix.columns


def _arranged(solver: str, problem: Problem, cost: Cost, engine: Engine) -> tuple[Cost, Schedule]:
    """With the peak of the whole job: the passes, saving the model, and whatever is done with it afterwards."""
    model, features = _model_bytes(problem, solver, cost), problem.matrix.features
    saving = model + min(STREAMING_BYTES, 16 * features.size) * (features.count < features.size)
    cost = replace(cost, finish_bytes=max(cost.finish_bytes, saving))
    way = arrange(problem.matrix, cost, engine)
    if engine.afterwards:
        way = replace(way, bytes=max(way.bytes, engine.afterwards(problem, model, engine)))
    return cost, way


def _best(solver: str, problem: Problem, engine: Engine) -> tuple[Cost, Schedule] | None:
    room = engine.budget.room
    costs_of = [d for d in SOLVERS[solver].costs_of(problem, room) if d.side == "rows" or problem.matrix.has_columns]
    ways = [_arranged(solver, problem, cost, engine) for cost in costs_of]
    return min(ways, key=lambda way: (max(room, way[1].bytes), way[1].seconds), default=None)


def _candidates(problem: Problem, engine: Engine) -> dict[str, tuple[Cost, Schedule]]:
    settings = problem.settings
    names = [settings.solver]
    if settings.solver == "auto":
        names = ["covariance", "gram"] + ["krylov"] * (settings.n_components not in RULES and problem.patience > 0)
    ways = {}
    for name in names:
        if way := _best(name, problem, engine):
            ways[name] = way
            quick = way[1].seconds < _NO_TIME or problem.matrix.columns <= min(_NARROW, problem.matrix.rows)
            if name == "covariance" and quick and way[1].bytes <= engine.budget.room:
                break
    return ways


def _choice(costs: Mapping[str, float]) -> str:
    return min(costs, key=lambda solver: costs[solver] / (_PREFERENCE if solver == "covariance" else 1))


def plan(problem: Problem, engine: Engine) -> Plan:
    matrix, budget = problem.matrix, engine.budget
    if problem.settings.n_components == "mle" and problem.is_all:
        base.check_mle(max(matrix.weight, matrix.rows), matrix.columns)
    ways = _candidates(problem, engine)
    if not ways:
        raise DataError(
            f"{problem.settings.solver} cannot read columns of inputs that are laid out differently: use krylov"
        )
    costs = {name: way.seconds for name, (_, way) in ways.items() if way.bytes <= budget.room}
    if not costs:
        raise _refusal(problem, engine, min(way.bytes for _, way in ways.values()))
    solver, why = _choice(costs), "the fastest that fits in the budget"
    if problem.settings.solver != "auto":
        why = "as asked"
    elif solver == "covariance":
        why = f"a {matrix.columns:,} × {matrix.columns:,} matrix fits, and updates exactly"
    cost, way = ways[solver]
    folder = checked_scratch(way.scratch_bytes) if way.scratch_bytes else None
    if solver == "krylov" and len(costs) > 1:
        del costs[solver]
        problem = replace(problem, patience=costs[_choice(costs)] / way.seconds * cost.passes)
    return Plan(problem, solver, why, cost, way, min(budget.peak(way.bytes), budget.total), budget.total, folder)


def _refusal(problem: Problem, engine: Engine, needed: float) -> BudgetError:
    def leanest(problem: Problem, engine: Engine) -> int:
        return min(way.bytes for _, way in _candidates(problem, engine).values())

    def is_too_many(count: int) -> bool:
        return (
            leanest(replace(problem, settings=replace(problem.settings, n_components=count)), engine)
            > engine.budget.room
        )

    # Solvers grow to use a larger budget, so the one that is named must be tried.
    for _ in range(32):
        larger = replace(engine, budget=replace(engine.budget, given=engine.budget.peak(needed * 1.02)))
        if (lean := leanest(problem, larger)) <= needed * 1.01:
            break
        needed = lean
    count = bisect.bisect_left(range(1, problem.count), True, key=is_too_many)
    matrix = problem.matrix
    what = f"finding {problem.count:,} components of {matrix.rows:,} × {matrix.columns:,} values"
    what += ", with their scores," * bool(engine.afterwards)
    return engine.budget.refusal(what, needed * 1.02, f", or k = {count:,}" if count else "")
