"""NumPy's .npz archives."""

import lzma
import struct
import zlib
from dataclasses import replace
from typing import IO, Any
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile

import deflate
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box
from streampca.errors import DataError, UsageError
from streampca.formats.base import Array, reaches_end
from streampca.formats.binary import box_io
from streampca.formats.binary.compressed import CompressedArray, finish
from streampca.formats.binary.contiguous import ByteLayout, UncompressedArray
from streampca.formats.binary.npy import read_layout, starts_array
from streampca.formats.files import check_length, explained, opened
from streampca.system.files import read_into

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field that follow it
_METHODS, _ENCRYPTED = (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA), 0x1
_SPARSE_INDICES = {"indptr", "offsets", "coords", "row"}
"""SciPy and pydata/sparse save one of these beside `data` and `shape`."""


class CompressedMember(CompressedArray):
    """An array of an archive that `numpy.savez_compressed` wrote, inflated by zipfile."""

    signs_of_damage = (BadZipFile, zlib.error, lzma.LZMAError, NotImplementedError)  # the last for flags

    def open(self) -> IO[bytes]:
        with ZipFile(self.location) as archive:  # the member keeps the file open
            return archive.open(f"{self.header.dataset}.npy")


class UncompressedMember(UncompressedArray):
    """An array that `numpy.savez` wrote. It is read by position, bypassing zipfile, so its CRC-32 is checked here."""

    def __init__(self, path: str, layout: ByteLayout, extent: range, crc: int, **fields: Any) -> None:
        """`extent` is where the member lies in the archive, and `layout` counts from the member's start."""
        super().__init__(path, replace(layout, offset=extent.start + layout.offset), **fields)
        self._extent, self._crc = extent, crc
        self._verified: str | None = None  # the file's stamp when its checksum last matched

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size and reaches_end(box, self.header.shape):
            self.verify()
        return super().read(box, out)

    def verify(self) -> None:
        if (stamp := self.stamp()) and stamp == self._verified:
            return
        crc, buffer = 0, memoryview(bytearray(min(len(self._extent), box_io.STAGING_BYTES)))
        with explained(self.header.name, BadZipFile), opened(self.location, self.header.name) as descriptor:
            for start in self._extent[:: len(buffer)]:
                piece = buffer[: self._extent.stop - start]
                read_into(descriptor, start, piece)
                crc = deflate.crc32(piece, crc)  # several times faster than zlib's
            if crc != self._crc:
                raise BadZipFile("its CRC-32 checksum does not match")
        self._verified = stamp


def open_file(path: str, dataset: str | None) -> Array:
    """Open the array `dataset`, or else the only plausible one in the archive."""
    with explained(path, *CompressedMember.signs_of_damage), ZipFile(path) as archive:
        layouts = _layouts(archive, path)
        if dataset not in layouts and {"data", "shape"} <= layouts.keys() and _SPARSE_INDICES & layouts.keys():
            raise DataError(f"{path} is a sparse matrix, and streampca reads dense arrays: use scikit-learn's PCA")
        if dataset is None:
            plausible = [name for name, layout in layouts.items() if _is_numeric(layout) and len(layout.shape) > 1]
            dataset = next(iter(plausible or layouts)) if len(plausible or layouts) == 1 else None
        if dataset is None or dataset not in layouts:
            listing = ", ".join(f"{name} {layout.shape}" for name, layout in layouts.items()) or "no arrays"
            if dataset is None and layouts:
                raise UsageError(f"{path} holds {listing}: choose one with `dataset`")
            raise DataError(f"{path} has no array {dataset or ''}: it holds {listing}")
        return _member(archive, path, dataset, layouts[dataset])


def list_arrays(path: str) -> list[Array]:
    with explained(path, *CompressedMember.signs_of_damage), ZipFile(path) as archive:
        layouts = _layouts(archive, path)
        return [_member(archive, path, name, layout) for name, layout in layouts.items() if _is_numeric(layout)]


def _is_numeric(layout: ByteLayout) -> bool:
    return layout.dtype.kind in "biuf" and bool(layout.shape)


def _layouts(archive: ZipFile, path: str) -> dict[str, ByteLayout]:
    """Read the header of each array in the archive. Offsets count from the start of its member."""
    layouts = {}
    for member in archive.infolist():
        if not member.filename.endswith(".npy"):
            continue
        if member.compress_type not in _METHODS or member.flag_bits & _ENCRYPTED:
            raise DataError(
                f"{path} is encrypted, or compressed in a way that NumPy cannot read either: "
                "unzip it, and give the .npy file inside"
            )
        with archive.open(member) as file:
            if starts_array(file):
                file.seek(0)
                layouts[member.filename.removesuffix(".npy")] = read_layout(file, path)
            else:
                finish(file)  # a damaged array fails its checksum; what macOS adds to an archive does not
    return layouts


def _member(archive: ZipFile, path: str, dataset: str, layout: ByteLayout) -> Array:
    member, name = archive.getinfo(f"{dataset}.npy"), f"{path}:{dataset}"
    check_length(name, layout.end, member.file_size)
    if member.compress_type != ZIP_STORED:
        return CompressedMember(path, layout, name=name, dataset=dataset, read_cost=costs.INFLATE_ZIP)
    with open(path, "rb") as file:
        file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        start = file.tell() + sum(lengths)
    return UncompressedMember(
        path, layout, range(start, start + member.file_size), member.CRC, name=name, dataset=dataset
    )
