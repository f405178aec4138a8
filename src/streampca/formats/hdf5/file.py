"""Opening an HDF5 file for the length of one call, explaining why that failed, and looking up names in it."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from streampca.errors import DataError
from streampca.formats.files import explained, stamp_of

_CAUSES = {
    "truncated file": "it is truncated, or half-copied. Copy it again, or wait until the copy has finished",
    "unable to lock": "it is locked by a program that is writing it. Wait for that to close it, or write in SWMR mode",
    "already open for write": (
        "it is marked as open for writing. Wait for the writer to close it; if that has crashed, run `h5clear -s` on it"
    ),
    "signature not found": "it is not an HDF5 file, or its start has not been written. Check the file",
}


class Hdf5File:
    """An HDF5 file known by its path. It is never held open between calls, since a reader blocks a writer."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name = name or path
        self.location: str | None = os.path.abspath(path)

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        with self.explained(), self._open() as handle:
            yield handle

    def _open(self) -> h5py.File:
        """Open the file, as a SWMR reader if a writer has it open."""
        try:
            return self._open_locked_if_possible()
        except OSError as error:
            # Only then: a SWMR reader does not notice that a file is truncated.
            if "already open for write" not in str(error) and "SWMR" not in str(error):
                raise
            try:
                return self._open_locked_if_possible(swmr=True)
            except OSError:
                raise error from None

    def _open_locked_if_possible(self, swmr: bool = False) -> h5py.File:
        """Open the file with a lock, unless the filesystem has none or this process has it open without one."""
        # All handles of one process on a file must agree about locking, and h5py does not tell what the others chose.
        for locking in (None, False):
            try:
                return h5py.File(self.location, "r", swmr=swmr, locking=locking)
            except OSError as error:
                if not _lacks_locks(error) and "values don't match" not in str(error):
                    raise
        return h5py.File(self.location, "r", swmr=swmr, locking=True)

    def stamp(self) -> str | None:
        return stamp_of(self.location) if self.location else None

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the errors of h5py and of the system into ours."""
        with explained(self.name, KeyError, RuntimeError, UnicodeError):
            try:
                yield
            except OSError as error:
                if _lacks_locks(error):
                    raise DataError(
                        f"{self.name} cannot be read: its filesystem has no locks, and HDF5 insists on one. "
                        "Set HDF5_USE_FILE_LOCKING=FALSE in the environment"
                    ) from error
                for sign, cause in _CAUSES.items():
                    if sign in str(error):
                        raise DataError(f"{self.name} cannot be read: {cause}") from error
                raise


def _lacks_locks(error: OSError) -> bool:
    """Whether locking failed for another reason than that someone holds the lock, as on NFS, Lustre and Cray DVS."""
    return "unable to lock" in str(error) and error.errno not in (None, errno.EAGAIN, errno.EACCES)


class OpenHdf5File(Hdf5File):
    """A file that the user has open, which may be in memory or have changes that are not on disk yet."""

    def __init__(self, handle: h5py.File) -> None:
        on_disk = handle.driver == "sec2" and _is_at_its_path(handle)
        super().__init__(handle.filename, None if on_disk else "an open HDF5 file")
        self.handle = handle
        if not on_disk:
            self.location = None

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        if self.handle:
            with self.explained():
                yield self.handle
        elif self.location:
            with super().open() as handle:
                yield handle
        else:
            raise DataError(f"{self.name} has been closed. Keep it open while it is being read")

    def stamp(self) -> str | None:
        return None if self.handle and self.handle.mode != "r" else super().stamp()

    def __reduce__(self) -> tuple[Any, ...]:
        with self.open() as handle:
            handle.flush()
            return (
                (Hdf5File, (self.location, self.name))
                if self.location
                else (_from_image, (handle.id.get_file_image(),))
            )


def _from_image(image: bytes) -> OpenHdf5File:
    return OpenHdf5File(h5py.File(io.BytesIO(image), "r"))


def _is_at_its_path(handle: h5py.File) -> bool:
    """Whether the file's name still leads to it: not once it is deleted or replaced, or the working folder changes."""
    try:
        return os.path.samestat(os.fstat(handle.id.get_vfd_handle()), os.stat(handle.filename))
    except OSError:
        return False


def is_settled(handle: h5py.File) -> bool:
    """Whether the bytes on disk are all there is, and nobody is adding to them."""
    return bool(handle.driver == "sec2" and handle.id.get_intent() == h5py.h5f.ACC_RDONLY)


def link_name(group: h5py.Group, name: str) -> bytes | None:
    """Return the bytes by which `group` knows its member `name`, or None if it has no such member.

    HDF5's names are bytes: usually UTF-8, but Latin-1 from many older Windows programs.
    """
    spellings = [name.encode()]
    if not name.isascii() and max(name) <= "\xff":
        spellings.append(name.encode("latin-1"))
    return next((spelling for spelling in spellings if spelling and group.id.links.exists(spelling)), None)


def lookup(handle: h5py.File, path: str) -> Any:
    """Return the group or dataset at `path`, in whichever encoding each part of that is stored, or None."""
    if path.isascii():
        return handle.get(path)
    node = handle
    for part in filter(None, path.split("/")):
        if not isinstance(node, h5py.Group) or not (name := link_name(node, part)):
            return None
        node = node.get(name)
    return node
