"""Telling what we wrote from what we did not."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from streampca.errors import UsageError
from streampca.store.disk import AnyPath, read_file, resolve
from streampca.store.layout import MANIFEST, STATE
from streampca.store.swap import recovered
from streampca.store.zarr_metadata import METADATA, Json
from streampca.system.files import opened, read_at

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FILE_MANAGER_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini", ".nfs")


def read_output_attrs(path: AnyPath) -> Mapping[str, Any] | None:
    """The attribute `streampca` of a model or an output of ours. None for anything else, `.npy` included."""
    with suppress(OSError, UsageError):
        place = recovered(resolve(path))
        if place and place.is_dir():
            return root_attrs(place)
        if place and is_hdf5(place):
            return _hdf5_attrs(place)
    return None


def root_attrs(folder: Path, root: int | None = None) -> Json | None:
    """The attribute `streampca` of a Zarr group, unchecked. `folder` may be relative to the open folder `root`."""
    return _ours(_lookup(folder / METADATA, root, "attributes", "streampca"))


def has_manifest(folder: Path, root: int | None = None) -> bool:
    """A model's second mark, by which it is known even when its root is damaged."""
    return _lookup(folder / MANIFEST, root, "attributes", "streampca_state") is not None


def is_our_folder(folder: Path) -> bool:
    return root_attrs(folder) is not None or has_manifest(folder)


def strangers(folder: Path) -> list[str]:
    """What someone else has put at the top of a store of ours."""
    names = [name for name in os.listdir(folder) if not name.startswith(_FILE_MANAGER_LITTER)]
    arrays = _lookup(folder / METADATA, None, "consolidated_metadata", "metadata")
    if not isinstance(arrays, dict):  # the root is damaged, so any Zarr node may be ours
        arrays = [name for name in names if (folder / name / METADATA).exists()]
    return sorted(set(names) - {METADATA, STATE, *arrays})


def is_hdf5(file: Path) -> bool:
    """Whatever its name. The signature may follow a user block of 512 bytes, or any doubling of that."""
    if not file.is_file():
        return False
    with opened(file) as descriptor:
        offsets = [0, *(1 << power for power in range(9, os.fstat(descriptor).st_size.bit_length()))]
        return any(read_at(descriptor, offset, len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE for offset in offsets)


def _hdf5_attrs(file: Path) -> Json | None:
    import h5py

    with suppress(ValueError, TypeError, KeyError), h5py.File(file, "r") as group:
        return _ours(json.loads(group.attrs["streampca"]))
    return None


def _ours(attrs: object) -> Json | None:
    return attrs if isinstance(attrs, dict) and "kind" in attrs else None


def _lookup(file: Path, root: int | None, outer: str, inner: str) -> Any:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError, KeyError):
        return json.loads(read_file(file, root))[outer][inner]
    return None
