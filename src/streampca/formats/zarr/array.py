"""The stored values of a Zarr array: decoded here if the codecs are common ones, and by zarr-python otherwise."""

import array
import functools
import hashlib
import itertools
import math
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numcodecs.errors import UnknownCodecError
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Shape
from streampca.errors import DataError, StreamPCAError, require
from streampca.formats.base import MAX_POSITIONS, Array
from streampca.formats.chunked.chunks import (
    BATCH,
    Chunk,
    Extent,
    Position,
    as_positions,
    assemble,
    damaged,
    load,
    product,
    read_through_library,
)
from streampca.formats.chunked.codecs import DAMAGE, Bytes, Codecs, check_size
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import explained
from streampca.formats.zarr import nczarr
from streampca.formats.zarr.metadata import Node, Sharding, open_in_library, storage_of, with_separator
from streampca.formats.zarr.stores import Request, Store

_MAX_PROBES = MAX_POSITIONS // 16
"""The most files that are asked for one by one, on a server that cannot list them."""
_RUN_BYTES = 1 << 20
"""Chunks that lie side by side in a shard are fetched together, up to this size."""
_ABSENT = 2**64 - 1
"""The offset and the size that a shard's index gives for a chunk that is not stored."""
_Run = list[tuple[Position, int, int]]
"""The chunks that one request fetches, with their offsets and sizes."""


