"""Where the files of a Zarr array are kept: the contract, and a local folder."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from streampca.errors import DataError
from streampca.formats.chunked.chunks import Extent, load
from streampca.formats.chunked.codecs import Bytes
from streampca.formats.files import explained, stamp_of

Tag = TypeVar("Tag")
Span = tuple[int, int] | None
"""A start and a size, or None for a whole file. A negative start counts from the end, and reaches it."""
Request = tuple[Tag, str | None, Span]
"""A tag for the caller, a key and a span. With no key, the answer is None."""


class RejectedError(DataError):
    """A request will not be answered, however often it is made."""


class ForbiddenError(RejectedError):
    """A server answered 403, which may also be its way of saying that a file is absent."""


class Store(ABC):
    """Files by key. Only one that is known to be absent is None; any other failure is a `DataError`."""

    name: str
    location: str | None
    seekable = False
    """Whether `fetch` gives extents, of which a part can be read."""
    in_flight = 1
    """How many answers one `fetch` may hold."""
    request_cost = 0.0
    byte_cost = 0.0
    """Roughly the seconds that a request, and a byte, add to reading a local file."""
    forbidden: ForbiddenError | None = None
    """The first refusal that `get` took for an absent file."""

    @abstractmethod
    def fetch(self, requests: Iterable[Request[Tag]]) -> Iterator[tuple[Tag, Extent | Bytes | None]]:
        """The answer to each request, in order, with its tag. An extent is valid until the next is asked for."""

    @abstractmethod
    def folders(self, path: str) -> list[str] | None:
        """The names of the folders in `path`. None if the store cannot be listed."""

    @abstractmethod
    def files(self, path: str, versions: bool = False) -> Iterator[tuple[str, str]] | None:
        """Each file below `path`, by its key from there, with its size and time if asked. None if unknown."""

    @abstractmethod
    def for_library(self) -> Any:
        """The same store as zarr-python wants it."""

    @abstractmethod
    def parent(self) -> "tuple[Store, str] | None":
        """The store one folder up, with the same name and location, and this folder's key there."""

    def get(self, key: str) -> bytes | None:
        """A metadata file, never a chunk. A 403 means absent only from a server that says the same of absent files."""
        try:
            return self.read(key)
        except ForbiddenError as error:
            refusal = error
        folder, name = posixpath.split(key)
        # Asking for the same name suits servers that refuse names with a dot. Those never get as far as .zattrs.
        try:
            self.read(posixpath.join(folder, "no-such-node", "zarr.json" if name == ".zattrs" else name))
        except ForbiddenError:
            self.forbidden = self.forbidden or refusal
            return None
        raise refusal

    def read(self, key: str) -> bytes | None:
        for _, found in self.fetch([(None, key, None)]):
            if found is not None:
                with explained(f"{self.name}: {key}"):
                    return bytes(load(found))
        return None

    def present(self, requests: Iterable[tuple[Tag, str]]) -> Iterator[Tag]:
        """The tags of the keys that exist."""
        return (tag for tag, found in self.fetch((tag, key, None) for tag, key in requests) if found is not None)

    def failure(self, error: Exception, key: str) -> DataError | None:
        """The error to raise instead of a library's, if that is this store's failure and must not be shown."""
        return None


class Folder(Store):
    seekable = True

    def __init__(self, root: str, name: str, location: str | None = None) -> None:
        self.root, self.name = os.path.abspath(root), name
        self.location = os.path.abspath(location or root)

    def fetch(self, requests: Iterable[Request[Tag]]) -> Iterator[tuple[Tag, Extent | None]]:
        opened, descriptor, length = None, None, 0
        try:
            for tag, key, span in requests:
                if key != opened:
                    if descriptor is not None:
                        os.close(descriptor)
                        descriptor = None
                    opened, descriptor = key, None if key is None else self._open(key)
                    length = 0 if descriptor is None else os.fstat(descriptor).st_size
                start, size = span or (0, length)
                offset = start if start >= 0 else max(0, length + start)
                yield tag, None if descriptor is None else (descriptor, offset, size)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _open(self, key: str) -> int | None:
        path = f"{self.root}/{key}"
        try:
            return os.open(path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError) as error:
            if os.path.islink(path):  # as git-annex and DataLad leave for content that was not fetched
                raise DataError(f"{self.name}: {key} is a link to a file that is not there. Fetch it") from error
            return None
        except OSError as error:
            raise self._unreadable(key, error) from error

    def _unreadable(self, key: str, error: OSError) -> DataError:
        return DataError(f"{self.name}: {key or 'it'} cannot be read: {error.strerror}. Check it and its permissions")

    def _entries(self, path: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(os.path.join(self.root, path)) as entries:
                yield from entries
        except FileNotFoundError:
            return
        except OSError as error:
            raise self._unreadable(path, error) from error

    def folders(self, path: str) -> list[str]:
        return sorted(entry.name for entry in self._entries(path) if entry.is_dir())

    def files(self, path: str, versions: bool = False, prefix: str = "") -> Iterator[tuple[str, str]]:
        for entry in self._entries(path):
            if entry.is_dir():
                yield from self.files(entry.path, versions, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, (stamp_of(entry.path) or "gone") if versions else ""

    def parent(self) -> tuple[Store, str] | None:
        above, name = os.path.split(self.root)
        return (Folder(above, self.name, self.location), name) if name else None

    def for_library(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.root, read_only=True)
