"""Saving and opening a model, so that nobody ever sees part of one."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from streampca.errors import InputNotFoundError, OutputExistsError, StoreError
from streampca.store.atomic import find_and_recover, find_current, locked
from streampca.store.bundle import FORMAT, Bundle, read_bundle, read_manifest, read_outline, token_of, write_bundle
from streampca.store.disk import AnyPath, explained, resolve
from streampca.store.guard import check_output, has_manifest, replacing, root_attrs
from streampca.store.zarr_arrays import DamageError, Json
from streampca.system.files import opened

T = TypeVar("T")


def commit(
    path: AnyPath, bundle: Bundle, *, overwrite: bool, replaces: str | None = None, inputs: Iterable[str] = ()
) -> str:
    """Save `bundle`, and return the token that names it. Equal bundles have equal tokens.

    The model whose token is `replaces` is replaced without `overwrite`.
    """
    overwrite_unchanged = replaces is not None and not overwrite
    check_output(path, overwrite=overwrite or overwrite_unchanged, inputs=inputs)
    with locked(path):
        if overwrite_unchanged and find_current(resolve(path)) and _token_on_disk(path) != replaces:
            raise OutputExistsError(
                f"someone has changed {os.fspath(path)} since it was read: load it again, save to another path, "
                "or pass --force (overwrite=True in Python) to discard their change"
            )
        with replacing(path, overwrite=overwrite or overwrite_unchanged, inputs=()) as new:
            return write_bundle(new, bundle, "model")


def read(path: AnyPath) -> tuple[Bundle, str]:
    """Return the model at `path`, with every byte checked, and its token."""
    return _read_whole(path, read_bundle)


def read_attrs(path: AnyPath) -> tuple[Json, Json]:
    """Return a model's attributes and record, without reading its arrays."""
    attrs, manifest = _read_whole(path, read_manifest)
    return attrs, manifest["record"]


def outline(path: AnyPath) -> Bundle:
    """Return the model at `path` with the shapes and types of its arrays, but none of their values."""
    return _read_whole(path, read_outline)


def _token_on_disk(path: AnyPath) -> str | None:
    with suppress(StoreError):
        return token_of(_read_whole(path, read_manifest)[1])
    return None


def _read_whole(path: AnyPath, reader: Callable[[int], T]) -> T:
    """Call `reader` with a descriptor of the model's folder, so that it never sees parts of two models.

    No writer changes a folder once it is in place. A commit can only delete it, and we then start again.
    """
    target, name = resolve(path), os.fspath(path)
    with explained("read", path):
        while place := find_and_recover(target):
            if os.path.exists(place) and not os.path.isdir(place):
                raise StoreError(f"{name} is a file, and a model is a folder: give the path that `fit` wrote")
            with suppress(FileNotFoundError), opened(place) as root:
                identity = os.fstat(root)
                try:
                    return _read_model(name, root, reader)
                except OSError:
                    if (place := find_current(target)) and os.path.samestat(identity, os.stat(place)):
                        raise
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(target)  # a folder that we may not enter is not a missing model
    raise InputNotFoundError(f"the model {name} does not exist: check the path, or make it with `streampca fit`")


def _read_model(name: str, root: int, reader: Callable[[int], T]) -> T:
    """Check that the open folder `root` is a model that this version can read, and call `reader` on it."""
    attrs = root_attrs(Path(), root) or {}
    if isinstance(attrs.get("format"), int) and attrs["format"] > FORMAT:
        raise StoreError(
            f"{name} has format {attrs['format']}, from streampca {attrs.get('version')}, "
            f"and this version reads formats up to {FORMAT}: upgrade streampca"
        )
    if attrs.get("kind") != "model" and not has_manifest(Path(), root):
        what = f"holds {attrs['kind']}, not a model" if attrs else "is not a streampca model"
        raise StoreError(f"{name} {what}: give the path that `fit` wrote")
    try:
        return reader(root)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _damaged(name, f"{error.filename} is missing") from None
    except (DamageError, EOFError) as error:
        raise _damaged(name, str(error)) from None


def _damaged(name: str, cause: str) -> StoreError:
    return StoreError(f"the model {name} is damaged: {cause}; restore it from a copy, or fit it again with --force")