class ZarrArray(Array):
    """An array of numbers in a Zarr store."""

    def __init__(self, store: Store, node: Node, name: str, dataset: str | None) -> None:
        self.store, self.node = store, with_separator(store, node)
        self.storage = storage_of(store, self.node, name)
        self.layout = self.storage.layout
        self._folder = posixpath.join(node.path, "")
        self._chunks_per_file = self.storage.sharding.chunks if self.storage.sharding else (1,) * len(self.layout.shape)
        self._library = LibraryArray(store, self.node, name)
        header = self.layout.header(name, seekable=store.seekable, location=store.location, dataset=dataset)
        request_bytes, buffer_bytes = self.layout.chunk_bytes, 0
        if shards := self._shards(name):
            request_bytes = max(request_bytes, min(_RUN_BYTES, request_bytes * math.prod(shards.sharding.chunks)))
            buffer_bytes = _RUN_BYTES + (6 + store.in_flight) * shards.index_bytes
        if not store.seekable:
            buffer_bytes += (store.in_flight + 1) * request_bytes
        self.header = replace(
            header,
            read_cost=header.read_cost + store.byte_cost + (store.request_cost + costs.FILE_CALL) / request_bytes,
            read_memory=header.read_memory + buffer_bytes,
        )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if not out.size:
            return out
        if self.layout.codecs:
            with explained(self.header.name):
                assemble(self.header.name, self.layout, self._chunks(box, self.layout.codecs), box, out)
        else:
            if self.store.seekable:
                self._check_local_files(box)
            read_through_library(self.header.name, self.layout, self._library.read, box, out)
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
        files = self.store.files(self.node.path, stamps=True)
        if files is None:
            return None
        # A sum needs no sorted list of the files, so memory stays flat.
        digests = (hashlib.blake2b(repr(file).encode(), digest_size=16).digest() for file in files)
        return f"{sum(map(int.from_bytes, digests)) % 2**128:032x}"

    def _key(self, position: Position) -> str:
        return self._folder + self.storage.key_template.format(*position)

    def _shards(self, name: str) -> "_Shards | None":
        sharding = self.storage.sharding
        return _Shards(name, self.store, sharding, self._key) if sharding else None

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

    def _check_local_files(self, box: Box) -> None:
        """Open each file that `box` touches: zarr-python reads a link to an unfetched file as the fill value."""
        self._check_still_there()
        for position in product(_files_touched(self.layout.ranges(box), self._chunks_per_file)):
            self.store.has(self._key(position))

    def _check_still_there(self) -> None:
        """An array that was moved or deleted would otherwise read as its fill value."""
        if not self.store.has(self.node.key):
            raise DataError(f"{self.header.name} vanished while it was being read. Restore it, and run again")

    def _stored_files(self) -> Iterator[Position]:
        """Yield the position of each file that exists: a shard's if there are shards, or else a chunk's."""
        if (files := self.store.files(self.node.path)) is not None:
            pattern = re.compile(r"(\d{1,18})".join(map(re.escape, self.storage.key_template.split("{}"))), re.ASCII)
            matches = (pattern.fullmatch(key) for key, _ in files)
            return (tuple(map(int, match.groups())) for match in matches if match)
        grid = [-(-size // count) for size, count in zip(self.layout.grid, self._chunks_per_file, strict=True)]
        if math.prod(grid) > _MAX_PROBES:
            raise DataError(
                f"{self.header.name} has {math.prod(grid):,} chunk files, too many to ask for one by one on a server "
                "that cannot list them. Use its s3:// or gs:// address, or copy it here"
            )
        return self.store.present((position, self._key(position)) for position in product([*map(range, grid)]))


@dataclass
class LibraryArray:
    """An array of any type that zarr-python decodes. It is opened by its first read, and again after pickling."""

    store: Store
    node: Node
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryArray, (self.store, self.node, self.name)

    def read(self, selection: Any) -> Any:
        """Return the values in `selection`. A codec's own exception is left for the caller, who knows the chunk."""
        opened = self._opened
        try:
            return opened[selection]
        except (ImportError, UnknownCodecError) as error:  # some codecs are looked for only now
            raise self._undecodable(error) from error
        except Exception as error:
            if (failure := self.store.as_failed_request(error, self.node.path)) is None:
                raise
        raise failure  # outside the `except` block, since the library's error may hold a secret

    def read_all(self) -> NDArray[Any]:
        try:
            return np.asarray(self.read(...))
        except StreamPCAError:
            raise
        except Exception as error:  # each codec has exceptions of its own
            raise damaged(self.name, "a chunk", error) from error

    @functools.cached_property
    def _opened(self) -> Any:
        document, changes = self.node.document, {}
        codecs = str([document.get(key) for key in ("filters", "compressor", "codecs")])
        if "pickle" in codecs:
            raise DataError(f"{self.name} is stored with pickle, which can run any code. Save it with another codec")
        if "snappy" in codecs and "'blosc'" in codecs:
            raise DataError(
                f"{self.name} uses Blosc with snappy among codecs that need zarr-python, which lacks it. "
                "Save it with another compressor, using the program that wrote it"
            )
        if "'imagecodecs_" in codecs:  # installing these does not make them known
            require("imagecodecs.numcodecs", "imaging").register_codecs(verbose=False)
        if "fletcher32" in str(filters := document.get("filters") or []):
            changes["filters"] = [nczarr.Shuffle.from_config(f) if f["id"] == "shuffle" else f for f in filters]
        try:
            return open_in_library(self.store, self.node, **changes)
        except (LookupError, TypeError, ValueError) as error:
            raise self._undecodable(error) from error

    def _undecodable(self, error: Exception) -> DataError:
        return DataError(
            f"{self.name} cannot be decoded: {error}. Install the package of its codec, or save it with another"
        )


@dataclass(frozen=True)
class _Shards:
    """Finds the chunks inside an array's shards, and fetches neighbours with one request."""

    name: str
    store: Store
    sharding: Sharding
    key: Callable[[Position], str]
    """Gives the key of the shard at a position."""

    @property
    def index_bytes(self) -> int:
        return 16 * math.prod(self.sharding.chunks)

    def chunks(self, ranges: list[range]) -> Iterator[tuple[Position, Extent | Bytes | None]]:
        """Yield the position and the bytes of every chunk in `ranges`, shard by shard. An absent one has None."""
        for run, found in self.store.fetch(self._requests(ranges)):
            first, start, first_size = run[0]
            if not first_size:
                yield from ((position, None) for position, _, _ in run)
            elif found is None:
                raise damaged(self.name, f"chunk {first}", "its shard vanished while it was being read")
            elif len(run) == 1:
                yield first, found
            else:
                try:
                    data = memoryview(load(found))
                except EOFError as error:
                    raise damaged(self.name, f"chunk {run[-1][0]}", error) from error
                for position, offset, size in run:
                    yield position, data[offset - start : offset - start + size]

    def stored(self, shards: Iterable[Position]) -> Iterator[NDArray[np.int64]]:
        """Yield the positions, of shape (count, axes), of the chunks that each of `shards` holds."""
        for shard, index in self._indexes(shards):
            yield np.argwhere(index[..., 1] > 0) + np.multiply(shard, self.sharding.chunks)

    def _indexes(self, shards: Iterable[Position]) -> Iterator[tuple[Position, NDArray[np.int64]]]:
        """Yield each shard with the offset and the size of its chunks. Both are 0 where there is no chunk."""
        codecs, shape = self.sharding.index_codecs, (*self.sharding.chunks, 2)
        size = self.index_bytes + 4 * bool(codecs.checksum)
        span = (0 if self.sharding.index_at_start else -size, size)
        for shard, found in self.store.fetch((shard, self.key(shard), span) for shard in shards):
            if found is None:
                yield shard, np.broadcast_to(np.int64(0), shape)
                continue
            try:
                data = load(found)
                check_size(len(data), size)
                index = np.ndarray(shape, "<u8", codecs.decode(data, np.empty(self.index_bytes, np.uint8)))
                absent = (index == _ABSENT).all(axis=-1, keepdims=True)
                if not (absent[..., 0] | ((index < 2**62).all(axis=-1) & (index[..., 1] > 0))).all():
                    raise ValueError("it holds impossible offsets")
            except DAMAGE as error:
                raise damaged(self.name, f"the index of shard {self.key(shard)}", error) from error
            yield shard, np.where(absent, 0, index).astype(np.int64)

    def _requests(self, ranges: list[range]) -> Iterator[Request[_Run]]:
        """Yield requests for the chunks in `ranges`. One for absent chunks has no key."""
        counts = self.sharding.chunks
        for shard, index in self._indexes(product(_files_touched(ranges, counts))):
            corner = np.multiply(shard, counts)
            box = tuple(slice(max(r.start - at, 0), r.stop - at) for r, at in zip(ranges, corner, strict=True))
            wanted = index[box]
            entries = wanted.reshape(-1, 2)
            by_offset = np.lexsort((entries[:, 0], entries[:, 1] > 0))
            origin = corner + [side.start for side in box]
            for start in range(0, len(by_offset), BATCH):
                batch = by_offset[start : start + BATCH]
                positions = np.stack(np.unravel_index(batch, wanted.shape[:-1]), axis=1) + origin
                for run in _runs(zip(map(tuple, positions.tolist()), *entries[batch].T.tolist(), strict=True)):
                    (_, first, _), (_, last, size) = run[0], run[-1]
                    yield run, self.key(shard) if size else None, (first, last + size - first)


def _files_touched(ranges: list[range], counts: Shape) -> list[range]:
    """Return the positions of the files that hold the chunks in `ranges`, where each holds `counts` of them."""
    return [range(r.start // count, -(-r.stop // count)) for r, count in zip(ranges, counts, strict=True)]


def _runs(chunks: Iterable[tuple[Position, int, int]]) -> Iterator[_Run]:
    """Group `chunks` into runs of neighbours. The absent ones must come first, and the rest by offset."""
    run: _Run = []
    for chunk in chunks:
        _, offset, size = chunk
        if run:
            _, last, last_size = run[-1]
            if offset != last + last_size or bool(size) != bool(last_size) or offset + size - run[0][1] > _RUN_BYTES:
                yield run
                run = []
        run.append(chunk)
    yield run
