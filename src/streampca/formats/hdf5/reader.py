"""Opening HDF5 and the formats built on it (NWB, netCDF-4, MINC 2, MATLAB v7.3) as a tree for `conventions`."""

import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.errors import DataError, UsageError
from streampca.formats import conventions
from streampca.formats.base import Array, decoded_dtype
from streampca.formats.conventions import matlab
from streampca.formats.conventions.tree import (
    REAL,
    Placement,
    Tree,
    TreeVariable,
    as_path,
    as_text,
    kind_of,
    sparse_variable,
    text,
)
from streampca.formats.hdf5.array import Hdf5Array
from streampca.formats.hdf5.file import Hdf5File, OpenHdf5File, link_name, lookup
from streampca.formats.hdf5.storage import filter_ids, load_plugins
from streampca.formats.hdf5.virtual import open_sources

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def open_file(path: str, dataset: str | None) -> Array:
    """Open the array `dataset`, or the only plausible one in that group or in the file."""
    return _open(Hdf5File(path), dataset or "")


def list_arrays(path: str) -> list[Array]:
    """Open every array of real numbers in the file."""
    file = Hdf5File(path)
    with file.open() as handle:
        return conventions.list_arrays(_Hdf5Tree(file, handle), "")


def wrap(dataset: h5py.Dataset | h5py.Group) -> Array:
    """Wrap a dataset that the user has open, or the only plausible one in a group."""
    if not isinstance(dataset, h5py.Dataset | h5py.Group):
        raise UsageError(f"the data is of type {type(dataset).__name__}: pass the h5py Dataset itself")
    if not dataset:
        raise DataError("the HDF5 dataset has been closed. Keep its file open, or give the file's path")
    if dataset.name is None:
        raise UsageError("the HDF5 dataset has no name. Link it into its file first")
    return _open(OpenHdf5File(dataset.file), dataset.name)


def _open(file: Hdf5File, path: bytes | str) -> Array:
    with file.open() as handle:
        return conventions.open_array(_Hdf5Tree(file, handle), as_path(path))


class _Hdf5Tree(Tree):
    """The groups, datasets and attributes of an open HDF5 file. Each is looked up only once."""

    is_hdf5 = True

    def __init__(self, file: Hdf5File, handle: h5py.File) -> None:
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
        """Return the node at `path`, or None. h5py's `get` would take a damaged object for an absent one."""
        parent = self._node(posixpath.dirname(path))
        if not isinstance(parent, h5py.Group) or not (name := link_name(parent, posixpath.basename(path))):
            return None
        try:
            return parent[name]
        except (KeyError, UnicodeDecodeError) as error:  # the second if HDF5's message quotes a Latin-1 name
            kind = parent.id.links.get_info(name).type
            if kind == h5py.h5l.TYPE_EXTERNAL:
                target = ":".join(map(as_text, parent.id.links.get_val(name)))
                raise DataError(
                    f"{self.describe(path)} is a link to {target}, which cannot be opened. "
                    "Put that file beside this one, or name another array with --dataset"
                ) from error
            if kind == h5py.h5l.TYPE_SOFT:
                return None
            raise

    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        return self._attrs(path) if isinstance(self._node(path), h5py.Group) else None

    def variable(self, path: str) -> TreeVariable | None:
        node = self._node(path)
        if not isinstance(node, h5py.Dataset):
            return sparse_variable(path, self._attrs(path)) if isinstance(node, h5py.Group) else None
        attrs = self._attrs(path)
        if _is_bare_dimension(attrs):
            return None
        return TreeVariable(path, node.shape or (), matlab.disguised_kind(attrs) or _kind(node), attrs)

    def variables(self, group: str) -> list[TreeVariable]:
        return list(self._walk(group, {self._node(group).id}))

    def _walk(self, group: str, seen: set[Any]) -> Iterator[TreeVariable]:
        """Yield each array below `group` once, whatever its names. h5py's `visit` would skip links to other files."""
        node = self._node(group)
        for name in node.id:
            path = posixpath.join(group, as_text(name))
            if name == b"data" and "neurodata_type" in self._attrs(group) and (shared := self.variable(path)):
                yield shared  # two NWB series are two, even if one links to the other's values
            elif matlab.is_internal(path) or node.id.links.get_info(name).type == h5py.h5l.TYPE_SOFT:
                continue
            elif (child := self._node(path)).id not in seen:
                seen.add(child.id)
                if variable := self.variable(path):
                    yield variable
                elif isinstance(child, h5py.Group):
                    yield from self._walk(path, seen)

    def dimensions(self, variable: TreeVariable) -> list[tuple[str | None, str | None]]:
        if len(variable.shape) == 1 and text(variable.attrs.get("CLASS")) == "DIMENSION_SCALE":
            return [(variable.basename, variable.path)]
        if "DIMENSION_LIST" not in variable.attrs and "DIMENSION_LABELS" not in variable.attrs:
            return [(None, None)] * len(variable.shape)
        found = []
        listed = np.ravel(variable.attrs.get("DIMENSION_LABELS", []))
        for axis, scale in enumerate(_scales_of(self._node(variable.path))):
            name, path = text(listed[axis]) if axis < len(listed) else "", as_path(scale.name or "") if scale else ""
            found.append((name or posixpath.basename(path) or None, self._path_of_scale(variable, scale, path)))
        return found

    def _path_of_scale(self, variable: TreeVariable, scale: h5py.Dataset | None, path: str) -> str | None:
        """Return the path in this file to a dimension scale, whose own `path` may be in an externally linked file."""
        if not scale or not path or scale.id.fileno == self.handle.id.fileno:
            return path or None
        beside = variable.sibling(posixpath.basename(path))
        return beside if self._node(beside) == scale else None

    def is_netcdf(self, variable: TreeVariable) -> bool:
        node = self._node(variable.path)
        if node.id.fileno != self.handle.id.fileno:  # the root that counts is that of the file behind the link
            other = _Hdf5Tree(self.file, node.file)
            other._nodes[variable.path] = node
            return other.is_netcdf(variable)
        if super().is_netcdf(variable):
            return True
        scales = _scales_of(node) if "DIMENSION_LIST" in variable.attrs else []
        return any(scale and _is_netcdf_dimension(scale) for scale in scales)

    def full_shape(self, variable: TreeVariable) -> Shape:
        node = self._node(variable.path)
        return _netcdf_shape(node) if None in node.maxshape and self.is_netcdf(variable) else variable.shape

    def sources(self, variable: TreeVariable) -> Iterator[tuple[Tree, TreeVariable, np.dtype[Any], Placement]]:
        name = self.describe(variable.path)
        for dataset, mapping, _ in open_sources(name, self._node(variable.path)):
            tree = _Hdf5Tree(OpenHdf5File(dataset.file), dataset.file)
            if (source := tree.variable(as_path(dataset.name))) and source.kind == REAL:
                yield tree, source, decoded_dtype(dataset.dtype, name), mapping.placement(variable.shape, source.shape)

    def raw(self, variable: TreeVariable) -> Array:
        path = variable.path
        return Hdf5Array(self.file, path, self.handle, self._node(path), self.describe(path))

    def loader(self, variable: TreeVariable) -> Callable[[], NDArray[Any]]:
        return functools.partial(_load, self.file, variable.path)


