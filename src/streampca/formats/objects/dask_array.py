"""Dask arrays and DataFrames, computed a block at a time in the thread that reads."""

import bisect
import functools
import itertools
import math
from typing import Any

import dask.config
import dask.core
import numpy as np
from dask.optimization import cull
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, overlap, shape_of, within
from streampca.errors import DataError
from streampca.formats import catalog
from streampca.formats.base import Array, Header, decoded_dtype
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.conventions.decoded import DecodedArray
from streampca.formats.files import explained_in_library
from streampca.formats.objects.adapters import array_behind, chunks_behind
from streampca.formats.tables import dataframe

_NAME = "the Dask array"
_BLOCKS_HELD = 3  # a guess at one block's chain of tasks: an input, a temporary and the result


class DaskArray(Array):
    """A Dask array. A read computes only the blocks that it needs, in its own thread and without a scheduler."""

    def __init__(self, array: Any) -> None:
        if any(math.isnan(size) for size in array.shape):
            raise DataError(f"{_NAME} has chunks of unknown size: call .compute_chunk_sizes() on it first")
        dtype = decoded_dtype(array.dtype, _NAME)
        if np.ma.isMaskedArray(array._meta):
            dtype = np.result_type(dtype, np.float32)
        self._array = array
        self._edges = [[0, *itertools.accumulate(map(int, sizes))] for sizes in array.chunks]
        chunks = tuple(max(1, int(size)) for size in array.chunksize)
        is_even = all(set(sizes[:-1]) <= {most} for sizes, most in zip(array.chunks, chunks, strict=True))
        self.header = Header(
            name=_NAME,
            shape=tuple(edges[-1] for edges in self._edges),
            dtype=dtype,
            chunks=chunks,
            edges=() if is_even else tuple(tuple(edges[:-1]) for edges in self._edges),
            order=tuple(range(array.ndim)),
            axes=(None,) * array.ndim,
            read_cost=costs.READ_LAZY + costs.DASK_TASK / (math.prod(chunks) * dtype.itemsize),
            read_memory=_BLOCKS_HELD * math.prod(chunks) * max(dtype.itemsize, array.dtype.itemsize),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return DaskArray, (self._array,)

    @functools.cached_property
    def _graph(self) -> dict[Any, Any]:
        """The optimised graph, made once: `array[box].compute()` would walk every block's tasks on every read."""
        graph = self._array.__dask_graph__()
        # A persisted array's blocks are futures, which optimising leaves out for the scheduler to supply.
        futures = {key: task for key, task in graph.items() if _is_future(task)}
        return dict(self._array.__dask_optimize__(graph, self._array.__dask_keys__())) | futures

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        spans = [
            range(bisect.bisect_right(edges, part.start) - 1, bisect.bisect_left(edges, part.stop))
            for edges, part in zip(self._edges, box, strict=True)
        ]
        for index in itertools.product(*spans):
            extent = tuple(slice(edges[i], edges[i + 1]) for edges, i in zip(self._edges, index, strict=True))
            if shared := overlap(extent, box):
                with explained_in_library(_NAME, extent):
                    block, target = catalog.wrap(self._compute(index)), out[within(shared, box)]
                if block.header.shape != shape_of(extent) or not np.can_cast(
                    block.header.dtype, out.dtype, "same_kind"
                ):
                    raise DataError(
                        f"block {index} of {_NAME} is {block.header.dtype} {block.header.shape}, not the "
                        f"{out.dtype} {shape_of(extent)} that it declares: give map_blocks the right dtype and chunks"
                    )
                target[...] = block.read(within(shared, extent), target)
        return out

    def stored_chunks(self) -> StoredChunks | None:
        return chunks_behind(self.header, source_of(self._array))

    def _compute(self, index: tuple[int, ...]) -> Any:
        key = (self._array.name, *index)
        tasks, _ = cull(self._graph, [key])
        tasks = {name: _fetch(task) if _is_future(task) else task for name, task in tasks.items()}
        return dask.core.get(tasks, [key])[0]


def _is_future(task: object) -> bool:
    return type(task).__module__.startswith("distributed.") and hasattr(task, "result")


def _fetch(future: Any) -> Any:
    """Wait for one block of an array that was persisted on a cluster, and return it."""
    from distributed import get_client

    if future.client:
        return future.result()
    # A future that was sent to a worker has lost its client, and must be asked for again.
    client, graph = get_client(), {future.key: future}
    try:
        return client.get(graph, future.key, sync=False).result(timeout=2)
    except TimeoutError:  # it died with a worker: this way of waiting frees the thread to make it again
        return client.get(graph, future.key)


def source_of(array: Any) -> Any:
    """Return the array that `from_zarr` or `from_array` was given, or None if any operation has followed."""
    key = f"original-{array.name}"  # where the graphs of those two functions hold it
    return getattr(array.__dask_graph__(), "layers", {}).get(key, {}).get(key)


def wrap(data: Any) -> Array:
    # By type, since a Delayed has every attribute, and a DataFrame has one for each column.
    if hasattr(type(data), "to_dask_array") and data.ndim:
        return _wrap_table(data)
    if not hasattr(type(data), "chunksize"):
        raise DataError(f"a Dask {type(data).__name__} is not an array: give a Dask array or DataFrame, or .compute()")
    blocks = DaskArray(data)
    # Dask knows nothing of what the file says about its values and axes.
    ours = array_behind(blocks.header, source_of(data))
    return (
        blocks if ours is None or (type(ours) is DecodedArray and not (ours.scaling or any(ours.header.axes))) else ours
    )


def _wrap_table(table: Any) -> Array:
    """Wrap a Dask DataFrame or Series. Its partitions are computed once here, to count their rows."""
    dtype = dataframe.common_dtype(table)
    try:
        # A cluster's own way to shuffle cannot give one partition alone.
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            parts = table.astype(dtype).to_dask_array(lengths=True)
    except MemoryError:
        raise
    except Exception as error:  # whatever its tasks raise
        raise DataError(
            f"the Dask DataFrame cannot be computed ({type(error).__name__}: {error}): check what it is made from"
        ) from error
    return DaskArray(parts) if table.ndim == 1 else dataframe.with_column_names(DaskArray(parts), table.columns)
