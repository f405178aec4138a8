"""Frozen settings and results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The labels along one axis: numbers or text, with strict JSON attributes such as CF `units`."""

    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)
