"""Any store of zarr-python's that is not a local folder: memory, a zip file, fsspec."""

import posixpath
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any
from zipfile import BadZipFile

from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as LibraryStore
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from streampca.errors import DataError
from streampca.formats.chunks import damaged
from streampca.formats.codecs import Bytes
from streampca.formats.remote import describe_failure, in_flight
from streampca.formats.stores import Request, Span, Store, Tag


class LiveStore(Store):
    location = None
    in_flight = 4
    request_cost = 200e-6

    def __init__(self, store: LibraryStore) -> None:
        self.store = store
        self.name = f"a Zarr {type(store).__name__}"  # its own text may hold a secret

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
            cause = describe_failure(error)
        raise DataError(f"{self.name}: {key} cannot be read: {cause}. Check that the store is open and can be reached")

    def folders(self, path: str) -> list[str] | None:
        if not self.store.supports_listing:
            return None
        names = self._run(_collect(self.store.list_dir(path)), path)
        return sorted({name for name in names if name != "zarr.json" and not name.startswith(".z")})

    def files(self, path: str, versions: bool = False) -> Iterator[tuple[str, str]] | None:
        if versions or not self.store.supports_listing:
            return None
        prefix = posixpath.join(path, "")
        return ((key.removeprefix(prefix), "") for key in self._run(_collect(self.store.list_prefix(prefix)), path))

    def for_library(self) -> LibraryStore:
        return self.store


async def _collect(names: AsyncIterator[str]) -> list[str]:
    return [name async for name in names]
