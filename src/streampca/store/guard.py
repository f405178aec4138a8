"""What may be written over, and what never is: an input, or a folder or an HDF5 file that we did not write."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streampca.errors import OutputExistsError, StoreError, UsageError
from streampca.formats import is_hdf5
from streampca.store.atomic import find_and_recover, find_current, staged
from streampca.store.bundle import MANIFEST, STATE
from streampca.store.disk import AnyPath, explained, read_file, resolve
from streampca.store.zarr_arrays import METADATA, Json

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_FILE_MANAGER_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini", ".nfs")


def check_output(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> None:
    """Raise unless `path` may be written. Changes nothing, so call it before any work."""
    target, name = resolve(path), os.fspath(path)
    with explained("write", path):
        _check_apart_from_inputs(name, target, inputs)
        _check_folder(name, target.parent)
        if existing := find_current(target):
            _check_replaceable(name, existing)
            if not overwrite:
                raise OutputExistsError(f"{name} exists: pass --force (overwrite=True in Python) to replace it")


@contextmanager
def guarded(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> Iterator[Path]:
    """Check `path`, and yield the place at which to build what replaces it. The caller explains its own errors."""
    check_output(path, overwrite=overwrite, inputs=inputs)
    with staged(path) as new:
        yield new
        check_output(path, overwrite=overwrite, inputs=())  # the work may have taken hours


@contextmanager
def replacing(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> Iterator[Path]:
    """Check `path`, and yield a temporary path with the same extensions, which on success is synced and replaces it.

    Unlike `guarded`, this reports any `OSError` of the caller's as a failure to write `path`.
    """
    with guarded(path, overwrite=overwrite, inputs=inputs) as new, explained("write", path):
        yield new


def _check_apart_from_inputs(name: str, target: Path, inputs: Iterable[str]) -> None:
    """Raise if `target` is an input, holds one, or lies inside an input's store.

    This compares files, not names, so that it sees through links and filesystems that ignore case.
    """
    itself, above = _file_identity(target), {_file_identity(folder) for folder in target.parents}
    seen: set[Path] = set()
    for given in inputs:
        source = os.path.expanduser(given).removeprefix("file://")
        if not (identity := _file_identity(source)):  # a URL, or gone
            continue
        if identity == itself:
            raise OutputExistsError(f"{name} is the input {given}, and is never replaced: choose another output")
        stores: list[tuple[int, int] | None] = [identity]
        real = Path(os.path.realpath(source))
        for folder in {*real.parents, *Path(os.path.abspath(source)).parents} - seen:
            seen.add(folder)
            if itself and _file_identity(folder) == itself:
                raise OutputExistsError(f"{name} holds the input {given}, and is never replaced: choose another output")
            if real.is_dir() and any(os.path.exists(folder / mark) for mark in _ZARR_MARKS):
                stores.append(_file_identity(folder))
        if above.intersection(filter(None, stores)):
            raise StoreError(f"{name} is inside the store of the input {given}: choose an output outside it")


def _check_folder(name: str, folder: Path) -> None:
    """Raise unless `folder` can take the output `name`."""
    if not folder.is_dir():
        raise StoreError(f"cannot write {name}: the folder {folder} does not exist; create it first")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError(f"cannot write {name}: the folder {folder} is read-only; choose one that you can write to")
    for store in (folder, *folder.parents):
        if os.access(store / "zarr.json", os.R_OK) and _is_our_folder(store):
            raise StoreError(f"{name} is inside {store}, which is replaced as a whole: choose an output outside it")


def _check_replaceable(name: str, existing: Path) -> None:
    """Raise if `existing` must be kept even with `--force`."""
    if existing.is_dir():
        if _is_our_folder(existing):
            if added := _foreign_entries(existing):
                raise OutputExistsError(f"{name} holds {added[0]}, which streampca did not write: move that out first")
        elif os.listdir(existing):
            raise _never_replaced(name, "a folder that streampca did not write")
    elif not existing.is_file():
        raise _never_replaced(name, "a device, a pipe or a socket")
    elif is_hdf5(existing) and read_output_attrs(existing) is None:
        raise _never_replaced(name, "an HDF5 file that streampca did not write")
    if not os.access(existing, os.W_OK):
        raise OutputExistsError(f"{name} exists and is read-only: make it writable or choose another output")


def _never_replaced(name: str, what: str) -> OutputExistsError:
    return OutputExistsError(f"{name} exists and is {what}, so not even --force replaces it: choose another output")


def _file_identity(path: AnyPath) -> tuple[int, int] | None:
    """Return the device and the inode of `path`, or None if it cannot be found."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def read_output_attrs(path: AnyPath) -> Mapping[str, Any] | None:
    """Return the attribute `streampca` of a model or an output of ours, or None for anything else, `.npy` included."""
    with suppress(OSError, UsageError):
        place = find_and_recover(resolve(path))
        if place and place.is_dir():
            return root_attrs(place)
        if place and is_hdf5(place):
            return _hdf5_attrs(place)
    return None


def root_attrs(folder: Path, root: int | None = None) -> Json | None:
    """Return a Zarr group's attribute `streampca`, unchecked. `folder` may be relative to the open folder `root`."""
    return _if_ours(_json_field(folder / METADATA, root, "attributes", "streampca"))


def has_manifest(folder: Path, root: int | None = None) -> bool:
    """Whether `folder` has our manifest, by which a model is known even when its root `zarr.json` is damaged."""
    return _json_field(folder / MANIFEST, root, "attributes", "streampca_state") is not None


def _is_our_folder(folder: Path) -> bool:
    return root_attrs(folder) is not None or has_manifest(folder)


def _foreign_entries(folder: Path) -> list[str]:
    """Return the names that someone else has put at the top of a store of ours."""
    names = [name for name in os.listdir(folder) if not name.startswith(_FILE_MANAGER_LITTER)]
    arrays = _json_field(folder / METADATA, None, "consolidated_metadata", "metadata")
    if not isinstance(arrays, dict):  # the root is damaged, so any Zarr node may be ours
        arrays = [name for name in names if (folder / name / METADATA).exists()]
    return sorted(set(names) - {METADATA, STATE, *arrays})


def _hdf5_attrs(file: Path) -> Json | None:
    import h5py

    with suppress(ValueError, TypeError, KeyError), h5py.File(file, "r") as group:
        return _if_ours(json.loads(group.attrs["streampca"]))
    return None


def _if_ours(attrs: object) -> Json | None:
    return attrs if isinstance(attrs, dict) and "kind" in attrs else None


def _json_field(file: Path, root: int | None, outer: str, inner: str) -> Any:
    """Return `document[outer][inner]` of a JSON file, or None if there is no such file, document or key."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError, KeyError):
        return json.loads(read_file(file, root))[outer][inner]
    return None
