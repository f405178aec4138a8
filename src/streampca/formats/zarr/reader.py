"""Zarr versions 2 and 3, in a folder or at a URL, as plain arrays, xarray datasets or OME images."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray
from zarr.abc.store import Store as LibraryStore
from zarr.storage import LocalStore

from streampca.boxes import whole
from streampca.errors import DataError, InputNotFoundError, StreamPCAError, UsageError
from streampca.formats import conventions
from streampca.formats.base import Array, allocate
from streampca.formats.chunked.chunks import damaged
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable, sparse_variable
from streampca.formats.urls import is_url, public
from streampca.formats.zarr import nczarr
from streampca.formats.zarr.array import LibraryArray, ZarrArray
from streampca.formats.zarr.metadata import MALFORMED, Node, consolidated_paths, read_node
from streampca.formats.zarr.stores import FolderStore, RejectedError, Store, UrlStore

_MOST_LINKS = 16
"""How many links in a row are followed, so that a loop of them ends."""


def open_file(path: str, dataset: str | None) -> Array:
    """Open the array `dataset`, or the only plausible one in that group or in the store. `path` may be a URL."""
    tree = _tree_at(path)
    return conventions.open_array(tree, posixpath.join(tree.base, (dataset or "").strip("/")).rstrip("/"))


def list_arrays(path: str) -> list[Array]:
    """Open every array of real numbers in the store."""
    tree = _tree_at(path)
    return conventions.list_arrays(tree, tree.base)


def wrap(dataset: Any) -> Array:
    """Open a `zarr.Array`, or the only plausible array of a `zarr.Group` or a store."""
    if isinstance(dataset, LibraryStore):
        store, path = dataset, ""
    elif hasattr(dataset, "store") and hasattr(dataset, "path"):
        store, path = dataset.store, dataset.path
    else:
        raise DataError(f"a Zarr {type(dataset).__name__} is not an array: give a zarr.Array or a zarr.Group")
    ours = FolderStore(str(store.root), str(store.root)) if type(store) is LocalStore else Store(store)
    tree = _ZarrTree(*_outermost_group(ours))
    return conventions.open_array(tree, posixpath.join(tree.base, path).rstrip("/"))


def _tree_at(path: str) -> "_ZarrTree":
    if is_url(path):
        tree = _ZarrTree(*_outermost_group(UrlStore(path)))
        if tree.node(tree.base) is None:
            raise tree.store.forbidden or InputNotFoundError(
                f"{tree.name}: there is no Zarr array or group at this address. Check the URL. "
                "Only Zarr is read by URL, so download any other file first"
            )
        return tree
    if not os.path.exists(path):
        raise InputNotFoundError(f"{path} does not exist. Check the path")
    tree = _ZarrTree(*_outermost_group(FolderStore(path, path)))
    if not os.path.isdir(path) or (tree.node(tree.base) is None and not tree.variables(tree.base)):
        raise DataError(f"{path} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. Check the path")
    return tree


def _outermost_group(store: Store) -> tuple[Store, str]:
    """Return the outermost group around `store` and the path from there, since groups give axes, labels and scaling."""
    path = ""
    while (parent := store.parent()) and _is_group(parent[0]):
        store, path = parent[0], posixpath.join(parent[1], path).rstrip("/")
    return store, path


def _is_group(store: Store) -> bool:
    """Whether a group is at the root. What lies outside a store may be closed to us, or be any web page."""
    for name in ("zarr.json", ".zgroup"):
        with suppress(RejectedError):
            if (text := store.read(name)) is not None and (store.seekable or b'"zarr_format"' in text):
                return True
    return False


class _ZarrTree(Tree):
    """The groups and arrays of a Zarr store, as the conventions see them."""

    def __init__(self, store: Store, base: str = "") -> None:
        self.name, self.store, self.base = store.name, store, base
        self._nodes: dict[str, Node | None] = {}

    def node(self, path: str, hops: int = 0) -> Node | None:
        """Return the group or array at `path`, or what a link there leads to. `hops` counts the links so far."""
        if path not in self._nodes:
            self._nodes[path] = read_node(self.store, path)
        return self._nodes[path] or self._follow_link(path, hops)

    def _links(self, group: str) -> dict[str, Mapping[str, Any]]:
        """Return a group's links by name. Zarr has no links, so NWB's writer keeps them in the attributes."""
        attrs = node.attrs if (node := self.node(group)) else {}
        links = attrs.get("_LINKS") or attrs.get("zarr_link")
        return {str(link.get("name")): link for link in links if isinstance(link, dict)} if type(links) is list else {}

    def _follow_link(self, path: str, hops: int) -> Node | None:
        group, name = posixpath.split(path)
        if not path or hops > _MOST_LINKS or not (link := self._links(group).get(name)):
            return None
        groups = ((top, self.group_attrs(top) or {}) for top in _upwards(group))
        root, attrs = next((found for found in groups if found[1].get("neurodata_type") == "NWBFile"), ("", {}))
        if link.get("source") in (".", None) or link.get("source_object_id", "") == attrs.get("object_id"):
            return self.node(posixpath.join(root, str(link.get("path")).strip("/")), hops + 1)
        if name != "data":  # any other link only describes the values, and can be done without
            return None
        raise DataError(
            f"{self.describe(path)} is a link to {link.get('path')} in another store, {public(str(link['source']))}. "
            "Give that store, or name another array with --dataset"
        )

    def group_attrs(self, path: str) -> Mapping[str, Any] | None:
        if node := self.node(path):
            return None if node.is_array else node.attrs
        return {} if path == self.base or self.store.folders(path) else None  # some writers leave groups implicit

    def variable(self, path: str) -> TreeVariable | None:
        if (node := self.node(path)) is None:
            return None
        with self._parsing(node):
            if not node.is_array:
                return sparse_variable(path, node.attrs)
            return TreeVariable(path, node.shape, node.kind, node.cf_attrs())

    def variables(self, group: str) -> list[TreeVariable]:
        """List the arrays below `group`. Only its own links count: others would list their targets twice."""
        linked = "data" in self._links(group) and self.variable(posixpath.join(group, "data"))
        return [linked, *self._walk(group)] if linked else self._walk(group)

    def _walk(self, group: str, depth: int = 0) -> list[TreeVariable]:
        """List the arrays below `group`. `depth` counts the folders in a row that had no metadata."""
        names = self.store.folders(group)
        if names is None:
            return self._consolidated(group)
        if "data" in self._links(group):  # refused if it leads elsewhere, or another series would be taken silently
            self.node(posixpath.join(group, "data"))
        found = []
        for path in (posixpath.join(group, name) for name in names):
            if variable := self.variable(path):
                found.append(variable)
            elif self.node(path):
                found += self._walk(path)
            elif depth < 2:  # a folder with no metadata may be a group, but may also be any large tree of files
                found += self._walk(path, depth + 1)
        return found

    def _consolidated(self, group: str) -> list[TreeVariable]:
        """List the arrays below `group` from the nearest consolidated metadata, where the store cannot be listed."""
        for top in _upwards(group):
            if node := self.node(top):
                with self._parsing(node):
                    names = consolidated_paths(self.store, top, node)
                if names is not None:
                    paths = (posixpath.join(top, name) for name in sorted(names))
                    below = (path for path in paths if path.startswith(posixpath.join(group, "")))
                    return [variable for path in below if (variable := self.variable(path))]
        raise UsageError(
            f"{self.describe(group)} cannot be listed, and has no consolidated metadata. Name an array with --dataset"
        )

    def dimensions(self, variable: TreeVariable) -> list[tuple[str | None, str | None]]:
        node = self._array(variable)
        if references := nczarr.dimension_references(node.document, node.attrs, len(variable.shape)):
            root = next((top for top in _upwards(variable.group) if self._is_netcdf_root(top)), "")
            return [(posixpath.basename(path), posixpath.join(root, path)) for path in references]
        names = node.dimension_names
        return [(name, variable.sibling(name) if name and variable.path and _is_key(name) else None) for name in names]

    def is_netcdf(self, variable: TreeVariable) -> bool:
        node = self._array(variable)
        return nczarr.wrote(node.document, node.attrs) or super().is_netcdf(variable)

    def _is_netcdf_root(self, group: str) -> bool:
        return (node := self.node(group)) is not None and nczarr.is_root(node.document, node.attrs)

    def raw(self, variable: TreeVariable) -> Array:
        node = self._array(variable)
        with self._parsing(node):
            array = ZarrArray(self.store, node, self.describe(variable.path), self.dataset_name(variable.path) or None)
        # We write every chunk, so in our own stores one that is absent does not stand for the fill value.
        if "streampca" in (self.group_attrs(posixpath.dirname(variable.path)) or {}) and array.stored_chunks():
            raise DataError(
                f"{array.header.name} has lost some of its chunks. Restore it from a copy, or make it again"
            )
        return array

    def loader(self, variable: TreeVariable) -> Callable[[], NDArray[Any]]:
        if variable.kind == REAL and variable.shape:
            return functools.partial(_load_numbers, self.raw(variable))
        return LibraryArray(self.store, self._array(variable), self.describe(variable.path)).read_all

    def _array(self, variable: TreeVariable) -> Node:
        node = self.node(variable.path)
        assert node
        return node

    @contextmanager
    def _parsing(self, node: Node) -> Iterator[None]:
        """Report what goes wrong in the block as damage to the metadata of `node`."""
        try:
            yield
        except StreamPCAError:
            raise
        except MALFORMED as error:
            raise damaged(self.name, node.key, f"it is not valid Zarr metadata ({error!r})") from error


def _upwards(path: str) -> Iterator[str]:
    """Yield `path`, and then each group above it."""
    yield path
    while path:
        yield (path := posixpath.dirname(path))


def _is_key(name: str) -> bool:
    """Whether the name of a dimension could also be that of an array beside it."""
    return "/" not in name and name.strip(".") != "" and name.isprintable()


def _load_numbers(array: Array) -> NDArray[Any]:
    return array.read(whole(array.header.shape), allocate(array.header, array.header.shape))
