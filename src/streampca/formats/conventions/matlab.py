"""MATLAB v7.3 files: HDF5 with the axes reversed, and text and cells disguised as numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.formats.base import Array
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.conventions.tree import TreeVariable, text

_NUMERIC = {"double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def is_variable(variable: TreeVariable) -> bool:
    return "MATLAB_class" in variable.attrs


def is_internal(path: str) -> bool:
    """Whether `path` is where MATLAB keeps the pieces of cells and objects."""
    return path.startswith(("#refs#", "#subsystem#"))


def disguised_kind(attrs: Mapping[str, Any]) -> str | None:
    """Return what a dataset really holds if MATLAB says that it is not numbers, and otherwise None."""
    if "MATLAB_class" not in attrs:
        return None
    kind = text(attrs["MATLAB_class"])
    return "empty" if "MATLAB_empty" in attrs else None if kind in _NUMERIC else f"MATLAB {kind}"


class MatlabArray(Array):
    """A MATLAB variable, with its axes in MATLAB's order, which is the reverse of HDF5's."""

    def __init__(self, raw: Array) -> None:
        self.raw, header = raw, raw.header
        order = tuple(len(header.shape) - 1 - axis for axis in header.order)
        self.header = replace(header, shape=header.shape[::-1], chunks=header.chunks[::-1], order=order)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        self.raw.read(box[::-1], out.T)
        return out

    def stored_chunks(self) -> StoredChunks | None:
        stored = self.raw.stored_chunks()
        return stored and stored.transposed()

    def stamp(self) -> str | None:
        return self.raw.stamp()
