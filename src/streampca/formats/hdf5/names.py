"""Names in an HDF5 file. They are bytes: usually UTF-8, but Latin-1 from many older Windows programs."""

from typing import Any

import h5py


def link_name(group: h5py.Group, name: str) -> bytes | None:
    """The bytes by which `group` knows its member `name`. None if it has no such member."""
    spellings = [name.encode()]
    if not name.isascii() and max(name) <= "\xff":
        spellings.append(name.encode("latin-1"))
    return next((spelling for spelling in spellings if spelling and group.id.links.exists(spelling)), None)


def lookup(handle: h5py.File, path: str) -> Any:
    """The group or dataset at `path`, in whichever encoding each part of it is stored. None if there is none."""
    if path.isascii():
        return handle.get(path)
    node = handle
    for part in filter(None, path.split("/")):
        if not isinstance(node, h5py.Group) or not (name := link_name(node, part)):
            return None
        node = node.get(name)
    return node
