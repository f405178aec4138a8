"""NumPy's .npy files."""

from tokenize import TokenError
from typing import IO

from numpy.lib import format as npy

from streampca.formats.base import Array
from streampca.formats.files import explained
from streampca.formats.plain import Layout, Plain


def open_file(path: str, dataset: str | None) -> Array:
    with explained(path), open(path, "rb") as file:
        return Plain(path, read_layout(file, path))


def read_layout(file: IO[bytes], name: str) -> Layout:
    with explained(name, ValueError, TypeError, SyntaxError, TokenError):
        # Version 3 differs from 2 only in how the names of fields are encoded, and fields are refused.
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    return Layout(file.tell(), shape, dtype, fortran)
