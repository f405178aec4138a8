"""NumPy's .npz archives."""

import struct
import zlib
from dataclasses import replace
from typing import IO
from zipfile import ZIP_STORED, BadZipFile, ZipFile

from streampca.errors import DataError, UsageError
from streampca.formats.base import Array
from streampca.formats.files import check_length, explained
from streampca.formats.npy import read_layout
from streampca.formats.plain import Layout, Plain
from streampca.formats.streamed import Streamed

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field that follow it


class Deflated(Streamed):
    signs_of_damage = (BadZipFile, zlib.error, RuntimeError)  # the last for encryption and unknown methods

    def open(self) -> IO[bytes]:
        with ZipFile(self.location) as archive:  # the member keeps the file open
            return archive.open(f"{self.header.dataset}.npy")


def open_file(path: str, dataset: str | None) -> Array:
    with explained(path, *Deflated.signs_of_damage), ZipFile(path) as archive:
        layouts = _layouts(archive, path)
        if dataset is None:
            plausible = [name for name, layout in layouts.items() if _is_numeric(layout) and len(layout.shape) > 1]
            dataset = next(iter(plausible or layouts)) if len(plausible or layouts) == 1 else None
        if dataset is None or dataset not in layouts:
            if "indptr" in layouts or "format" in layouts:
                raise DataError(f"{path} is a sparse matrix, and streampca reads dense arrays: use scikit-learn's PCA")
            listing = ", ".join(f"{name} {layout.shape}" for name, layout in layouts.items()) or "no arrays"
            if dataset is None and layouts:
                raise UsageError(f"{path} holds {listing}: choose one with `dataset`")
            raise DataError(f"{path} has no array {dataset or ''}: it holds {listing}")
        return _member(archive, path, dataset, layouts[dataset])


def list_arrays(path: str) -> list[Array]:
    with explained(path, *Deflated.signs_of_damage), ZipFile(path) as archive:
        layouts = _layouts(archive, path)
        return [_member(archive, path, name, layout) for name, layout in layouts.items() if _is_numeric(layout)]


def _is_numeric(layout: Layout) -> bool:
    return layout.dtype.kind in "biuf" and bool(layout.shape)


def _layouts(archive: ZipFile, path: str) -> dict[str, Layout]:
    layouts = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                layouts[member.removesuffix(".npy")] = read_layout(file, path)
    return layouts


def _member(archive: ZipFile, path: str, dataset: str, layout: Layout) -> Array:
    member, name = archive.getinfo(f"{dataset}.npy"), f"{path}:{dataset}"
    check_length(name, layout.end, member.file_size)
    if member.compress_type != ZIP_STORED:
        return Deflated(path, layout, name=name, dataset=dataset, read_cost=5e-9)
    with open(path, "rb") as file:
        file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        start = file.tell() + sum(lengths)
    return Plain(path, replace(layout, offset=start + layout.offset), name=name, dataset=dataset)
