"""An entry in a model's record of inputs."""

from dataclasses import dataclass
from typing import Any

from streampca.boxes import Shape
from streampca.model.reading import Reading

Pick = int | range
"""What is selected along one axis of a file; a number drops the axis."""
Picks = tuple[Pick, ...]


@dataclass(frozen=True, eq=False)
class Segment:
    """One entry in the record of inputs: a part of an array that the model has taken in."""

    name: str
    location: str | None
    dataset: str | None
    frames: tuple[str, ...]
    """The files of a stack."""
    shape: Shape
    dtype: str
    picks: Picks
    time: int | None
    """Counted among all the axes of the file."""
    samples: tuple[int, ...]
    total: int
    """Hashes of a fixed sample of blocks, and a checksum of every value."""
    stamp: str | None
    reading: Reading
    weighted: bool = False
    borrowed: Any = None
    """The run itself, where the record cannot open it again: it has neither the caller's arrays, nor sample weights,
    nor a URL's secret. Never saved."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.frames or ((self.location,) if self.location else ())
