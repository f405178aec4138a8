"""Frozen settings and results."""

from streampca.model.features import Coordinate, Features
from streampca.model.fitted import Fitted, Solution, kept_weights
from streampca.model.reading import Axis, Named, Reading, named_after
from streampca.model.segment import Pick, Picks, Segment
from streampca.model.settings import (
    RULES,
    SOLVERS,
    Count,
    Settings,
    check_choice,
    counted_samples,
    is_whole,
    most_components,
)

__all__ = [
    "RULES",
    "SOLVERS",
    "Axis",
    "Coordinate",
    "Count",
    "Features",
    "Fitted",
    "Named",
    "Pick",
    "Picks",
    "Reading",
    "Segment",
    "Settings",
    "Solution",
    "check_choice",
    "counted_samples",
    "is_whole",
    "kept_weights",
    "most_components",
    "named_after",
]
