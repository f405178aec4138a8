"""The budget for masks, weights and confounds, which are loaded as inputs are opened, before there is a plan."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from streampca.engine.budget import Budget
from streampca.errors import BudgetError


class NotLoadedError(BudgetError):
    """A model or an overlay does not fit. The budget that this names is enough to load it, not for the whole job."""


@dataclass
class _Allowance:
    budget: Budget
    spent: int = 0


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextlib.contextmanager
def loading_within(budget: Budget) -> Iterator[None]:
    """Hold what is loaded inside the block to `budget`. Within another such block, the outer one stays in force."""
    token = _current.set(_current.get() or _Allowance(budget))
    try:
        yield
    finally:
        _current.reset(token)


def check_loading(budget: Budget, what: str, size: int) -> None:
    if size > budget.room:
        raise NotLoadedError(str(budget.refusal(what, size, " for that, and work on it needs more")))


def admit(what: str, size: int) -> None:
    """Refuse to allocate `size` bytes more than fit. Outside a job, the budget is the default one."""
    allowance = _current.get() or _Allowance(Budget())
    check_loading(allowance.budget, what, allowance.spent + size)


def spend(size: int) -> None:
    """Note that `size` bytes stay allocated."""
    if allowance := _current.get():
        allowance.spent += size
