"""What NIfTI, MGH and their relatives share: three axes of space and a fourth, in a file that may be gzipped."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from streampca.boxes import Shape
from streampca.errors import require
from streampca.formats.base import Array
from streampca.formats.binary.compressed import CompressedArray, finish
from streampca.formats.binary.contiguous import ByteLayout, UncompressedArray
from streampca.formats.files import check_length, explained, opened
from streampca.formats.geometry import WORLD_AXES, Geometry, placed
from streampca.system.files import read_at

_SCANNER = 1  # NIfTI's code for the scanner's own space
_igzip = require("isal.igzip", "imaging")
_isal_zlib = require("isal.isal_zlib", "imaging")
_GZIP_SIGNATURE = b"\x1f\x8b"
_BEST_DEFLATE_RATIO = 1032
_LONGEST_FOOTER = 1 << 20


def volume_fields(shape: Shape, geometry: Geometry, fourth: str | None = "time") -> dict[str, Any]:
    """Return the header fields of an array whose first three axes are space, and whose fourth is named `fourth`."""
    axes = (*WORLD_AXES, fourth, *[None] * len(shape))[: len(shape)]
    return {"axes": axes, "time": 3 if "time" in axes else None, "geometry": geometry}


def in_scanner(affine: Any) -> dict[str, Any]:
    """Return the geometry for a format that has just one affine. It is empty for an image that was made without any."""
    return {} if affine is None else placed(affine, _SCANNER, affine, _SCANNER)


class GzipArray(CompressedArray):
    """An array in a file that is gzipped as a whole, such as a .nii.gz or a .mgz."""

    signs_of_damage = (_isal_zlib.error,)

    def __init__(self, path: str, layout: ByteLayout, **fields: Any) -> None:
        super().__init__(path, layout, **fields)
        size, declared = _lengths(path)
        # A gzip file ends with its length modulo 2³². If not, it is cut short or in several members: inflate it to see.
        if (declared - layout.end) % 2**32 > _LONGEST_FOOTER or layout.end > _BEST_DEFLATE_RATIO * size:
            with explained(path, *self.signs_of_damage):
                check_length(path, layout.end, finish(self.open()))

    def open(self) -> IO[bytes]:
        stream: IO[bytes] = _igzip.open(self.location)
        return stream


@contextmanager
def inflated(path: str, *signs_of_damage: type[Exception]) -> Iterator[IO[bytes]]:
    """Open a file for parsing its header, through gzip if it is gzipped."""
    opener = _igzip.open if _is_gzipped(path) else open
    with explained(path, *GzipArray.signs_of_damage, *signs_of_damage), opener(path, "rb") as file:
        yield file


def read_exactly(file: IO[bytes], length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise EOFError("it ends inside its header")
    return data


def open_array(path: str, layout: ByteLayout, **fields: Any) -> Array:
    """Open the array that `layout` describes, in a file that may or may not be gzipped."""
    return (GzipArray if _is_gzipped(path) else UncompressedArray)(path, layout, **fields)


def has_length(path: str, length: int) -> bool:
    """Whether the file holds exactly `length` bytes, or says that it inflates to that many."""
    size, declared = _lengths(path)
    return declared == length % 2**32 if _is_gzipped(path) else size == length


def _lengths(path: str) -> tuple[int, int]:
    """Return the file's size, and the number in its last four bytes, where gzip keeps the inflated size."""
    with opened(path, path) as descriptor:
        size = os.fstat(descriptor).st_size
        return size, int.from_bytes(read_at(descriptor, size - 4, 4), "little")


def _is_gzipped(path: str) -> bool:
    with opened(path, path) as descriptor:
        return read_at(descriptor, 0, len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
