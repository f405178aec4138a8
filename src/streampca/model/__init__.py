"""The data of a model, as frozen classes. Start at `FittedModel`; `core` has what is done with it."""

from streampca.model.features import Coordinate, Features
from streampca.model.fitted import FittedModel, Solution, State, kept_weights
from streampca.model.inputs import Axis, InputRecord, Overlay, Pick, Picks, ReadOptions, named_after
from streampca.model.settings import (
    RULES,
    Count,
    Settings,
    check_choice,
    counted_samples,
    is_whole,
    most_components,
)

__all__ = [
    "RULES",
    "Axis",
    "Coordinate",
    "Count",
    "Features",
    "FittedModel",
    "InputRecord",
    "Overlay",
    "Pick",
    "Picks",
    "ReadOptions",
    "Settings",
    "Solution",
    "State",
    "check_choice",
    "counted_samples",
    "is_whole",
    "kept_weights",
    "most_components",
    "named_after",
]
