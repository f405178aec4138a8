"""Several models as one."""

from collections.abc import Iterable
from dataclasses import replace

from streampca import solvers
from streampca.core.solve import FROZEN, all_data, check_unchanged, converted, refit, solved_if_rounded
from streampca.core.update import summed_with, takes_in
from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.history import record
from streampca.history.overlap import OverlapCheck
from streampca.matrix.matrix import feature_difference
from streampca.matrix.steps import differing_step, time_among
from streampca.model import FittedModel, Settings

_SETTINGS = (*FROZEN, "whiten")


def merge(models: Iterable[tuple[str, FittedModel]], settings: Settings, engine: Engine) -> FittedModel:
    """The model of all the `models`' data. They have names for messages, and few are in memory at once.

    It is not solved yet, unless that needs their data, which is read again only where states cannot be summed.
    """
    seen, count = OverlapCheck(engine), 0
    summed: FittedModel | None = None
    loose: FittedModel | None = None
    for name, model in models:
        if not count:
            check_unchanged(model, settings)
            first_name, first = name, model.having(state=None, solution=None, held=())
        _check_alike(first, model, settings, f"{name} and {first_name}")
        seen.add(model, name)
        if model.reading.select != first.reading.select:  # shares of a file: no one selection suits later inputs
            first = first.having(reading=replace(first.reading, select=None))
        model, count = converted(model, settings, engine), count + 1
        if not takes_in(model, settings) or (summed and summed.solver != model.solver):
            loose = _joined(loose, model).having(state=None) if loose else model
        else:
            summed = _sum(summed, model, settings, engine) if summed else model
        del model
    total = _finished(summed, loose, settings, engine) if count > 1 else summed or loose
    assert total is not None
    return total.having(reading=first.reading)


def _sum(total: FittedModel, other: FittedModel, settings: Settings, engine: Engine) -> FittedModel:
    """The model of both, from the sum of their states."""
    assert total.state and other.state
    engine.budget.check("merging", total.state.merging_copies * max(total.nbytes, other.nbytes))
    state = total.state.copy_for(settings)
    with engine.team() as workspace:
        state.merge(other.state, workspace)
        state.forget_samples(workspace)
    return _joined(total, other).having(settings=settings, state=state, solution=None)


def _finished(summed: FittedModel | None, loose: FittedModel | None, settings: Settings, engine: Engine) -> FittedModel:
    """The model of the `summed` states and of the `loose` models, whose data must be read again."""
    if summed is None:
        assert loose is not None
        return refit(loose, settings, engine)
    if loose is not None:
        part = summed_with(summed, settings, all_data(loose), engine)
        loose = loose.having(inputs=record.check_read_again(loose.inputs, part.inputs))
        assert part.state is not None
        summed = _joined(summed, loose).summed_into(part.state).having(settings=settings)
    return solved_if_rounded(summed, engine)


def _joined(total: FittedModel, other: FittedModel) -> FittedModel:
    """`total`, with the record of both."""
    return total.having(
        inputs=(*total.inputs, *other.inputs),
        patterns=(*total.patterns, *other.patterns),
        copies={**total.copies, **other.copies},
        held=(*total.held, *other.held),
        unrecorded=total.unrecorded or other.unrecorded,
        marks=(*total.marks, *other.marks),
        passes=max(total.passes, other.passes),
        notes=(),
    )


def _is_exact(fitted: FittedModel) -> bool:
    return fitted.solver == "auto" or solvers.find(fitted.solver).is_exact


def _check_alike(first: FittedModel, other: FittedModel, settings: Settings, both: str) -> None:
    for name in _SETTINGS:
        if (own := getattr(other.settings, name)) != (expected := getattr(first.settings, name)):
            raise DataError(f"{both} differ in {name} ({own} and {expected}): fit them with the same")
    if how := differing_step(other.reading, first.reading, (time_among(other.features), time_among(first.features))):
        raise DataError(f"{both} differ in {how}: fit them with the same")
    if how := feature_difference(other.features, first.features):
        raise DataError(f"{both} cannot be merged: the first {how}")
    if settings.solver == "auto" and _is_exact(first) != _is_exact(other):
        raise DataError(f"of {both}, only one is a sketch: give solver='sketch' (--solver sketch)")
