"""From the keywords of `open` to a `ReadOptions`."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.errors import UsageError
from streampca.matrix import overlays
from streampca.matrix.selection import parse_select
from streampca.model import Axis, ReadOptions, check_choice, is_whole

OPTIONS = tuple(field.name for field in dataclasses.fields(ReadOptions))
_HIGHEST_ORDER = 50
PLAIN = ReadOptions()
"""The default options."""


def with_options(reading: ReadOptions, options: Mapping[str, Any]) -> ReadOptions:
    """`reading`, overridden by the options that are not None."""
    if unknown := sorted(options.keys() - set(OPTIONS)):
        raise UsageError(f"{unknown[0]} is not a reading option: they are {', '.join(OPTIONS)}")
    given = {name: _parse(name, value) for name, value in options.items() if value is not None}
    for pair in (("samples", "features"), ("period", "bin")):
        if given.keys() >= set(pair):
            raise UsageError(f"give {pair[0]} or {pair[1]}, not both")
        if given.keys() & pair:
            given = dict.fromkeys(pair) | given  # one of a pair also clears the other in `reading`
    return dataclasses.replace(reading, **given) if given else reading


def _parse(name: str, value: Any) -> Any:
    """Check the value of one option, and return it as `ReadOptions` holds it. This loads overlays."""
    match name:
        case "dataset" | "raw":
            if not isinstance(value, str) or not value.isprintable():
                raise UsageError(f"{name} must be text, not {value!r}")
        case "select":
            parse_select(value)
        case "stack":
            check_choice(name, value, (True, False))
            return bool(value)
        case "time":
            return _axis(name, value)
        case "samples" | "features":
            return _axes(name, value)
        case "missing":
            check_choice(name, value, ("error", "drop-samples", "mean"))
        case "unwritten":
            check_choice(name, value, ("error", "fill", "skip"))
        case "normalize":
            dark_level(value)
        case "detrend":
            if not is_whole(value, 0) or value > _HIGHEST_ORDER:
                raise UsageError(f"detrend must be a polynomial's order, from 0 to {_HIGHEST_ORDER}, not {value!r}")
            return int(value)
        case "period" | "bin":
            if not is_whole(value, 1):
                raise UsageError(f"{name} must be a number of time points, 1 or more, not {value!r}")
            return int(value)
        case _:
            return overlays.load_option(name, os.fsdecode(value) if isinstance(value, os.PathLike) else value)
    return value


def dark_level(normalize: object) -> float:
    """Return the DARK of `dff:DARK`, or 0 for another normalisation. Raise if `normalize` is not valid."""
    if isinstance(normalize, str):
        if normalize in ("demean", "zscore", "dff"):
            return 0.0
        try:
            if normalize.startswith("dff:") and math.isfinite(dark := float(normalize[4:])):
                return dark
        except ValueError:
            pass
    raise UsageError(f"normalize must be demean, zscore, dff or dff:DARK with a number for DARK, not {normalize!r}")


def _axis(name: str, value: object) -> Axis:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{name} takes axes by number or name, not {value!r}")
    try:
        return int(value)
    except ValueError:
        return value.strip()


def _axes(name: str, value: object) -> tuple[Axis, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str):
        value = value.split(",")
    listed = value if isinstance(value, list | tuple | range | set) else [value]
    if not listed:
        raise UsageError(f"{name} needs at least one axis")
    return tuple(_axis(name, axis) for axis in listed)
