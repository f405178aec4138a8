"""The files of a Zarr store, read through zarr-python's stores.

This adds what those lack: errors that name the file and hold no secret, the groups above a store's root, the stamps of
files, and positional reads of local ones.

A library's exception may quote the request and the server's answer, and either can hold a secret. So none is chained
or quoted: our errors are raised outside the `except` block, with a cause in our own words.
"""

import collections
import functools
import itertools
import os
import posixpath
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from zipfile import BadZipFile

from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as LibraryStore
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync  # zarr-python's stores are asynchronous, and must run on its own event loop
from zarr.storage import FsspecStore, LocalStore, ObjectStore, WrapperStore

from streampca import costs
from streampca.errors import DataError, StreamPCAError, UsageError, require
from streampca.formats import urls
from streampca.formats.chunked.chunks import Extent, damaged, load
from streampca.formats.chunked.codecs import Bytes
from streampca.formats.files import explained, stamp_of
from streampca.system.files import open_descriptor

Tag = TypeVar("Tag")
_Answer = TypeVar("_Answer")
Span = tuple[int, int] | None
"""The part of a file to read, as a start and a size, or None for all of it. A negative start counts from the end."""
Request = tuple[Tag, str | None, Span]
"""A tag that comes back with the answer, a file's key and the part to read. With no key, the answer is None."""


class RejectedError(DataError):
    """The server refused a request, and asking again will not help."""


class ForbiddenError(RejectedError):
    """The server answered 403, which may also be its way of saying that a file is absent."""


class Store:
    """Any store of zarr-python's, such as memory, a zip file or fsspec, whose files are named by keys.

    Only a file that is known to be absent reads as None. Any other failure is a `DataError`.
    """

    location: str | None = None
    """The path or the public part of the URL, if the store can be opened again from one."""
    seekable = False
    """Whether `fetch` gives extents of open files, of which a part can be read, instead of bytes."""
    in_flight = 4
    """How many requests one `fetch` has under way at once."""
    request_cost, byte_cost = costs.LIBRARY_CALL, 0.0
    """Roughly the seconds that a request, and a byte, add to reading a local file."""
    forbidden: ForbiddenError | None = None
    """The first 403 that `read_metadata` took for an absent file."""
    _failure, _remedy = "cannot be read", "Check that the store is open and can be reached"

    def __init__(self, library: LibraryStore, name: str | None = None) -> None:
        self.library = library
        inner = _unwrapped(library)
        # The text of any but a local store may hold a secret.
        is_local = isinstance(inner, FsspecStore) and "file" in inner.fs.protocol
        self.name: str = inner.path if is_local else name or f"a Zarr {type(library).__name__}"
        # These claim to list, but web servers do not, or answer with a page that may leave files out.
        is_web = type(getattr(inner, "fs", None) or getattr(inner, "store", None)).__name__.startswith("HTTP")
        self._can_list = library.supports_listing and not is_web

    def fetch(self, requests: Iterable[Request[Tag]]) -> Iterator[tuple[Tag, Extent | Bytes | None]]:
        """Yield the answer to each request with its tag, in order. An extent is valid until the next is asked for."""
        return _concurrently(self._get, requests, self.in_flight)

    def present(self, requests: Iterable[tuple[Tag, str]]) -> Iterator[Tag]:
        """Yield the tags of the keys that exist. They are fetched, since fsspec's `exists` hides failed requests."""
        return (tag for tag, found in self.fetch((tag, key, None) for tag, key in requests) if found is not None)

    def has(self, key: str) -> bool:
        return any(self.present([(True, key)]))

    def read(self, key: str) -> bytes | None:
        for _, found in self.fetch([(None, key, None)]):
            if found is not None:
                with explained(f"{self.name}: {key}"):
                    return bytes(load(found))
        return None

    def read_metadata(self, key: str) -> bytes | None:
        """Like `read`, but a 403 means that the file is absent if the server also says so of one that cannot exist."""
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

    def folders(self, path: str) -> list[str] | None:
        """List the names in `path` that may be groups or arrays. None if the store cannot be listed."""
        names = self._list(self.library.list_dir, path)
        return names and sorted({name for name in names if name != "zarr.json" and not name.startswith(".z")})

    def files(self, path: str, stamps: bool = False) -> Iterator[tuple[str, str]] | None:
        """List the files below `path` by their keys from there, with `stamps` that change when they do, if asked.

        None if the store cannot be listed, or has no stamps.
        """
        prefix = posixpath.join(path, "")
        keys = None if stamps else self._list(self.library.list_prefix, prefix)
        return None if keys is None else ((key.removeprefix(prefix), "") for key in keys)

    def parent(self) -> "tuple[Store, str] | None":
        """Return the store one folder up, with the same name and location, and this folder's key there."""
        above = _parent_of(_unwrapped(self.library))
        return above and (Store(above[0], self.name), above[1])

    def as_failed_request(self, error: Exception, key: str) -> DataError | None:
        """Return the error to raise in place of one from `zarr.Array`, if a request caused it and not a codec."""
        return None

    def _get(self, key: str, span: Span) -> Bytes | None:
        part = span and (SuffixByteRequest(span[1]) if span[0] < 0 else RangeByteRequest(span[0], sum(span)))
        found = self._ask(key, lambda: sync(self.library.get(key, default_buffer_prototype(), part)))
        return None if found is None else found.as_numpy_array().data.cast("B")

    def _list(self, lister: Callable[[str], AsyncIterator[str]], path: str) -> list[str] | None:
        async def collect() -> list[str]:
            return [name async for name in lister(path)]

        try:
            return self._ask(path, lambda: sync(collect())) if self._can_list else None
        except ForbiddenError:  # listing a bucket is a permission of its own
            return None

    def _ask(self, key: str, request: Callable[[], _Answer]) -> _Answer:
        """Make a request about `key`, and turn its failure into an error that holds no secret."""
        try:
            return request()
        except StreamPCAError:
            raise
        except (BadZipFile, zlib.error) as error:  # a ZipStore's checksums
            raise damaged(self.name, key, error) from error
        except Exception as error:  # each store has exceptions of its own
            failure = self._failed(error, key)
        raise failure

    def _failed(self, error: Exception, key: str) -> DataError:
        cause, remedy = urls.describe_failure(error), self._remedy
        if cause == urls.NO_RANGES:
            remedy = "Shards are read in parts, so download the store, or use a server that sends ranges"
        message = f"{self.name}: {key or 'it'} {self._failure}: {cause}. {remedy}"
        if "403" in cause or isinstance(error, PermissionError):
            return ForbiddenError(
                f"{message}. Some servers answer so for a file that is absent, unless you may list them"
            )
        return (RejectedError if re.search(r"answered 4(?!08|29)", cause) else DataError)(message)


