"""The chunks inside the shards of a Zarr array."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.formats.chunked.chunks import BATCH, Extent, Position, damaged, load, product
from streampca.formats.chunked.codecs import DAMAGE, Bytes, check_size
from streampca.formats.zarr.metadata import Sharding
from streampca.formats.zarr.stores import Request, Store

RUN_BYTES = 1 << 20
"""Chunks that lie side by side are fetched together, up to this size."""
_ABSENT = 2**64 - 1
_Run = list[tuple[Position, int, int]]
"""Chunks, with their offsets and sizes, that one request fetches."""


@dataclass(frozen=True)
class Shards:
    name: str
    store: Store
    sharding: Sharding
    key: Callable[[Position], str]

    @property
    def index_bytes(self) -> int:
        return 16 * math.prod(self.sharding.chunks)

    def chunks(self, ranges: list[range]) -> Iterator[tuple[Position, Extent | Bytes | None]]:
        """Every chunk in `ranges`, shard by shard."""
        for run, found in self.store.fetch(self._requests(ranges)):
            first, start, _ = run[0]
            if not run[0][2]:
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
        """The positions, (count, axes), of the chunks in each of `shards`."""
        for shard, index in self._indexes(shards):
            yield np.argwhere(index[..., 1] > 0) + np.multiply(shard, self.sharding.chunks)

    def _indexes(self, shards: Iterable[Position]) -> Iterator[tuple[Position, NDArray[np.int64]]]:
        """Each shard's offsets and sizes; both are 0 where there is no chunk."""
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
        counts = self.sharding.chunks
        touched = [range(r.start // count, -(-r.stop // count)) for r, count in zip(ranges, counts, strict=True)]
        for shard, index in self._indexes(product(touched)):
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


def _runs(chunks: Iterable[tuple[Position, int, int]]) -> Iterator[_Run]:
    """`chunks`, which come absent ones first and then by offset, grouped into requests."""
    run: _Run = []
    for chunk in chunks:
        _, offset, size = chunk
        if run:
            _, last, last_size = run[-1]
            if offset != last + last_size or bool(size) != bool(last_size) or offset + size - run[0][1] > RUN_BYTES:
                yield run
                run = []
        run.append(chunk)
    yield run
