"""Scores and reconstructions: arrays of any size, written box by box, that appear only when whole."""

import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.boxes import Box, Shape, shape_of
from streampca.errors import StoreError, UsageError
from streampca.model import Coordinate
from streampca.store.bundle import Variable
from streampca.store.disk import AnyPath, explained, resolve
from streampca.store.guard import guarded
from streampca.store.layout import stamped
from streampca.store.names import Namespace
from streampca.store.output_kinds import KINDS, Description, FlatArray
from streampca.store.ownership import read_output_attrs
from streampca.store.zarr_chunks import ChunkedArray

__all__ = ["Writer", "check_output_kind", "create_output", "read_output_attrs"]


@dataclass(frozen=True)
class Writer:
    """Picklable, and holds nothing open. Any number of threads and processes may write disjoint boxes at once."""

    name: str
    array: ChunkedArray | FlatArray

    def write(self, box: Box, values: NDArray[Any]) -> None:
        inside = all(0 <= side.start <= side.stop <= size for side, size in zip(box, self.array.shape, strict=True))
        if values.shape != shape_of(box) or not inside:
            raise ValueError(f"values of shape {values.shape} do not fit {box} of an array of {self.array.shape}")
        with explained("write", self.name):
            self.array.write(box, values)


def check_output_kind(path: AnyPath) -> str:
    """The extension of `path`, in lower case, if it is one that we write."""
    resolve(path)  # refuses a URL, whose secrets the message below would show
    extension = Path(path).suffix.lower()
    if extension not in KINDS:
        raise UsageError(f"cannot tell what to write to {os.fspath(path)}: end its name with one of {', '.join(KINDS)}")
    return extension


@contextmanager
def create_output(
    path: AnyPath,
    name: str,
    *,
    shape: Shape,
    dtype: DTypeLike,
    dims: Sequence[str],
    coords: Mapping[str, Coordinate],
    chunks: Shape,
    attrs: Mapping[str, Any],
    overwrite: bool,
    inputs: Iterable[str],
) -> Iterator[Writer]:
    """Yield a writer for the array `name`. The boxes written must cover it; `chunks` is their usual shape."""
    create = KINDS[check_output_kind(path)]
    shape, dtype = tuple(map(int, shape)), np.dtype(dtype).newbyteorder("<")
    stored_dims, stored_coords = _safely_named(name, shape, tuple(dims), coords)
    output = Description(name, shape, dtype, stored_dims, stored_coords, chunks, stamped(attrs, name))
    with guarded(path, overwrite=overwrite, inputs=inputs) as new:
        with explained("write", path):
            _check_room(path, new.parent, math.prod(shape) * dtype.itemsize)
            array = create(new, output)
        yield Writer(os.fspath(path), array)  # errors of the caller's own, in reading say, are not the output's
        if isinstance(array, ChunkedArray):
            with explained("write", path):
                _seal(path, array)


def _safely_named(
    name: str, shape: Shape, dims: tuple[str, ...], coords: Mapping[str, Coordinate]
) -> tuple[tuple[str, ...], dict[str, Variable]]:
    """The dimensions as they will be stored, and the coordinates that fit them."""
    namespace = Namespace()
    namespace.claim(name)
    stored = tuple(namespace.claim(dim) for dim in dims)
    return stored, {
        safe: Variable((safe,), coords[dim].values, coords[dim].attrs)
        for dim, safe, size in zip(dims, stored, shape, strict=True)
        if dim in coords and coords[dim].values.shape == (size,)
    }


def _check_room(path: AnyPath, folder: Path, needed: int) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < needed:  # some network filesystems report no sizes at all
        raise StoreError(
            f"cannot write {os.fspath(path)}: it needs {needed / 1e6:,.3f} MB of disk space and {disk.free / 1e6:,.3f} "
            "MB is free; free some space or choose another disk"
        )


def _seal(path: AnyPath, array: ChunkedArray) -> None:
    try:
        array.seal()
    except FileNotFoundError as error:
        raise StoreError(
            f"cannot finish {os.fspath(path)}: its chunk {Path(error.filename).name} was never written; "
            "on a cluster, choose a folder that every worker shares"
        ) from None
