"""The stored values of a Zarr array."""

import array
import functools
import hashlib
import itertools
import math
import posixpath
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box
from streampca.errors import DataError, require
from streampca.formats.base import MAX_POSITIONS, Array
from streampca.formats.chunked.chunks import (
    Chunk,
    Position,
    as_positions,
    assemble,
    product,
    read_through_library,
)
from streampca.formats.chunked.codecs import Codecs
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import explained
from streampca.formats.zarr import nczarr
from streampca.formats.zarr.metadata import Node, storage_of, with_separator
from streampca.formats.zarr.shards import RUN_BYTES, Shards
from streampca.formats.zarr.stores import Store

_MAX_PROBES = MAX_POSITIONS // 16
_RESAVE = "Save it with another compressor, using the program that wrote it"


class ZarrArray(Array):
    """Read file by file where the codecs are common ones, and through zarr-python otherwise."""

    def __init__(self, store: Store, node: Node, name: str, dataset: str | None) -> None:
        node = with_separator(store, node)
        self.store, self.node = store, node
        self.path = posixpath.dirname(node.key)
        self.folder = posixpath.join(self.path, "")
        self.layout, self.keys, self.sharding = storage_of(name, node)
        header = self.layout.header(name, seekable=store.seekable, location=store.location, dataset=dataset)
        request, held = self.layout.chunk_bytes, 0
        if shards := self._shards(name):
            request = max(request, min(RUN_BYTES, request * math.prod(shards.sharding.chunks)))
            held = RUN_BYTES + (6 + store.in_flight) * shards.index_bytes
        self.header = replace(
            header,
            read_cost=header.read_cost + store.byte_cost + (store.request_cost + costs.FILE_CALL) / request,
            read_memory=header.read_memory + held + (0 if store.seekable else (store.in_flight + 1) * request),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_library"}

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        if self.layout.codecs:
            with explained(self.header.name):
                assemble(self.header.name, self.layout, self._chunks(box, self.layout.codecs), box, out)
        else:
            get = functools.partial(ask_library, self.store, self.path, self._library)
            read_through_library(self.header.name, self.layout, get, box, out)
            self._check_still_there()
        return out

    def stored_chunks(self) -> StoredChunks | None:
        found = array.array("q")
        if shards := self._shards(self.header.name):
            for positions in shards.stored(self._stored_files()):
                found.frombytes(positions.tobytes())
        else:
            found.extend(itertools.chain.from_iterable(self._stored_files()))
        return StoredChunks.regular(self.layout.shape, self.layout.chunk, as_positions(found, self.layout))

    def stamp(self) -> str | None:
        files = self.store.files(self.path, versions=True)
        if files is None:
            return None
        # A sum needs no sorted list of the files, so memory stays flat.
        digests = (hashlib.blake2b(repr(file).encode(), digest_size=16).digest() for file in files)
        return f"{sum(map(int.from_bytes, digests)) % 2**128:032x}"

    @functools.cached_property
    def _library(self) -> Any:
        return open_in_library(self.store, self.node, self.header.name)

    def _key(self, position: Position) -> str:
        return self.folder + self.keys.name(position)

    def _shards(self, name: str) -> Shards | None:
        return Shards(name, self.store, self.sharding, self._key) if self.sharding else None

    def _chunks(self, box: Box, codecs: Codecs) -> Iterator[Chunk]:
        ranges = self.layout.ranges(box)
        if shards := self._shards(self.header.name):
            chunks = shards.chunks(ranges)
        else:
            chunks = self.store.fetch((position, self._key(position), None) for position in product(ranges))
        any_missing = False
        for position, stored in chunks:
            any_missing |= stored is None
            yield position, stored, codecs
        if any_missing:
            self._check_still_there()

    def _check_still_there(self) -> None:
        """An array that was moved or deleted would otherwise read as its fill value."""
        if not list(self.store.present([(None, self.node.key)])):
            raise DataError(f"{self.header.name} vanished while it was being read. Restore it, and run again")

    def _stored_files(self) -> Iterator[Position]:
        if (files := self.store.files(self.path)) is not None:
            matches = map(self.keys.pattern(len(self.layout.shape)).fullmatch, (key for key, _ in files))
            return (tuple(map(int, match.groups())) for match in matches if match)
        per_file = self.sharding.chunks if self.sharding else (1,) * len(self.layout.shape)
        grid = [-(-size // count) for size, count in zip(self.layout.grid, per_file, strict=True)]
        if math.prod(grid) > _MAX_PROBES:
            raise DataError(
                f"{self.header.name} has {math.prod(grid):,} chunk files, too many to ask for one by one on a server "
                "that cannot list them. Use its s3:// or gs:// address, or copy it here"
            )
        return self.store.present((position, self._key(position)) for position in product([*map(range, grid)]))


def open_in_library(store: Store, node: Node, name: str) -> Any:
    """From the metadata that we hold, so that zarr-python reads, and creates, nothing."""
    import zarr
    from zarr.storage import StorePath

    document = dict(node.document)
    codecs = str([document.get(key) for key in ("filters", "compressor", "codecs")])
    if "pickle" in codecs:
        raise DataError(f"{name} is stored with pickle, which can run any code. Save it with another codec")
    if "snappy" in codecs and "'blosc'" in codecs:
        raise DataError(f"{name} uses Blosc with snappy among codecs that need zarr-python, which lacks it. {_RESAVE}")
    if "'imagecodecs_" in codecs:  # installing these does not make them known
        require("imagecodecs.numcodecs", "imaging").register_codecs(verbose=False)
    if "fletcher32" in str(filters := document.get("filters") or []):
        document["filters"] = [nczarr.Shuffle.from_config(f) if f["id"] == "shuffle" else f for f in filters]
    place = StorePath(store.for_library(), posixpath.dirname(node.key))
    try:
        with warnings.catch_warnings(action="ignore"):  # that a codec is not in the specification concerns writers
            return zarr.Array.from_dict(place, document)
    except (LookupError, TypeError, ValueError) as error:
        raise _undecodable(name, error) from error


def _undecodable(name: str, error: Exception) -> DataError:
    return DataError(f"{name} cannot be decoded: {error}. Install the package of its codec, or save it with another")


def ask_library(store: Store, path: str, library_array: Any, selection: Any) -> Any:
    from numcodecs.errors import UnknownCodecError

    try:
        return library_array[selection]
    except (ImportError, UnknownCodecError) as error:  # some codecs are looked for only now
        raise _undecodable(f"{store.name}: {path or 'it'}", error) from error
    except Exception as error:
        if (failure := store.failure(error, path)) is None:
            raise
    raise failure
