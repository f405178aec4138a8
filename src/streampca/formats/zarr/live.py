"""Any store of zarr-python's that is not a local folder: memory, a zip file, fsspec."""

import posixpath
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any
from zipfile import BadZipFile

from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as LibraryStore
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ObjectStore, WrapperStore

from streampca import costs
from streampca.errors import DataError
from streampca.formats.chunked.chunks import damaged
from streampca.formats.chunked.codecs import Bytes
from streampca.formats.urls import failed_request, in_flight, split_url
from streampca.formats.zarr.stores import ForbiddenError, Request, Span, Store, Tag


class LiveStore(Store):
    location = None
    in_flight = 4
    request_cost = costs.LIBRARY_CALL

    def __init__(self, store: LibraryStore, name: str | None = None) -> None:
        self.store = store
        inner = _unwrapped(store)
        # The text of any but a local store may hold a secret.
        is_local = isinstance(inner, FsspecStore) and "file" in inner.fs.protocol
        self.name = inner.path if is_local else name or f"a Zarr {type(store).__name__}"
        # These claim to list, but web servers do not, or answer with a page that may leave files out.
        is_web = type(getattr(inner, "fs", None) or getattr(inner, "store", None)).__name__.startswith("HTTP")
        self._lists = store.supports_listing and not is_web

    def parent(self) -> tuple[Store, str] | None:
        above = _above(_unwrapped(self.store))
        return above and (LiveStore(above[0], self.name), above[1])

    def fetch(self, requests: Iterable[Request[Tag]]) -> Iterator[tuple[Tag, Bytes | None]]:
        return in_flight(self._get, requests, self.in_flight)

    def _get(self, key: str, span: Span) -> Bytes | None:
        part = span and (SuffixByteRequest(span[1]) if span[0] < 0 else RangeByteRequest(span[0], sum(span)))
        found = self._run(self.store.get(key, default_buffer_prototype(), part), key)
        return None if found is None else found.as_numpy_array().data.cast("B")

    def _run(self, call: Any, key: str) -> Any:
        try:
            return sync(call)
        except (BadZipFile, zlib.error) as error:  # a ZipStore's checksums
            raise damaged(self.name, key, error) from error
        except Exception as error:  # each store has exceptions of its own
            failure = self._failed(error, key)
        raise failure

    def _failed(self, error: Exception, key: str) -> DataError:
        remedy = "Check that the store is open and can be reached"
        return failed_request(error, f"{self.name}: {key} cannot be read", remedy)

    def _list(self, lister: Callable[[str], AsyncIterator[str]], path: str) -> list[str] | None:
        try:
            return self._run(_collect(lister, path), path) if self._lists else None
        except ForbiddenError:
            return None

    def folders(self, path: str) -> list[str] | None:
        names = self._list(self.store.list_dir, path)
        return names and sorted({name for name in names if name != "zarr.json" and not name.startswith(".z")})

    def files(self, path: str, versions: bool = False) -> Iterator[tuple[str, str]] | None:
        prefix = posixpath.join(path, "")
        keys = None if versions else self._list(self.store.list_prefix, prefix)
        return None if keys is None else ((key.removeprefix(prefix), "") for key in keys)

    def for_library(self) -> LibraryStore:
        return self.store


def _unwrapped(store: Any) -> Any:
    """What zarr-python's own logs and caches stand in front of. Other wrappers may change the bytes."""
    while isinstance(store, WrapperStore) and type(store).__module__.startswith("zarr."):
        store = store._store
    return store


def _above(store: Any) -> tuple[LibraryStore, str] | None:
    """The store one folder up, and the name of this one there."""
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
        split = split_url(inner.url)
        return split and (ObjectStore(type(inner)(split[0], **keywords), read_only=True), split[1])
    above, name = posixpath.split(str(inner.prefix or "").rstrip("/"))
    if "prefix" in keywords:
        keywords["prefix"] = above or None
    else:  # a local store's is its first argument
        arguments = (above,)
    return (ObjectStore(type(inner)(*arguments, **keywords), read_only=True), name) if name else None


async def _collect(lister: Callable[[str], AsyncIterator[str]], path: str) -> list[str]:
    return [name async for name in lister(path)]