class UrlStore(Store):
    """A store at a URL, read through zarr-python's `ObjectStore`.

    It is listed by obstore itself, since zarr-python drops the sizes and times that stamps are made of. Its pickle is
    the whole URL and not the client, so that each of a cluster's workers connects with its own environment.
    """

    in_flight = 8
    request_cost, byte_cost = costs.WEB_REQUEST, costs.DOWNLOAD
    _failure, _remedy = "cannot be fetched", "Check the URL, the network and the credentials, then run again"

    def __init__(self, url: str, name: str | None = None) -> None:
        self._url = url
        self.name = self.location = name or urls.public(url)
        self._can_list = url.lower().startswith(("s3://", "gs://"))
        if not self._can_list and not url.lower().startswith(("http://", "https://")):
            remedy = "Give its path instead" if url.lower().startswith("file:") else "Copy it here first"
            raise UsageError(f"{self.name}: only s3://, gs://, https:// and http:// are read. {remedy}")
        require("obstore", "remote")

    def __reduce__(self) -> tuple[Any, ...]:
        return UrlStore, (self._url, self.name)

    @functools.cached_property
    def library(self) -> ObjectStore[Any]:  # type: ignore[override]
        return ObjectStore(self._ask("", lambda: urls.connect(self._url)), read_only=True)

    def present(self, requests: Iterable[tuple[Tag, str]]) -> Iterator[Tag]:
        def exists(key: str, _: Span) -> bool:
            return self._ask(key, lambda: sync(self.library.exists(key)))

        answers = _concurrently(exists, ((tag, key, None) for tag, key in requests), 4 * self.in_flight)
        return (tag for tag, found in answers if found)

    def folders(self, path: str) -> list[str] | None:
        if not self._can_list:
            return None
        try:
            listing = self._ask(path, lambda: self.library.store.list_with_delimiter(path or None))
        except ForbiddenError:
            return None
        return sorted(map(posixpath.basename, listing["common_prefixes"]))

    def files(self, path: str, stamps: bool = False) -> Iterator[tuple[str, str]] | None:
        if not self._can_list:
            return None
        objects = self._objects(path)
        try:  # the first page shows whether listing is allowed
            return itertools.chain(list(itertools.islice(objects, 1)), objects)
        except ForbiddenError:
            return None

    def parent(self) -> tuple[Store, str] | None:
        split = urls.split_url(self._url)
        return split and (UrlStore(split[0], self.name), split[1])

    def as_failed_request(self, error: Exception, key: str) -> DataError | None:
        while isinstance(error, ExceptionGroup):  # as newer versions of zarr-python raise for the parts of a shard
            error = error.exceptions[0]
        is_request = isinstance(error, require("obstore.exceptions", "remote").BaseError | OSError)
        return self._failed(error, key) if is_request else None

    def _objects(self, path: str) -> Iterator[tuple[str, str]]:
        pages = self._ask(path, lambda: iter(self.library.store.list(path or None, chunk_size=1000)))
        while page := self._ask(path, lambda: next(pages, None)):
            for entry in page:
                stamp = f"{entry['size']}:{entry['last_modified']}:{entry['e_tag']}"
                yield entry["path"].removeprefix(posixpath.join(path, "")), stamp


