"""What the conventions see of an HDF5 file or a Zarr store: groups, arrays and their attributes."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.formats.base import Array

REAL = "real"
_KINDS = {"c": "complex", "S": "text", "U": "text", "T": "text", "V": "compound", "M": "date", "m": "duration"}


@dataclass(frozen=True)
class Variable:
    """An array in a tree, of any type. Paths have no leading slash; the root's is empty."""

    path: str
    shape: Shape
    kind: str
    """`REAL`, or what else it holds, for messages."""
    attrs: Mapping[str, Any]

    @property
    def group(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def basename(self) -> str:
        return posixpath.basename(self.path)

    def sibling(self, name: str) -> str:
        return posixpath.join(self.group, name)


class Tree(ABC):
    name: str
    base = ""
    """The node that the user's path names: not the root if that path leads into a store."""

    @abstractmethod
    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        """None if there is no group at `path`."""

    @abstractmethod
    def variable(self, path: str) -> Variable | None: ...

    @abstractmethod
    def variables(self, group: str) -> list[Variable]:
        """Every array below a group."""

    @abstractmethod
    def dimensions(self, variable: Variable) -> list[tuple[str | None, str | None]]:
        """For each axis, its name and the path where its labels would be."""

    @abstractmethod
    def raw(self, variable: Variable) -> Array:
        """The values as stored. Its `read` always fills `out`, and casts to any type that `out` has."""

    @abstractmethod
    def loader(self, variable: Variable) -> Callable[[], NDArray[Any]]:
        """A picklable call that reads a small array whole, even after this tree is closed."""

    def dataset_name(self, path: str) -> str:
        """What the user would give as `dataset` for `path`."""
        return "" if path == self.base else path.removeprefix(posixpath.join(self.base, ""))

    def describe(self, path: str) -> str:
        return f"{self.name}:{dataset}" if (dataset := self.dataset_name(path)) else self.name


def kind_of(dtype: np.dtype[Any]) -> str:
    return REAL if dtype.kind in "biuf" else _KINDS.get(dtype.kind, "object")


def sparse_variable(path: str, attrs: Mapping[str, Any]) -> Variable | None:
    """The sparse matrix that a group stands for, as MATLAB and AnnData write them."""
    if "MATLAB_sparse" in attrs or text(attrs.get("encoding-type")) in ("csr_matrix", "csc_matrix"):
        return Variable(path, (), "sparse", attrs)
    return None


def plain(value: Any) -> Any:
    """An attribute as Python text, numbers and lists. netCDF and MATLAB wrap single values in arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def text(value: Any) -> str:
    """An attribute that should be text; empty if it is not."""
    value = plain(value)
    return value if isinstance(value, str) else ""
