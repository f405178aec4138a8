"""Several models as one."""

import copy
from collections.abc import Iterable
from dataclasses import replace

from streampca.core import growth, solving
from streampca.errors import DataError
from streampca.execution.engine import Engine
from streampca.history import record
from streampca.history.overlap import Seen
from streampca.matrix.matrix import difference
from streampca.matrix.steps import differing_step, time_among
from streampca.model import FittedModel, Settings
from streampca.numerics.factor import Factor
from streampca.numerics.scatter import Scatter
from streampca.solvers import sketch

_SETTINGS = (*solving.FROZEN, "whiten")


def merged(models: Iterable[tuple[str, FittedModel]], settings: Settings, engine: Engine) -> FittedModel:
    """From models with names for messages, taken one at a time so that few are in memory at once.

    Not solved yet, unless that needs their data. Only the data of those whose states cannot be summed is read again.
    """
    seen, count = Seen(engine), 0
    summed: FittedModel | None = None
    loose: FittedModel | None = None
    for name, model in models:
        if not count:
            solving.check_unchanged(model, settings)
            first_name, first = name, model.having(state=None, solution=None, held=())
        _check_alike(first, model, settings, f"{name} and {first_name}")
        seen.add(model, name)
        if model.reading.select != first.reading.select:  # shares of a file: no one selection suits later inputs
            first = first.having(reading=replace(first.reading, select=None))
        model, count = solving.switched(model, settings, engine), count + 1
        if not growth.takes_in(model, settings) or (summed and summed.solver != model.solver):
            loose = _joined(loose, model).having(state=None) if loose else model
        else:
            summed = _sum(summed, model, settings, engine) if summed else model
        del model
    total = _finished(summed, loose, settings, engine) if count > 1 else summed or loose
    assert total is not None
    return total.having(reading=first.reading)


def _sum(total: FittedModel, other: FittedModel, settings: Settings, engine: Engine) -> FittedModel:
    copies = sketch.MERGING_FACTORS if isinstance(total.state, Factor) else 3
    engine.budget.check("merging", copies * max(total.nbytes, other.nbytes))
    state = copy.deepcopy(total.state)
    if isinstance(state, Factor):
        state = sketch.with_room_for(state, settings)
    growth.absorb(state, other.state, engine)
    return _joined(total, other).having(settings=settings, state=state, solution=None)


def _finished(summed: FittedModel | None, loose: FittedModel | None, settings: Settings, engine: Engine) -> FittedModel:
    if summed is None:
        assert loose is not None
        return solving.refit(loose, settings, (), engine)
    if loose is not None:
        part = growth.summed_with(summed, settings, solving.everything(loose), engine)
        loose = loose.having(inputs=record.check_read_again(loose.inputs, part.inputs))
        assert isinstance(part.state, Scatter | Factor)
        summed = _joined(summed, loose).summed_into(part.state).having(settings=settings)
    return solving.safe_from_rounding(summed, engine)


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


def _check_alike(first: FittedModel, other: FittedModel, settings: Settings, both: str) -> None:
    for name in _SETTINGS:
        if (own := getattr(other.settings, name)) != (expected := getattr(first.settings, name)):
            raise DataError(f"{both} differ in {name} ({own} and {expected}): fit them with the same")
    if how := differing_step(other.reading, first.reading, (time_among(other.features), time_among(first.features))):
        raise DataError(f"{both} differ in {how}: fit them with the same")
    if how := difference(other.features, first.features):
        raise DataError(f"{both} cannot be merged: the first {how}")
    if settings.solver == "auto" and (first.solver == "sketch") != (other.solver == "sketch"):
        raise DataError(f"of {both}, only one is a sketch: give solver='sketch' (--solver sketch)")
