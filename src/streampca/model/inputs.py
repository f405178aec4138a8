"""How inputs are read, and the entries in a model's record of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.model.features import Coordinate

_DOUBLE_ENDINGS = (
    ".nii.gz",
    ".mgh.gz",
    ".dtseries.nii",
    ".dscalar.nii",
    ".ptseries.nii",
    ".ome.tif",
    ".ome.tiff",
    ".ome.zarr",
)
OVERLAYS = ("mask", "confounds", "feature_weights")
"""The options whose values are arrays."""
Axis = int | str


@dataclass(frozen=True, eq=False)
class Overlay:
    """A mask, weights or confounds by value, with the names of its axes if it has them."""

    values: NDArray[Any]
    dims: tuple[str | None, ...] = ()
    geometry: Mapping[str, Any] = field(default_factory=dict)
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    location: str | None = None


def named_after(template: str, location: str) -> str:
    """Fill in `template`'s `{dir}` and `{stem}` with the folder and the bare name of the input at `location`."""
    folder, name = os.path.split(location.rstrip("/"))
    ending = next((ending for ending in _DOUBLE_ENDINGS if name.lower().endswith(ending)), os.path.splitext(name)[1])
    return folder.join(part.replace("{stem}", name[: len(name) - len(ending)]) for part in template.split("{dir}"))


@dataclass(frozen=True, eq=False)
class ReadOptions:
    """How inputs are read. A text `mask`, `confounds` or `feature_weights` is a path with `{dir}` or `{stem}` in it."""

    dataset: str | None = None
    raw: str | None = None
    stack: bool = False
    select: str | None = None
    time: Axis | None = None
    samples: tuple[Axis, ...] | None = None
    features: tuple[Axis, ...] | None = None
    mask: Overlay | str | None = None
    missing: str = "error"
    unwritten: str = "error"
    detrend: int = 0
    confounds: Overlay | str | None = None
    normalize: str | None = None
    period: int | None = None
    bin: int | None = None
    feature_weights: Overlay | str | None = None

    @property
    def overlays(self) -> list[NDArray[Any]]:
        """The mask, the confounds and the weights that it holds by value."""
        return [each.values for each in (self.mask, self.confounds, self.feature_weights) if isinstance(each, Overlay)]

    def without_overlays(self) -> "ReadOptions":
        return replace(self, mask=None, confounds=None, feature_weights=None)

    def files(self, location: str | None, members: Sequence[str] = ()) -> list[str]:
        """All that is read for the input at `location`, and so must not be written over."""
        overlays = (self.mask, self.confounds, self.feature_weights)
        named = [each.location for each in overlays if isinstance(each, Overlay)]
        templated = [named_after(each, location) for each in overlays if isinstance(each, str) and location]
        return [file for file in (location, *members, *named, *templated) if file]

    @property
    def per_run(self) -> bool:
        """Whether a value depends on the rest of its series, so that a run cannot grow."""
        return bool(self.detrend or self.normalize or self.confounds is not None or self.missing == "mean")


Pick = int | range
"""What is selected along one axis of a file; a number drops the axis."""
Picks = tuple[Pick, ...]

HASH_VERSION = 2
"""The version of the hashes that are taken now. Models of format 1 hold those of version 1."""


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
    """The part of the array that was taken."""
    time: int | None
    """The time axis, counted among all the axes of the file."""
    samples: tuple[int, ...]
    """Hashes of a few small blocks at fixed places. They have nothing to do with the matrix's samples."""
    total: int
    """The checksum of every value."""
    stamp: str | None
    """What showed the file's version when it was read, such as its size and modification time."""
    reading: ReadOptions
    weighted: bool = False
    borrowed: Any = None
    """The `Run` itself, if this entry is not enough to open it again: for an array in memory, for sample weights, and
    for a URL, whose secrets the record omits. Never saved."""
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
