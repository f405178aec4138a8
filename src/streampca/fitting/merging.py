"""Several models as one."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from streampca.engine.fold import Engine
from streampca.errors import DataError
from streampca.fitting import growth, record
from streampca.model import Fitted, Segment, Settings
from streampca.numerics.factor import Factor
from streampca.numerics.scatter import Scatter
from streampca.solvers import sketch
from streampca.source.matrix import difference
from streampca.source.selection import as_range

_SETTINGS = (*growth.FROZEN, "whiten")
_STEPS = ("detrend", "normalize", "period", "bin")


def merged(models: Iterable[tuple[str, Fitted]], settings: Settings, engine: Engine) -> Fitted:
    """From models with names for messages, taken one at a time so that two are in memory at most. Not solved yet,
    unless that needs their data."""
    remaining = iter(models)
    first_name, total = next(remaining)
    growth.check_unchanged(total, settings)
    marks, owned = {_mark(total)}, False
    total = growth.switched(total, settings, engine)
    for name, other in remaining:
        _check_alike(total, other, f"{name} and {first_name}")
        if (shared := _shared(total.inputs, other.inputs)) or (_mark(other) and _mark(other) in marks):
            raise DataError(
                f"{name} shares {shared or 'its data'} with a model before it, which would count twice: "
                "leave it out, and add its other inputs with update"
            )
        marks.add(_mark(other))
        other = growth.switched(other, settings, engine)
        if "sketch" in (total.solver, other.solver) and total.solver != other.solver:
            raise DataError(f"of {name} and {first_name}, only one is a sketch: give solver='sketch' (--solver sketch)")
        state: Scatter | Factor | None = None
        if (
            total.solver == other.solver
            and isinstance(total.state, Scatter | Factor)
            and type(other.state) is type(total.state)
        ):
            engine.budget.check("merging", (2 if owned else 3) * max(total.nbytes, other.nbytes))
            state = total.state if owned else copy.deepcopy(total.state)
            if isinstance(state, Factor):
                state = sketch.with_room_for(state, settings)
            state, owned = growth.absorbed(state, other.state, engine), True
        total = _joined(total, other).having(state=state, solution=None if state else total.solution)
        del other
    if total.state is None:
        return growth.refit(total, settings, (), engine)
    return total.having(settings=settings) if owned else total


def _joined(total: Fitted, other: Fitted) -> Fitted:
    # Shares of one file have their own selections, and none of them is right for later inputs.
    same = total.reading.select == other.reading.select
    return total.having(
        reading=total.reading if same else replace(total.reading, select=None),
        inputs=(*total.inputs, *other.inputs),
        patterns=(*total.patterns, *other.patterns),
        copies={**total.copies, **other.copies},
        held=(*total.held, *other.held),
        borrowed={**total.borrowed, **other.borrowed},
        unrecorded=total.unrecorded or other.unrecorded,
        passes=max(total.passes, other.passes),
        notes=(),
    )


def _check_alike(total: Fitted, other: Fitted, both: str) -> None:
    pairs = [(name, total.settings, other.settings) for name in _SETTINGS] + [
        (n, total.reading, other.reading) for n in _STEPS
    ]
    for name, first, second in pairs:
        if getattr(first, name) != getattr(second, name):
            raise DataError(
                f"{both} differ in {name} ({getattr(second, name)} and {getattr(first, name)}): fit them with the same"
            )
    if (total.reading.confounds is None) != (other.reading.confounds is None):
        raise DataError(f"of {both}, only one had confounds regressed out: fit them with the same steps")
    if how := difference(other.features, total.features):
        raise DataError(f"{both} cannot be merged: the first {how}")


def _mark(fitted: Fitted) -> bytes:
    """Equal for models of the same batches; empty where equal data may be a coincidence."""
    if fitted.state is None:
        return b"".join(rows[:2].tobytes() for rows, _ in fitted.held[:1] if len(rows) > 1)
    moments = fitted.moments
    return moments.squares[:4096].tobytes() + moments.mean[:4096].tobytes() if moments.squares.any() else b""


def _shared(first: Sequence[Segment], second: Sequence[Segment]) -> str | None:
    """The name of an input that both have, at least in part."""

    def content(segment: Segment) -> object:
        return segment.total, segment.dtype, tuple(len(as_range(pick)) for pick in segment.picks)

    contents, frames = set(map(content, first)), {frame for segment in first for frame in segment.frames}
    for segment in second:
        if segment.total and content(segment) in contents:
            return segment.name
        if not frames.isdisjoint(segment.frames) and not any(segment.frames == other.frames for other in first):
            return segment.name
    places = {(segment.location, segment.dataset) for segment in first if segment.location}
    for a, b in itertools.product([s for s in second if (s.location, s.dataset) in places], first):
        if (a.location, a.dataset, len(a.picks)) == (b.location, b.dataset, len(b.picks)) and record.share_values(
            a.picks, b.picks
        ):
            return a.name
    return None