class FolderStore(Store):
    """A store in a local folder, whose files are read directly.

    zarr-python's `LocalStore` is slower, and takes a link to a file that was never fetched for an unwritten chunk.
    """

    seekable, in_flight, request_cost = True, 1, 0.0

    def __init__(self, root: str, name: str, location: str | None = None) -> None:
        self.root, self.name = os.path.abspath(root), name
        self.location = os.path.abspath(location or root)
        self.library = LocalStore(self.root, read_only=True)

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

    def folders(self, path: str) -> list[str]:
        return sorted(entry.name for entry in self._entries(path) if entry.is_dir())

    def files(self, path: str, stamps: bool = False, prefix: str = "") -> Iterator[tuple[str, str]]:
        for entry in self._entries(path):
            if entry.is_dir():
                yield from self.files(entry.path, stamps, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, (stamp_of(entry.path) or "gone") if stamps else ""

    def parent(self) -> tuple[Store, str] | None:
        above, name = os.path.split(self.root)
        return (FolderStore(above, self.name, self.location), name) if name else None

    def _open(self, key: str) -> int | None:
        path = f"{self.root}/{key}"
        try:
            return open_descriptor(path)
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


def _concurrently(
    get: Callable[[str, Span], _Answer], requests: Iterable[Request[Tag]], count: int
) -> Iterator[tuple[Tag, _Answer | None]]:
    """Yield the answers in order, with `count` requests under way at once."""
    pool = ThreadPoolExecutor(count)
    waiting: collections.deque[tuple[Tag, Future[_Answer | None]]] = collections.deque()
    try:
        for tag, key, span in requests:
            waiting.append((tag, pool.submit(get, key, span) if key else pool.submit(lambda: None)))
            if len(waiting) == count:
                yield waiting[0][0], waiting.popleft()[1].result()
        while waiting:
            yield waiting[0][0], waiting.popleft()[1].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _unwrapped(store: Any) -> Any:
    """Return the store behind zarr-python's own logs and caches. Other wrappers stay: they may change the bytes."""
    while isinstance(store, WrapperStore) and type(store).__module__.startswith("zarr."):
        store = store._store
    return store


def _parent_of(store: Any) -> tuple[LibraryStore, str] | None:
    """Return zarr-python's store for the folder above `store`, and this one's name there. None if there is none."""
    if type(store) is LocalStore:
        root = store.root.absolute()
        return (LocalStore(root.parent, read_only=True), root.name) if root.name else None
    if type(store) is FsspecStore:
        above, name = posixpath.split(store.path.rstrip("/"))
        return (FsspecStore(store.fs, read_only=True, path=above), name) if name and above[-1:] != ":" else None
    if type(store) is not ObjectStore or not hasattr(inner := store.store, "__getnewargs_ex__"):
        return None
    arguments, keywords = inner.__getnewargs_ex__()  # how obstore itself makes a store again
    if hasattr(inner, "url"):
        split = urls.split_url(inner.url)
        return split and (ObjectStore(type(inner)(split[0], **keywords), read_only=True), split[1])
    above, name = posixpath.split(str(inner.prefix or "").rstrip("/"))
    if "prefix" in keywords:
        keywords["prefix"] = above or None
    else:  # a local store's is its first argument
        arguments = (above,)
    return (ObjectStore(type(inner)(*arguments, **keywords), read_only=True), name) if name else None
