"""What may be written over, and what never is."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from streampca.errors import OutputExistsError, StoreError
from streampca.store.disk import AnyPath, explained, resolve
from streampca.store.ownership import is_hdf5, is_our_folder, read_output_attrs, strangers
from streampca.store.swap import current, staged

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def check_output(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> None:
    """Raise unless `path` may be written. Changes nothing, so call it before any work."""
    target, name = resolve(path), os.fspath(path)
    with explained("write", path):
        _check_apart(name, target, inputs)
        _check_folder(name, target.parent)
        if existing := current(target):
            _check_replaceable(name, existing)
            if not overwrite:
                raise OutputExistsError(f"{name} exists: pass --force (overwrite=True in Python) to replace it")


@contextmanager
def guarded(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> Iterator[Path]:
    """Check `path`, and yield the place at which to build what replaces it."""
    check_output(path, overwrite=overwrite, inputs=inputs)
    with staged(path) as new:
        yield new
        check_output(path, overwrite=overwrite, inputs=())  # the work may have taken hours


@contextmanager
def replacing(path: AnyPath, *, overwrite: bool, inputs: Iterable[str]) -> Iterator[Path]:
    """Yield a temporary path with the same extensions. On success it is synced and becomes `path`."""
    with guarded(path, overwrite=overwrite, inputs=inputs) as new, explained("write", path):
        yield new


def _check_apart(name: str, target: Path, inputs: Iterable[str]) -> None:
    """Compares files, not names, so that links and filesystems that ignore case are seen through."""
    itself, above = _identity(target), {_identity(folder) for folder in target.parents}
    seen: set[Path] = set()
    for given in inputs:
        source = os.path.expanduser(given).removeprefix("file://")
        if not (identity := _identity(source)):  # a URL, or gone
            continue
        if identity == itself:
            raise OutputExistsError(f"{name} is the input {given}, and is never replaced: choose another output")
        stores: list[tuple[int, int] | None] = [identity]
        real = Path(os.path.realpath(source))
        for folder in {*real.parents, *Path(os.path.abspath(source)).parents} - seen:
            seen.add(folder)
            if itself and _identity(folder) == itself:
                raise OutputExistsError(f"{name} holds the input {given}, and is never replaced: choose another output")
            if real.is_dir() and any(os.path.exists(folder / mark) for mark in _ZARR_MARKS):
                stores.append(_identity(folder))
        if above.intersection(filter(None, stores)):
            raise StoreError(f"{name} is inside the store of the input {given}: choose an output outside it")


def _check_folder(name: str, folder: Path) -> None:
    if not folder.is_dir():
        raise StoreError(f"cannot write {name}: the folder {folder} does not exist; create it first")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError(f"cannot write {name}: the folder {folder} is read-only; choose one that you can write to")
    for store in (folder, *folder.parents):
        if os.access(store / "zarr.json", os.R_OK) and is_our_folder(store):
            raise StoreError(f"{name} is inside {store}, which is replaced as a whole: choose an output outside it")


def _check_replaceable(name: str, existing: Path) -> None:
    if existing.is_dir():
        if is_our_folder(existing):
            if added := strangers(existing):
                raise OutputExistsError(f"{name} holds {added[0]}, which streampca did not write: move that out first")
        elif os.listdir(existing):
            raise _never(name, "a folder that streampca did not write")
    elif not existing.is_file():
        raise _never(name, "a device, a pipe or a socket")
    elif is_hdf5(existing) and read_output_attrs(existing) is None:
        raise _never(name, "an HDF5 file that streampca did not write")
    if not os.access(existing, os.W_OK):
        raise OutputExistsError(f"{name} exists and is read-only: make it writable or choose another output")


def _never(name: str, what: str) -> OutputExistsError:
    return OutputExistsError(f"{name} exists and is {what}, so not even --force replaces it: choose another output")


def _identity(path: AnyPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
