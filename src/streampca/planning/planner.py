"""The plan of a fit: which solver runs, and on what schedule.

The solver follows from the data and the budget alone, so that a larger machine makes the same kind of model. Only
the schedule follows from the threads.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from streampca import solvers
from streampca.budget import format_size
from streampca.costs import Cost
from streampca.errors import BudgetError, DataError
from streampca.execution.blocks import Schedule
from streampca.execution.engine import Engine
from streampca.execution.staging import checked_scratch
from streampca.matrix.matrix import Matrix
from streampca.model import RULES
from streampca.model.sharing import STREAMING_BYTES
from streampca.planning.scheduler import is_brief, schedule_for, transform_bytes
from streampca.solvers import spectrum
from streampca.solvers.base import Problem
from streampca.text import html_table, text_table

_PREFERENCE = 3
"""A solver that keeps a state is chosen unless another is this many times faster: its updates read nothing twice."""
_NEGLIGIBLE_SECONDS = 0.1
_NARROW = 512  # features


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What a fit will do, as `PCA.plan` returns it. It prints as a table.

    Attributes
    ----------
    solver : str
        The solver that runs.
    passes : int
        How often the data is read. For `krylov` this is an estimate.
    peak_memory : int
        The most bytes that the job holds.
    scratch_disk : int
        The size in bytes of the scratch file, or 0.
    scratch_folder : str or None
        Where the scratch file goes, if there is one.
    update_rereads : bool
        Whether an update will need this data again.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> plan = streampca.PCA(2, memory="100MB").plan(np.zeros((1000, 20)))
    >>> plan.solver, plan.passes, plan.update_rereads
    ('covariance', 1, False)
    """

    problem: Problem
    solver: str
    why: str
    cost: Cost
    schedule: Schedule
    peak_memory: int
    budget: int
    scratch_folder: str | None = None

    @property
    def passes(self) -> int:
        """How often the data is read. For `krylov` this is an estimate."""
        return max(self.cost.passes, 1 + (self.cost.side == "columns")) + self.schedule.early_passes

    @property
    def scratch_disk(self) -> int:
        """The size in bytes of the scratch file, or 0."""
        return self.schedule.scratch_bytes

    @property
    def update_rereads(self) -> bool:
        """Whether an update will need this data again."""
        return not self.cost.keeps_state

    def _rows(self) -> list[tuple[str, str]]:
        matrix, schedule = self.problem.matrix, self.schedule
        first, features, joined = matrix.runs[0], matrix.features, matrix.joined
        more = f" and {len(matrix.runs) - 1:,} more" if len(matrix.runs) > 1 else ""
        staged = {"none": "", "memory": ", decoded once into memory", "scratch": ", decoded once to a scratch file"}
        about = "about " * solvers.find(self.solver).is_iterative
        scratch = f"{format_size(self.scratch_disk)} in {self.scratch_folder}" if self.scratch_disk else "none"

        def axes(count: int, dims: tuple[str, ...], shape: tuple[int, ...]) -> str:
            return f"{count:,} ({' × '.join(f'{dim} {size:,}' for dim, size in zip(dims, shape, strict=True))})"

        return [
            ("input", f"{first.header.name}{more}, {first.header.dtype}"),
            ("samples", axes(matrix.rows, joined.dims, joined.shape)),
            ("features", axes(matrix.columns, features.dims, features.shape)),
            ("solver", f"{self.solver}: {self.why}"),
            ("passes", f"{about}{self.passes}, in blocks of {schedule.side}{staged[schedule.staging]}"),
            ("peak memory", f"{format_size(self.peak_memory)} of {format_size(self.budget)}"),
            ("scratch disk", scratch),
            ("an update", "needs this data again" if self.update_rereads else "reads only the new data"),
        ]

    def __repr__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows())


@dataclass(frozen=True)
class _Offer:
    """The best way in which one solver can run."""

    cost: Cost
    schedule: Schedule

    @property
    def weighted_seconds(self) -> float:
        return self.schedule.seconds / (_PREFERENCE if self.cost.keeps_state else 1)


class NothingLeftError(DataError):
    """A matrix has no rows. That is fatal to a fit; to a model that is being added to, it is only nothing new."""

    @classmethod
    def of(cls, matrix: Matrix) -> "NothingLeftError":
        return cls(f"no sample of {matrix.runs[0].header.name} is left: all are missing, masked or of weight 0")


