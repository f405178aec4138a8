"""NumPy's .npy files."""

from tokenize import TokenError
from typing import IO

from numpy.lib import format as npy

from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.binary.contiguous import ByteLayout, UncompressedArray
from streampca.formats.files import explained

_HEADER_READERS = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
    (3, 0): npy.read_array_header_2_0,  # it differs only in how the names of fields are encoded, and fields are refused
}
_LONGEST_HEADER = 1 << 20  # records with many fields exceed NumPy's default


def open_file(path: str, dataset: str | None) -> Array:
    with explained(path), open(path, "rb") as file:
        array = UncompressedArray(path, layout := read_layout(file, path))
        file.seek(layout.end)
        if starts_array(file):
            raise DataError(
                f"{path} holds several arrays, saved one after another: call numpy.load on the open file once for "
                "each, and save them to a file each"
            )
        return array


def starts_array(file: IO[bytes]) -> bool:
    """Whether the next bytes, which this consumes, are the signature of a .npy file."""
    return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def read_layout(file: IO[bytes], name: str) -> ByteLayout:
    """Parse the .npy header at the file's position, which is left at the first value."""
    with explained(name, ValueError, TypeError, SyntaxError, TokenError):
        if (version := npy.read_magic(file)) not in _HEADER_READERS:
            raise ValueError(f"NumPy's format has no version {version[0]}.{version[1]}")
        shape, fortran, dtype = _HEADER_READERS[version](file, max_header_size=_LONGEST_HEADER)
    return ByteLayout(file.tell(), shape, dtype, fortran)
