"""What the conventions see of an HDF5 file or a Zarr store: groups, arrays and their attributes."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.formats.base import Array

REAL = "real"
_NETCDF_MARKS = ("_ncproperties", "_nczarr_", "_netcdf4", "_nc3_strict")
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


@dataclass(frozen=True)
class Placement:
    """Where the values of a source lie in a virtual dataset: the indices along each axis of either."""

    virtual: tuple[range, ...] | None
    """None unless they are evenly spaced."""
    source: tuple[range, ...] | None
    """None unless both pick the same shape, apart from axes of length 1."""

    def paired_axes(self) -> list[tuple[int, int]]:
        """Each axis of the virtual dataset along which more than one index is picked, with the source's own."""
        long = ([axis for axis, side in enumerate(sides or ()) if len(side) != 1] for sides in astuple(self))
        return list(zip(*long, strict=True))


class Tree(ABC):
    name: str
    base = ""
    """The node that the user's path names: not the root if that path leads into a store."""
    is_hdf5 = False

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

    def is_netcdf(self, variable: Variable) -> bool:
        """Whether netCDF wrote it, so that its type's default fill value is missing."""
        marks = (*variable.attrs, *(self.group_attrs("") or {}))
        return any(key.lower().startswith(_NETCDF_MARKS) for key in marks)

    def full_shape(self, variable: Variable) -> Shape:
        """Its shape with the records that it lacks, and that other variables along the same dimension have."""
        return variable.shape

    def sources(self, variable: Variable) -> Iterator[tuple["Tree", Variable, np.dtype[Any], Placement]]:
        """What a virtual dataset is made of, with each stored type. A tree is open until the next is yielded."""
        return iter(())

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


def python_value(value: Any) -> Any:
    """An attribute as Python text, numbers and lists. netCDF and MATLAB wrap single values in arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return [python_value(item) for item in value]
    return as_text(value) if isinstance(value, bytes | str) else value


def as_text(name: bytes | str) -> str:
    """UTF-8, or else Latin-1. h5py and the command line pass on such bytes as surrogates, which cannot be printed."""
    try:
        encoded = name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a pair, which JSON allows
        return str(name).encode(errors="replace").decode()
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded.decode("latin-1")


def as_path(path: bytes | str) -> str:
    """A path as a tree spells it. Each of its parts may have its own encoding."""
    parts = path.split(b"/") if isinstance(path, bytes) else path.split("/")
    return "/".join(as_text(part) for part in parts if part)


def text(value: Any) -> str:
    """An attribute that should be text; empty if it is not."""
    value = python_value(value)
    return value if isinstance(value, str) else ""
