"""Several models as one."""

from collections.abc import Iterable
from dataclasses import replace

from streampca import solvers
from streampca.core.solve import FROZEN, all_data, check_unchanged, converted, refit, solved_if_rounded
from streampca.core.update import can_add_to_state, summed_with
from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.history import record
from streampca.history.overlap import OverlapCheck
from streampca.matrix.matrix import feature_difference
from streampca.matrix.steps import differing_step, time_among
from streampca.model import FittedModel, Settings

_SETTINGS = (*FROZEN, "whiten")


def merge(models: Iterable[tuple[str, FittedModel]], settings: Settings, engine: Engine) -> FittedModel:
    """Merge models, which come one at a time, each with a name for messages.

    States are summed where they can be. The other models' data is read again, and only then, or if the sum has float32
    products, is the result solved.
    """
    seen, count = OverlapCheck(engine), 0
    summed: FittedModel | None = None
    to_reread: FittedModel | None = None
    for name, model in models:
        if not count:
            check_unchanged(model, settings)
            first_name, first = name, model.having(state=None, solution=None, held=())
        _check_alike(first, model, settings, f"{name} and {first_name}")
        seen.add(model, name)
        if model.reading.select != first.reading.select:  # shares of a file: no one selection suits later inputs
            first = first.having(reading=replace(first.reading, select=None))
        model, count = converted(model, settings, engine), count + 1
        if not can_add_to_state(model, settings) or (summed and summed.solver != model.solver):
            to_reread = _joined(to_reread, model).having(state=None) if to_reread else model
        else:
            summed = _sum(summed, model, settings, engine) if summed else model
        del model
    total = _finished(summed, to_reread, settings, engine) if count > 1 else summed or to_reread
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


def _finished(
    summed: FittedModel | None, to_reread: FittedModel | None, settings: Settings, engine: Engine
) -> FittedModel:
    """Add to the `summed` model the data of `to_reread`, which joins the models whose states could not be summed."""
    if summed is None:
        assert to_reread is not None
        return refit(to_reread, settings, engine)
    if to_reread is not None:
        part = summed_with(summed, settings, all_data(to_reread), engine)
        to_reread = to_reread.having(inputs=record.check_read_again(to_reread.inputs, part.inputs))
        assert part.state is not None
        summed = _joined(summed, to_reread).summed_into(part.state).having(settings=settings)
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
