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
class TreeVariable:
    """An array of any type in a tree, described but not opened. Paths have no leading slash; the root's is empty."""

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
        """Return the path of `name` in the same group."""
        return posixpath.join(self.group, name)


@dataclass(frozen=True)
class Placement:
    """Where the values of a source lie in a virtual dataset: the indices along each axis of either."""

    virtual: tuple[range, ...] | None
    """The indices in the virtual dataset. None unless they are evenly spaced."""
    source: tuple[range, ...] | None
    """The indices in the source. None unless both pick the same shape, apart from axes of length 1."""

    def paired_axes(self) -> list[tuple[int, int]]:
        """Pair each axis of the virtual dataset that has more than one index picked with the source's axis."""
        long = ([axis for axis, side in enumerate(sides or ()) if len(side) != 1] for sides in astuple(self))
        return list(zip(*long, strict=True))


class Tree(ABC):
    """A hierarchy of groups, arrays and attributes. HDF5, Zarr and netCDF each have one, and share the conventions."""

    name: str
    base = ""
    """The node that the user's path names: not the root if that path leads into a store."""
    is_hdf5 = False

    @abstractmethod
    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        """Return the attributes of the group at `path`, or None if there is no group there."""

    @abstractmethod
    def variable(self, path: str) -> TreeVariable | None:
        """Return the array at `path`, or None if there is no array there."""

    @abstractmethod
    def variables(self, group: str) -> list[TreeVariable]:
        """Return every array below a group, at any depth."""

    @abstractmethod
    def dimensions(self, variable: TreeVariable) -> list[tuple[str | None, str | None]]:
        """Return, for each axis, its name and the path where its labels would be."""

    @abstractmethod
    def raw(self, variable: TreeVariable) -> Array:
        """Open the values as stored. The array's `read` always fills `out`, and casts to any type that `out` has."""

    @abstractmethod
    def loader(self, variable: TreeVariable) -> Callable[[], NDArray[Any]]:
        """Return a picklable function that reads a small array whole, even after this tree is closed."""

    def is_netcdf(self, variable: TreeVariable) -> bool:
        """Whether netCDF wrote the variable, so that its type's default fill value means a missing value."""
        marks = (*variable.attrs, *(self.group_attrs("") or {}))
        return any(key.lower().startswith(_NETCDF_MARKS) for key in marks)

    def full_shape(self, variable: TreeVariable) -> Shape:
        """Return the variable's shape, counting the records that only others along the same dimension have."""
        return variable.shape

    def sources(self, variable: TreeVariable) -> Iterator[tuple["Tree", TreeVariable, np.dtype[Any], Placement]]:
        """Yield the tree, variable, stored type and placement of each source of a virtual dataset.

        Each tree is open only until the next is yielded.
        """
        return iter(())

    def dataset_name(self, path: str) -> str:
        """Return what the user would give as `dataset` for `path`."""
        return "" if path == self.base else path.removeprefix(posixpath.join(self.base, ""))

    def describe(self, path: str) -> str:
        """Return what messages call the node at `path`."""
        return f"{self.name}:{dataset}" if (dataset := self.dataset_name(path)) else self.name


def kind_of(dtype: np.dtype[Any]) -> str:
    """Return `REAL`, or the word by which messages say what else a type holds."""
    return REAL if dtype.kind in "biuf" else _KINDS.get(dtype.kind, "object")


def sparse_variable(path: str, attrs: Mapping[str, Any]) -> TreeVariable | None:
    """Describe a group that stands for a sparse matrix, as MATLAB and AnnData write them. None for any other."""
    if "MATLAB_sparse" in attrs or text(attrs.get("encoding-type")) in ("csr_matrix", "csc_matrix"):
        return TreeVariable(path, (), "sparse", attrs)
    return None


def python_value(value: Any) -> Any:
    """Convert an attribute to Python text, numbers and lists. netCDF and MATLAB wrap single values in arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return [python_value(item) for item in value]
    return as_text(value) if isinstance(value, bytes | str) else value


def as_text(name: bytes | str) -> str:
    """Decode a name as UTF-8, or else as Latin-1.

    h5py and the command line pass on bytes that are not UTF-8 as surrogates, which cannot be printed.
    """
    try:
        encoded = name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a pair, which JSON allows
        return str(name).encode(errors="replace").decode()
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded.decode("latin-1")


def as_path(path: bytes | str) -> str:
    """Spell a path as a tree does. Each of its parts may have its own encoding."""
    parts = path.split(b"/") if isinstance(path, bytes) else path.split("/")
    return "/".join(as_text(part) for part in parts if part)


def text(value: Any) -> str:
    """Return an attribute as text, or an empty string if it is anything else."""
    value = python_value(value)
    return value if isinstance(value, str) else ""