class _Attributes(Mapping[str, Any]):
    """A node's attributes, read once, on demand. The conventions mostly ask for absent ones, at which h5py is slow."""

    def __init__(self, node: h5py.HLObject) -> None:
        self.attrs = node.attrs
        self.names = {as_text(name): name for name in self.attrs} if len(self.attrs) else {}
        self._values: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            try:
                self._values[key] = self.attrs[self.names[key]]
            except TypeError:  # NumPy has no such type
                return None
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _kind(dataset: h5py.Dataset) -> str:
    """Return `REAL`, or the word by which messages say what else the dataset holds."""
    if dataset.shape is None:
        return "empty"
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):  # NumPy has no such type
        return "opaque"
    if dtype.names == ("real", "imag"):
        return "complex"
    return "text" if h5py.check_string_dtype(dtype) else kind_of(dtype)


def _load(file: Hdf5File, path: str) -> NDArray[Any]:
    """Open the file again and read a small dataset whole."""
    with file.open() as handle:
        if (dataset := lookup(handle, path)) is None:
            raise DataError(f"{file.name}:{path} was removed after it was opened. Run again when the file is at rest")
        load_plugins(f"{file.name}:{path}", filter_ids(dataset))
        return np.asarray(dataset[()])


def _is_bare_dimension(attrs: Mapping[str, Any]) -> bool:
    """Whether a dataset only stands for a netCDF dimension, and has no values."""
    return text(attrs.get("NAME")).startswith(_BARE_DIMENSION)


def _is_netcdf_dimension(scale: h5py.Dataset) -> bool:
    return "_Netcdf4Dimid" in scale.attrs or _is_bare_dimension(scale.attrs)


def _scales_of(dataset: h5py.Dataset) -> list[h5py.Dataset | None]:
    """Return the first dimension scale of each axis: the dataset that names and labels it.

    It is None where there is none, and also where it was deleted, or left behind when the dataset was copied.
    """
    if dataset.ndim == 1 and dataset.is_scale:
        return [dataset]
    listed = dataset.attrs.get("DIMENSION_LIST")
    if not isinstance(listed, np.ndarray) or listed.shape != (dataset.ndim,):
        return [None] * dataset.ndim
    followed = ((_dereference(dataset, reference) for reference in np.ravel(references)) for references in listed)
    return [next((scale for scale in scales if scale and scale.is_scale), None) for scales in followed]


def _netcdf_shape(dataset: h5py.Dataset) -> Shape:
    """Return the shape that netCDF gives a variable: an unlimited dimension is as long as its longest variable."""
    shape = list(dataset.shape)
    for axis, scale in enumerate(_scales_of(dataset)):
        if scale and dataset.maxshape[axis] is None:
            users = [
                (_dereference(scale, reference), along) for reference, along in scale.attrs.get("REFERENCE_LIST", ())
            ]
            if not _is_bare_dimension(scale.attrs):
                users.append((scale, 0))
            shape[axis] = max(
                [shape[axis], *(user.shape[along] for user, along in users if user and along < user.ndim)]
            )
    return tuple(shape)


def _dereference(holder: h5py.Dataset, reference: object) -> h5py.Dataset | None:
    """Return the dataset that a reference leads to, or None. It is an address, which means nothing in a copied file."""
    if not isinstance(reference, h5py.Reference) or not reference:
        return None
    try:
        found = h5py.h5r.dereference(reference, holder.id)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
    return h5py.Dataset(found) if isinstance(found, h5py.h5d.DatasetID) else None