def make_plan(problem: Problem, engine: Engine) -> Plan:
    """The plan, or a refusal that names a budget that would do."""
    matrix, settings, budget = problem.matrix, problem.settings, engine.budget
    if not matrix.rows:
        raise NothingLeftError.of(matrix)
    if settings.n_components == "mle" and problem.is_all:
        spectrum.check_mle(max(matrix.weight, matrix.rows), matrix.columns)
    problem = replace(problem, room=budget.room, tuning=engine.tuning)
    offers = _offers(problem, engine)
    if not offers:
        raise DataError(f"{settings.solver} cannot read columns of inputs that are laid out differently: use krylov")
    fitting = {name: offer for name, offer in offers.items() if offer.schedule.bytes <= budget.room}
    if not fitting:
        raise _refusal(problem, engine, min(offer.schedule.bytes for offer in offers.values()))
    solver = _preferred(fitting)
    offer = fitting.pop(solver)
    next_best = fitting[_preferred(fitting)].schedule.seconds if fitting else math.inf
    # How many times its planned time an iterative solver may take, before the next best would have been faster.
    patience = next_best / max(offer.schedule.seconds, 1e-9)
    if not is_brief(offer.schedule.seconds, engine):
        real = _offer(solver, problem, engine)
        offer = real if real and real.schedule.bytes <= budget.room else offer
    problem = replace(problem, width=offer.cost.width)
    if solvers.find(solver).is_iterative:
        problem = replace(problem, patience=patience * offer.cost.passes)

    why = "the fastest that fits in the budget"
    if settings.solver != "auto":
        why = "as asked"
    elif offer.cost.keeps_state:
        why = f"a {matrix.columns:,} × {matrix.columns:,} matrix fits, and updates exactly"
    schedule = offer.schedule
    folder = checked_scratch(schedule.scratch_bytes) if schedule.scratch_bytes else None
    peak = min(budget.peak(schedule.bytes), budget.total)
    return Plan(problem, solver, why, offer.cost, schedule, peak, budget.total, folder)


def _preferred(offers: Mapping[str, _Offer]) -> str:
    return min(offers, key=lambda name: offers[name].weighted_seconds)


def _offers(problem: Problem, engine: Engine) -> dict[str, _Offer]:
    """The offers of the solvers that may run, each priced for one thread and a warm cache, whatever the machine."""
    engine = replace(engine, threads=1, lanes=1, tuning=replace(engine.tuning, page_cache=math.inf))
    matrix, offers = problem.matrix, {}
    wanted = problem.solver or problem.settings.solver
    for name in solvers.SOLVERS if wanted == "auto" else [wanted]:
        solver = solvers.find(name)
        if wanted == "auto":
            misses_rule = problem.settings.n_components in RULES and not solver.finds_whole_spectrum
            if not solver.is_automatic or misses_rule or (solver.is_iterative and not problem.patience):
                continue
        elif not solver.finds_whole_spectrum:
            spectrum.refuse_rules(problem.settings, name)
        if offer := _offer(name, problem, engine):
            offers[name] = offer
            is_quick = offer.schedule.seconds < _NEGLIGIBLE_SECONDS or matrix.columns <= min(_NARROW, matrix.rows)
            if offer.cost.keeps_state and is_quick and offer.schedule.bytes <= problem.room:
                break  # no other is worth pricing
    return offers


def _offer(solver: str, problem: Problem, engine: Engine) -> _Offer | None:
    """The solver's fastest way within the budget, or else its leanest. None if it cannot read this matrix."""
    costs = [cost for cost in solvers.find(solver).costs(problem) if cost.side == "rows" or problem.matrix.has_columns]
    offers = [_for_whole_job(problem, cost, engine) for cost in costs]
    return min(offers, key=lambda each: (max(problem.room, each.schedule.bytes), each.schedule.seconds), default=None)


def _for_whole_job(problem: Problem, cost: Cost, engine: Engine) -> _Offer:
    """`cost` and its schedule, with a peak that covers the passes, saving the model, and the scores."""
    matrix, features = problem.matrix, problem.matrix.features
    model = cost.summary_bytes * cost.keeps_state + 8 * (problem.count + 8) * matrix.columns
    saving = model + min(STREAMING_BYTES, 16 * features.size) * (features.count < features.size)
    cost = replace(cost, finish_bytes=max(cost.finish_bytes, saving))
    schedule = schedule_for(matrix, cost, engine)
    if problem.scores:
        # Of a fraction or a rule, all that is known is that it keeps a component.
        count = 1 if isinstance(problem.settings.n_components, float | str) else problem.count
        itemsize = 4 if matrix.dtype == np.float32 else 8
        scores = math.prod(matrix.joined.shape) * count * itemsize * (problem.scores == "memory")
        peak = scores + transform_bytes(matrix, problem.count, model, engine.less(scores))
        schedule = replace(schedule, bytes=max(schedule.bytes, peak))
    return _Offer(cost, schedule)


def _refusal(problem: Problem, engine: Engine, needed: float) -> BudgetError:
    """The error for a job that does not fit, with a budget and a k that would."""

    def leanest(problem: Problem, engine: Engine) -> int:
        offers = _offers(replace(problem, room=engine.budget.room), engine)
        return min(offer.schedule.bytes for offer in offers.values())

    def is_too_many(count: int) -> bool:
        return leanest(replace(problem, settings=replace(problem.settings, n_components=count)), engine) > problem.room

    # Solvers grow to use a larger budget, so the one that is named must be tried.
    for _ in range(32):
        larger = replace(engine, budget=replace(engine.budget, given=engine.budget.peak(needed * 1.02)))
        if (lean := leanest(problem, larger)) <= needed * 1.01:
            break
        needed = lean
    count = bisect.bisect_left(range(1, problem.count), True, key=is_too_many)
    matrix = problem.matrix
    what = f"finding {problem.count:,} components of {matrix.rows:,} × {matrix.columns:,} values"
    what += ", among which a variance is repeated," * bool(problem.crowded_width)
    what += ", with their scores," * bool(problem.scores)
    return engine.budget.refusal(what.replace(",,", ","), needed * 1.02, f", or k = {count:,}" if count else "")
