"""The variables and groups of netCDF4 and h5netcdf, read as their file is read by its path."""

import contextlib
import functools
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.errors import DataError
from streampca.formats import conventions
from streampca.formats.base import Array
from streampca.formats.conventions.tree import Tree, TreeVariable, kind_of
from streampca.formats.hdf5 import reader
from streampca.formats.objects import numpy_array
from streampca.formats.objects.adapters import LazyArray
from streampca.system.files import is_open_only_for_reading

_netcdf_lock = threading.RLock()  # netCDF is not thread safe


def wrap(data: Any) -> Array:
    """Wrap a variable, or the only plausible one in a group or a file."""
    if any(kind.__module__.startswith("h5netcdf") for kind in type(data).__mro__):
        return _wrap_h5netcdf(data)
    is_variable = not hasattr(type(data), "variables")
    if is_variable and not hasattr(type(data), "group"):  # one of an MFDataset, which only the library can join
        return numpy_array.wrap(data[...])
    with _netcdf_lock:
        root = group = data.group() if is_variable else data
        while root.parent is not None:
            root = root.parent
        if not root.isopen():
            raise DataError("the netCDF file has been closed. Keep it open, or give its path")
        path = posixpath.join(group.path, data.name if is_variable else "").strip("/")
        if root.disk_format == "HDF5" and is_open_only_for_reading(root.filepath()):
            # A variable that has the name of a dimension, without being its coordinate, is stored under another.
            is_renamed = is_variable and data.name in group.dimensions and data.dimensions[:1] != (data.name,)
            stored = posixpath.join(group.path, f"_nc4_non_coord_{data.name}") if is_renamed else path
            return reader.open_file(root.filepath(), stored)
        return conventions.open_array(_NetcdfTree(root), path)


def _wrap_h5netcdf(data: Any) -> Array:
    try:
        held = data._h5group if hasattr(type(data), "variables") else data._h5ds
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError("the h5netcdf object is not a variable of an open file. Pass one, or give the path") from error
    return reader.wrap(held)


class _NetcdfTree(Tree):
    """A file that only the netCDF library can read: netCDF-3, one in memory, or one that it is writing."""

    def __init__(self, root: Any) -> None:
        self.name, self._root = root.filepath(), root

    def _node(self, path: str) -> Any:
        try:
            return self._root[path] if path else self._root
        except (IndexError, KeyError):
            return None

    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        node = self._node(path)
        return _attributes(node) if hasattr(type(node), "variables") else None

    def variable(self, path: str) -> TreeVariable | None:
        if (node := self._node(path)) is None or hasattr(type(node), "variables"):
            return None
        is_ragged = node.dtype is not str and type(node.datatype).__name__ == "VLType"
        return TreeVariable(
            path, node.shape, "ragged" if is_ragged else kind_of(np.dtype(node.dtype)), _attributes(node)
        )

    def variables(self, group: str) -> list[TreeVariable]:
        node = self._node(group)
        own = [variable for name in node.variables if (variable := self.variable(posixpath.join(group, name)))]
        return own + [variable for name in node.groups for variable in self.variables(posixpath.join(group, name))]

    def dimensions(self, variable: TreeVariable) -> list[tuple[str | None, str | None]]:
        dimensions = self._node(variable.path).get_dims()
        return [(each.name, posixpath.join(each.group().path, each.name).strip("/")) for each in dimensions]

    def is_netcdf(self, variable: TreeVariable) -> bool:
        return True

    def raw(self, variable: TreeVariable) -> Array:
        node = self._node(variable.path)
        chunking = node.chunking()
        steps = chunking if isinstance(chunking, list) else [1] * node.ndim
        chunks = tuple(max(1, min(pair)) for pair in zip(steps, node.shape, strict=True))
        name = self.describe(variable.path)
        return LazyArray(
            _UndecodedVariable(node), name, node.dtype, chunks, tuple(range(node.ndim)), cost=costs.READ_BY_LIBRARY
        )

    def loader(self, variable: TreeVariable) -> Callable[[], NDArray[Any]]:
        return functools.partial(np.asarray, _UndecodedVariable(self._node(variable.path))[...])


def _attributes(node: Any) -> dict[str, Any]:
    return {key: node.getncattr(key) for key in node.ncattrs()}


class _UndecodedVariable:
    """The values of a variable before the library masks and scales them. Pickling it copies the values."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape = variable, variable.shape

    def __getitem__(self, index: Any) -> Any:
        with _netcdf_lock, self._undecoded():
            return self._variable[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[...],)

    @contextlib.contextmanager
    def _undecoded(self) -> Iterator[None]:
        mask, scale = self._variable.mask, self._variable.scale
        self._variable.set_auto_maskandscale(False)
        try:
            yield
        finally:
            self._variable.set_auto_mask(mask)
            self._variable.set_auto_scale(scale)
