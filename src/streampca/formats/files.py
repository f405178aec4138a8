"""What the formats in local files share: their error messages, their stamps, and the test for HDF5."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from streampca.boxes import Box
from streampca.errors import DataError, InputNotFoundError, StreamPCAError
from streampca.system import files as system_files

COPY_AGAIN = "copy it again, or wait until it has been written"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def explained(name: str, *signs_of_damage: type[Exception]) -> Iterator[None]:
    """Turn the system's errors, and those by which a library reports a bad file, into one message."""
    expected: tuple[type[Exception], ...] = (OSError, *signs_of_damage)
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputNotFoundError(f"{name}: no such file or folder; check the path") from None
    except EOFError as error:
        raise DataError(f"{name} is truncated ({error}): {COPY_AGAIN}") from error
    except expected as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{name} cannot be read ({error.strerror}): check its permissions and its disk") from error
        raise DataError(f"{name} is damaged ({error}): {COPY_AGAIN}") from error


@contextmanager
def explained_in_library(name: str, box: Box) -> Iterator[None]:
    """Turn any error that another library's lazy array raises while reading `box` into one message."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:  # each codec has exceptions of its own
        place = ", ".join(f"{part.start}:{part.stop}" for part in box)
        raise DataError(
            f"{name} cannot be read at [{place}] ({type(error).__name__}: {error}): "
            "check what it is made from, and restore any damaged file from a copy"
        ) from error


@contextmanager
def opened(location: str, name: str) -> Iterator[int]:
    """Open a file for one read. No descriptor is kept between reads, so any number of files can be inputs."""
    with explained(name), system_files.opened(location) as descriptor:
        yield descriptor


def check_length(name: str, needed: int, present: int) -> None:
    """Raise a `DataError` if a file holds fewer bytes than its header describes."""
    if present < needed:
        raise DataError(
            f"{name} is truncated: its header describes {needed:,} bytes, but it holds {present:,}; {COPY_AGAIN}"
        )


def stamp_of(location: str) -> str | None:
    """Return the file's size and modification time as one string, or None if the file cannot be reached."""
    try:
        status = os.stat(location)
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}"


def is_hdf5(path: str | os.PathLike[str], limit: int | None = None) -> bool:
    """Whether `path` is an HDF5 file, whatever its name. A file that cannot be read raises `OSError`.

    The signature is at byte 0, or after a user block of 512, 1024, 2048... bytes. It is sought before byte `limit`,
    which is by default the end of the file.
    """
    if not os.path.isfile(path):
        return False
    with system_files.opened(path) as descriptor:
        end = os.fstat(descriptor).st_size if limit is None else limit
        offsets = (0, *(1 << power for power in range(9, (end - 1).bit_length())))
        return _HDF5_SIGNATURE in (system_files.read_at(descriptor, offset, len(_HDF5_SIGNATURE)) for offset in offsets)


def joint_stamp(stamps: Sequence[str | None]) -> str | None:
    """Return one stamp that changes whenever any of `stamps` does, or None if any of them is unknown."""
    return None if None in stamps else hashlib.sha256(repr(list(stamps)).encode()).hexdigest()
