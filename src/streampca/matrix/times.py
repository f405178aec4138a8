"""Comparing the sampling rates of inputs, and joining time labels that count from different epochs."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.formats.geometry import SECONDS, seconds_in
from streampca.model import Coordinate, Features

_MONTH = 365.25 / 12 * SECONDS["day"]
_ROUGH_SECONDS = {"month": _MONTH, "year": 12 * _MONTH}  # good for comparing rates, but not for converting dates
_SAME_RATE = 0.01  # measured frame rates differ a little from run to run


def _unit_and_epoch(times: Coordinate) -> tuple[str, str]:
    """Split CF's `units`, such as `days since 2000-01-01`, into the unit and the epoch. Either may be empty."""
    # cftime passes over the time of day if that follows several spaces, or is a bare hour.
    unit, _, epoch = " ".join(str(times.attrs.get("units", "")).split()).partition(" since ")
    return unit, re.sub(r"^([-\d]+[ T]\d\d?)(?![\d:])", r"\1:00", epoch)


def stated_intervals(times: Coordinate) -> tuple[list[float], str] | None:
    """Return the median and the mean step between time labels, with their unit, or None if there is no step.

    Both are needed, because gaps move only the mean, and uneven months only the median.
    """
    if len(times.values) < 2 or times.values.dtype.kind not in "iufMm":
        return None
    is_dated = times.values.dtype.kind in "Mm"
    steps = np.diff(times.values) / np.timedelta64(1, "s") if is_dated else np.diff(times.values.astype(np.float64))
    return [float(np.median(steps)), float(steps.mean())], "s" if is_dated else _unit_and_epoch(times)[0]


def _intervals(features: Features) -> tuple[NDArray[np.float64], str] | None:
    """Return the steps of the time axis with their unit, which is seconds if it can be converted."""
    time, geometry = features.time or "", features.geometry
    if time in geometry.get("spacing", ()):
        steps, unit = [geometry["spacing"][time]], geometry.get("units", {}).get(time, "")
    elif time in features.coords and (stated := stated_intervals(features.coords[time])):
        steps, unit = stated
    else:
        return None
    if not steps[0] > 0 or (not unit and steps[0] == 1):  # a count of frames, or a header's default
        return None
    if not (seconds := seconds_in(unit) or _ROUGH_SECONDS.get(unit.lower().removesuffix("s"))):
        return np.array(steps), unit
    days = np.array(steps) * seconds / SECONDS["day"]
    return np.where((days >= 28) & (days <= 31), _MONTH, np.array(steps) * seconds), "s"  # whichever months they are


def states_rate(features: Features) -> bool:
    """Tell whether time is a feature axis with a known sampling interval."""
    return features.time in features.dims and _intervals(features) is not None


def differing_rate(own: Features, other: Features) -> str | None:
    """Say how the sampling rate of `own` differs from the `other`, in words that follow an input's name.

    The result is None unless time is a feature axis, both state a rate, and the rates differ.
    """
    if own.time not in own.dims or not (first := _intervals(own)) or not (second := _intervals(other)):
        return None
    if first[1] != second[1] or np.isclose(first[0], second[0], rtol=_SAME_RATE, atol=0).any():
        return None
    a, b = (f"{steps[0]:.6g} {unit}".strip() for steps, unit in (first, second))
    return f"has a time point every {a}, not every {b}, so its features are other moments"


def joined_times(parts: Sequence[Coordinate]) -> Coordinate | None:
    """Join the time labels of several runs, in the first run's units. Warn and return None if they do not fit."""
    first = parts[0]
    try:
        values = np.concatenate([_as_counted_by(first, part) for part in parts])
    except ValueError as error:
        logging.getLogger("streampca").warning(f"the output has no times, since the inputs' cannot be joined: {error}")
        return None
    shared = {key: value for key, value in first.attrs.items() if all(p.attrs.get(key) == value for p in parts)}
    return Coordinate(values, shared | {key: first.attrs[key] for key in ("units", "calendar") if key in first.attrs})


def _as_counted_by(first: Coordinate, part: Coordinate) -> NDArray[Any]:
    """Convert the labels `part` to the unit, epoch and calendar of `first`, or raise `ValueError`."""
    kinds = {each.values.dtype.kind for each in (first, part)}
    (unit, epoch), (own_unit, own_epoch) = _unit_and_epoch(first), _unit_and_epoch(part)
    calendar, own_calendar = (str(each.attrs.get("calendar", "standard")).lower() for each in (first, part))
    if len(kinds) > 1 and not kinds <= set("iuf"):
        raise ValueError("they are of different types")
    if (unit, epoch, calendar) == (own_unit, own_epoch, own_calendar):
        return part.values
    seconds, own_seconds = seconds_in(unit), seconds_in(own_unit)
    if not (seconds and own_seconds and bool(epoch) == bool(own_epoch) and kinds <= set("iuf")):
        raise ValueError(f"their units are {first.attrs.get('units')!r} and {part.attrs.get('units')!r}")
    later = _seconds_between(epoch, calendar, own_epoch, own_calendar) if epoch else 0.0
    converted: NDArray[Any] = (part.values.astype(np.float64) * own_seconds + later) / seconds
    return converted


def _seconds_between(start: str, calendar: str, end: str, end_calendar: str) -> float:
    import cftime

    earlier, later = (cftime.num2date(0, f"days since {a}", b) for a, b in ((start, calendar), (end, end_calendar)))
    if later.calendar != earlier.calendar:
        later = later.change_calendar(earlier.calendar)  # refuses a model's calendar, such as 360_day
    return float((later - earlier).total_seconds())
