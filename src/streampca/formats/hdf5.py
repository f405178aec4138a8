"""HDF5, and the formats built on it: NWB, netCDF-4 and MATLAB v7.3."""

import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, UsageError
from streampca.formats import conventions
from streampca.formats.base import Array
from streampca.formats.conventions import matlab
from streampca.formats.conventions.tree import Tree, Variable, kind_of, sparse_variable, text
from streampca.formats.hdf5_array import Hdf5Array
from streampca.formats.hdf5_file import File, LiveFile
from streampca.formats.hdf5_layout import filter_ids, load_plugins

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def open_file(path: str, dataset: str | None) -> Array:
    """The array `dataset`, or the only plausible one in that group or in the file."""
    return _open(File(path), dataset or "")


def list_arrays(path: str) -> list[Array]:
    """Every array of real numbers in the file."""
    file = File(path)
    with file.open() as handle:
        return conventions.list_arrays(_Hdf5Tree(file, handle), "")


def wrap(dataset: h5py.Dataset | h5py.Group) -> Array:
    """A dataset that the user has open, or the only plausible one in a group."""
    if not dataset:
        raise DataError("the HDF5 dataset has been closed. Keep its file open, or give the file's path")
    if dataset.name is None:
        raise UsageError("the HDF5 dataset has no name. Link it into its file first")
    return _open(LiveFile(dataset.file), dataset.name)


def _open(file: File, path: str) -> Array:
    with file.open() as handle:
        return conventions.open_array(_Hdf5Tree(file, handle), path.strip("/"))


class _Hdf5Tree(Tree):
    def __init__(self, file: File, handle: h5py.File) -> None:
        self.name, self.file, self.handle = file.name, file, handle
        self._nodes: dict[str, Any] = {}
        self._attributes: dict[str, _Attributes] = {}

    def _node(self, path: str) -> Any:
        if path not in self._nodes:
            self._nodes[path] = self._follow(path) if path else self.handle["/"]
        return self._nodes[path]

    def _attrs(self, path: str) -> "_Attributes":
        if path not in self._attributes:
            self._attributes[path] = _Attributes(self._node(path))
        return self._attributes[path]

    def _follow(self, path: str) -> Any:
        """Not `get`, which takes a damaged object for an absent one."""
        parent, name = self._node(posixpath.dirname(path)), posixpath.basename(path)
        if not isinstance(parent, h5py.Group) or not name or not parent.id.links.exists(name.encode()):
            return None
        try:
            return parent[name]
        except KeyError as error:
            link = parent.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise DataError(
                    f"{self.describe(path)} is a link to {link.filename}:{link.path}, which cannot be opened. "
                    "Put that file beside this one, or name another array with --dataset"
                ) from error
            if isinstance(link, h5py.SoftLink):
                return None
            raise

    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        return self._attrs(path) if isinstance(self._node(path), h5py.Group) else None

    def variable(self, path: str) -> Variable | None:
        node = self._node(path)
        if not isinstance(node, h5py.Dataset):
            return sparse_variable(path, self._attrs(path)) if isinstance(node, h5py.Group) else None
        attrs = self._attrs(path)
        if text(attrs.get("NAME")).startswith(_BARE_DIMENSION):
            return None
        return Variable(path, node.shape or (), matlab.disguised_kind(attrs) or _kind(node), attrs)

    def variables(self, group: str) -> list[Variable]:
        return list(self._walk(group, {self._node(group).id}))

    def _walk(self, group: str, seen: set[Any]) -> Iterator[Variable]:
        """Not `visit`, which passes over links to other files. What has several names is met once."""
        node = self._node(group)
        for name in node:
            path = posixpath.join(group, name)
            if matlab.is_internal(path) or node.id.links.get_info(name.encode()).type == h5py.h5l.TYPE_SOFT:
                continue
            if (child := self._node(path)).id not in seen:
                seen.add(child.id)
                if variable := self.variable(path):
                    yield variable
                elif isinstance(child, h5py.Group):
                    yield from self._walk(path, seen)

    def dimensions(self, variable: Variable) -> list[tuple[str | None, str | None]]:
        if len(variable.shape) == 1 and text(variable.attrs.get("CLASS")) == "DIMENSION_SCALE":
            return [(variable.basename, variable.path)]
        if "DIMENSION_LIST" not in variable.attrs and "DIMENSION_LABELS" not in variable.attrs:
            return [(None, None)] * len(variable.shape)
        found = []
        dataset = self._node(variable.path)
        labels = [text(label) for label in variable.attrs.get("DIMENSION_LABELS", [])]
        for axis, dimension in enumerate(dataset.dims):
            path = (dimension[0].name or "").strip("/") if len(dimension) else ""
            name = labels[axis] if axis < len(labels) else ""
            here = dataset.id.fileno == self.handle.id.fileno  # behind an external link, paths are another file's
            found.append((name or posixpath.basename(path) or None, path if path and here else None))
        return found

    def raw(self, variable: Variable) -> Array:
        path = variable.path
        return Hdf5Array(self.file, path, self.handle, self._node(path), self.describe(path))

    def loader(self, variable: Variable) -> Callable[[], NDArray[Any]]:
        return functools.partial(_load, self.file, variable.path)


class _Attributes(Mapping[str, Any]):
    """Read on demand. Most keys that the conventions ask for are absent, which h5py is slow to say."""

    def __init__(self, node: h5py.HLObject) -> None:
        self.attrs = node.attrs
        self.names = list(self.attrs) if len(self.attrs) else []

    def __getitem__(self, key: str) -> Any:
        if key not in self.names:
            raise KeyError(key)
        return self.attrs[key]

    def __contains__(self, key: object) -> bool:
        return key in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _kind(dataset: h5py.Dataset) -> str:
    if dataset.shape is None:
        return "empty"
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):  # NumPy has no such type
        return "opaque"
    if dtype.names == ("real", "imag"):
        return "complex"
    return "text" if h5py.check_string_dtype(dtype) else kind_of(dtype)


def _load(file: File, path: str) -> NDArray[Any]:
    with file.open() as handle:
        load_plugins(f"{file.name}:{path}", filter_ids(handle[path]))
        return np.asarray(handle[path][()])
