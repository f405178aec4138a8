"""Files that may or may not be gzipped as a whole, as NIfTI and MGH are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from streampca.errors import require
from streampca.formats.base import Array
from streampca.formats.binary.compressed import Streamed, finish
from streampca.formats.binary.contiguous import Layout, Plain
from streampca.formats.files import check_length, explained, opened
from streampca.system.files import read_at

_igzip = require("isal.igzip", "imaging")
_isal_zlib = require("isal.isal_zlib", "imaging")

_SIGNATURE = b"\x1f\x8b"
_BEST_DEFLATE_RATIO = 1032
_LONGEST_FOOTER = 1 << 20


class Gzipped(Streamed):
    signs_of_damage = (_isal_zlib.error,)

    def __init__(self, path: str, layout: Layout, **facts: Any) -> None:
        super().__init__(path, layout, **facts)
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
    """The file's bytes, for parsing its header."""
    opener = _igzip.open if _is_gzipped(path) else open
    with explained(path, *Gzipped.signs_of_damage, *signs_of_damage), opener(path, "rb") as file:
        yield file


def read_exactly(file: IO[bytes], length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise EOFError("it ends inside its header")
    return data


def open_array(path: str, layout: Layout, **facts: Any) -> Array:
    return (Gzipped if _is_gzipped(path) else Plain)(path, layout, **facts)


def has_length(path: str, length: int) -> bool:
    """Whether the file holds exactly `length` bytes, or says that it inflates to that many."""
    size, declared = _lengths(path)
    return declared == length % 2**32 if _is_gzipped(path) else size == length


def _lengths(path: str) -> tuple[int, int]:
    """The file's size, and the number in its last four bytes."""
    with opened(path, path) as descriptor:
        size = os.fstat(descriptor).st_size
        return size, int.from_bytes(read_at(descriptor, size - 4, 4), "little")


def _is_gzipped(path: str) -> bool:
    with opened(path, path) as descriptor:
        return os.read(descriptor, len(_SIGNATURE)) == _SIGNATURE
