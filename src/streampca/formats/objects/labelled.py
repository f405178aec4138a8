"""Names, coordinates and a geometry for an array that has none of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.formats.base import Array
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.geometry import Geometry
from streampca.model import Coordinate


class Labelled(Array):
    def __init__(
        self,
        array: Array,
        axes: tuple[str | None, ...],
        coordinates: Mapping[int, Coordinate],
        geometry: Geometry | None = None,
    ) -> None:
        self._array, self._coordinates = array, coordinates
        time = next((axes.index(name) for name in ("time", "t") if name in axes), None)
        self.header = replace(array.header, axes=axes, time=time, geometry=geometry or {})

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        return self._array.read(box, out)

    def verify(self) -> None:
        self._array.verify()

    def stored_chunks(self) -> StoredChunks | None:
        return self._array.stored_chunks()

    def coordinate(self, axis: int) -> Coordinate | None:
        return self._coordinates.get(axis)

    def stamp(self) -> str | None:
        return self._array.stamp()
