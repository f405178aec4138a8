"""NumPy's .npz archives."""

import struct
import zlib
from dataclasses import replace
from typing import IO, Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import deflate
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError, UsageError
from streampca.formats import flat
from streampca.formats.base import Array, reaches_end
from streampca.formats.files import check_length, explained, opened
from streampca.formats.npy import read_layout
from streampca.formats.plain import Layout, Plain
from streampca.formats.streamed import Streamed

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field that follow it


class Deflated(Streamed):
    signs_of_damage = (BadZipFile, zlib.error, RuntimeError)  # the last for encryption and unknown methods

    def open(self) -> IO[bytes]:
        with ZipFile(self.location) as archive:  # the member keeps the file open
            return archive.open(f"{self.header.dataset}.npy")


class Stored(Plain):
    """An uncompressed member. It is read by position, which bypasses zipfile's check of its CRC-32."""

    def __init__(self, path: str, layout: Layout, extent: range, crc: int, **facts: Any) -> None:
        """`extent` is where the member lies in the archive, and `layout` counts from the member's start."""
        super().__init__(path, replace(layout, offset=extent.start + layout.offset), **facts)
        self._extent, self._crc = extent, crc
        self._verified: str | None = None  # the file's stamp when its checksum last matched

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size and reaches_end(box, self.header.shape):
            self.verify()
        return super().read(box, out)

    def verify(self) -> None:
        if (stamp := self.stamp()) and stamp == self._verified:
            return
        crc, buffer = 0, memoryview(bytearray(min(len(self._extent), flat.STAGING_BYTES)))
        with explained(self.header.name, BadZipFile), opened(self.location, self.header.name) as descriptor:
            for start in self._extent[:: len(buffer)]:
                piece = buffer[: self._extent.stop - start]
                flat.read_into(descriptor, start, piece)
                crc = deflate.crc32(piece, crc)  # several times faster than zlib's
            if crc != self._crc:
                raise BadZipFile("its CRC-32 checksum does not match")
        self._verified = stamp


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
    return Stored(path, layout, range(start, start + member.file_size), member.CRC, name=name, dataset=dataset)
