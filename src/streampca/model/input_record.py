"""An entry in a model's record of inputs."""

from dataclasses import dataclass
from typing import Any

from streampca.boxes import Shape
from streampca.model.read_options import ReadOptions

Pick = int | range
"""What is selected along one axis of a file; a number drops the axis."""
Picks = tuple[Pick, ...]

HASH_VERSION = 2
"""Of the hashes that are taken now. Models of format 1 hold those of version 1."""


@dataclass(frozen=True, eq=False)
class InputRecord:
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
    reading: ReadOptions
    weighted: bool = False
    borrowed: Any = None
    """The run itself, where the record cannot open it again: it has neither the caller's arrays, nor sample weights,
    nor a URL's secret. Never saved."""
    hash_version: int = HASH_VERSION
    opening: tuple[int, ...] = ()
    """Hashes of the file's first time points, whatever was selected. Empty in hash version 1."""
    legacy_total: int | None = None
    """The checksum in hash version 1, of an input that was read again for an entry of that version. Never saved."""

    @property
    def end(self) -> int:
        """One more than the index of its last time point. 1 if it has no time."""
        last = 0 if self.time is None else self.picks[self.time]
        return (last[-1] if isinstance(last, range) else last) + 1

    @property
    def files(self) -> tuple[str, ...]:
        return self.frames or ((self.location,) if self.location else ())
