"""An array whose pages lie in any order in any number of TIFFs."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats.base import MAX_POSITIONS
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks
from streampca.formats.files import stamp_of
from streampca.formats.geometry import Geometry
from streampca.formats.imaging.tiff.pages import Arranged, Tiff
from streampca.formats.imaging.tiff.series import NEVER_WRITTEN, PAGES

ABSENT = -1


@dataclass(frozen=True, eq=False)
class PageTable:
    """Where each page of an array is."""

    axes: str
    """tifffile's letters for the axes of `files` and `pages`."""
    files: Indices
    """The number of each page's file, or `ABSENT`."""
    pages: Indices
    """Its number in that file."""

    def squeezed(self, keep: str = "") -> "PageTable":
        """Less the axes of length 1, but for those in `keep`."""
        kept = {letter: n for letter, n in zip(self.axes, self.files.shape, strict=True) if n > 1 or letter in keep}
        shape = tuple(kept.values())
        return PageTable("".join(kept), self.files.reshape(shape), self.pages.reshape(shape))


def empty_table(name: str, axes: str, shape: Sequence[int]) -> PageTable:
    """A table in which every page is absent."""
    if not 0 < np.prod(shape, dtype=float) <= MAX_POSITIONS or min(shape) < 1:
        raise contradiction(name, f"its metadata claims {' × '.join(map(str, shape))} planes")
    return PageTable(axes, np.full(shape, ABSENT), np.zeros(shape, np.int64))


def contradiction(name: str, cause: str) -> DataError:
    return DataError(f"{name}: {cause}. To read each file's pages as they are stored, give --dataset {PAGES}")


class Assembled(Arranged):
    def __init__(
        self,
        sources: Sequence[Tiff],
        table: PageTable,
        geometry: Geometry,
        *,
        dataset: str | None = None,
        name: str | None = None,
        absence: str = NEVER_WRITTEN,
        rows: range | None = None,
    ) -> None:
        """Each of `sources` has a file's pages along one axis. With `rows`, only those of each page are read."""
        first, headers = sources[0].header, [source.header for source in sources]
        for header in headers:
            if (header.shape[1:], header.dtype) != (first.shape[1:], first.dtype):
                raise contradiction(header.name, f"its pages differ in shape or type from those of {first.name}")
        self._sources, self._absence, self.sense = list(sources), absence, sources[0].sense
        self._files, self._pages = table.files.ravel(), table.pages.ravel()
        self._top = rows.start if rows else 0
        plane = (len(rows), *first.shape[2:]) if rows else first.shape[1:]
        self.location = sources[0].location
        self.header = replace(
            first,
            **self.arrange(table.files.shape, table.axes, sources[0].plane_axes),
            name=name or first.name,
            dataset=dataset,
            shape=table.files.shape + plane,
            chunks=(1,) * table.files.ndim + tuple(map(min, first.chunks[1:], plane)),
            order=tuple(range(table.files.ndim + len(plane))),
            members=tuple(source.location for source in sources[1:]),
            geometry=geometry,
            read_cost=max(header.read_cost for header in headers),
            read_memory=max(header.read_memory for header in headers),
            fill=0.0 if (self._files == ABSENT).any() or any(header.fill is not None for header in headers) else None,
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        rows, *rest = box[len(self.page_shape) :]
        part = (slice(rows.start + self._top, rows.stop + self._top), *rest)
        for file, targets in itertools.groupby(self.pages(box, out), lambda target: self._files[target[0]]):
            if file == ABSENT:
                for _, target in targets:
                    target[...] = 0
            else:
                self._sources[file].read_pages(((int(self._pages[page]), each) for page, each in targets), part)
        return out

    def stored_chunks(self) -> StoredChunks | None:
        if self.header.fill is None:
            return None
        is_whole = [source.offsets.min(axis=1) > 0 for source in self._sources]
        starts, present = np.cumsum([0, *map(len, is_whole)]), self._files != ABSENT
        present[present] = np.concatenate(is_whole)[starts[self._files[present]] + self._pages[present]]
        shape, rank = self.header.shape, len(self.page_shape)
        positions = np.argwhere(present.reshape(self.page_shape + (1,) * (len(shape) - rank)))
        return StoredChunks(shape, (1,) * rank + shape[rank:], positions, self._absence)

    def stamp(self) -> str | None:
        stamps = [stamp_of(file) for file in (self.location, *self.header.members)]
        if len(stamps) == 1 or None in stamps:
            return None if None in stamps else stamps[0]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()
