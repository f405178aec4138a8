"""The work that no method can skip: decoding the bytes and multiplying them in float32, on one worker a core."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import machine
from benchmarks.contenders.ours import as_lazy
from benchmarks.trial import Trial

PIECE = 2048
"""The vectors in one product: enough for BLAS to reach its full rate."""
PIECE_VALUES = 2**18
"""But short vectors come in larger numbers, or the calls would cost more than the products."""
KRYLOV_WIDTH = 64


def covariance(trial: Trial) -> None:
    rows = _chunk_rows(trial) or _piece(trial.data.shape[1])
    with trial.timed():
        _on_every_core(lambda worker: _syrk(_decoded(trial, worker, rows)))


def gram(trial: Trial) -> None:
    """The product cuts across the chunks, so the data is decoded whole first."""
    n, d = trial.data.shape[0], math.prod(trial.data.shape[1:])

    def decode(worker: int) -> None:
        for start, block in zip(_starts(n, rows, worker), _decoded(trial, worker, rows), strict=True):
            held[start : start + rows] = block

    with trial.timed():
        held, rows = np.empty((n, d), trial.data.dtype), _chunk_rows(trial)
        _on_every_core(decode)
        _on_every_core(lambda worker: _syrk((held[:, j : j + PIECE] for j in _starts(d, PIECE, worker)), outer=True))


def krylov_pass(trial: Trial) -> None:
    factor = np.ones((trial.data.shape[1], KRYLOV_WIDTH), np.float32)

    def multiply(worker: int) -> None:
        image = np.empty_like(factor)
        for block in _decoded(trial, worker, 4 * _chunk_rows(trial)):
            np.matmul(block.T, block @ factor, out=image)

    with trial.timed():
        _on_every_core(multiply)


def products_only(trial: Trial) -> None:
    """The `syrk` calls alone, on a piece that is already in memory."""
    short, long = sorted([trial.data.shape[0], math.prod(trial.data.shape[1:])])
    piece = np.ones((_piece(short), short), np.float32)
    with trial.timed():
        _on_every_core(lambda worker: _syrk(piece[: long - start] for start in _starts(long, len(piece), worker)))


def library_read(trial: Trial) -> None:
    with trial.timed():
        trial.open()[...]


def lazy_read(trial: Trial, labelled: bool) -> None:
    array = as_lazy(trial, labelled)
    with trial.timed():
        array.compute()


def plain_read(trial: Trial) -> None:
    with trial.timed():
        for path in trial.paths:
            machine.read_through(path)
    trial.note_throughput()


def _piece(length: int) -> int:
    return max(PIECE, PIECE_VALUES // length)


def _chunk_rows(trial: Trial) -> int | None:
    return trial.data.chunks and trial.data.stored_chunks[0]


def _starts(length: int, step: int, worker: int) -> range:
    return range(worker * step, length, machine.CORES * step)


def _on_every_core(work: Callable[[int], None]) -> None:
    with threadpool_limits(1), ThreadPoolExecutor(machine.CORES) as pool:
        list(pool.map(work, range(machine.CORES)))


def _decoded(trial: Trial, worker: int, rows: int) -> Iterator[np.ndarray]:
    """One worker's share of the rows, through streampca's decoder, in a reused buffer."""
    from streampca.formats import open_path

    array = open_path(str(trial.paths[0]))
    n, *rest = array.header.shape
    buffer = np.empty((rows, *rest), array.header.dtype)
    for start in _starts(n, rows, worker):
        count = min(rows, n - start)
        box = (slice(start, start + count), *(slice(0, length) for length in rest))
        yield array.read(box, buffer[:count]).reshape(count, -1)


def _syrk(blocks: Iterator[np.ndarray], outer: bool = False) -> None:
    product = None
    for stored in blocks:
        block = stored.astype(np.float32, copy=False)
        product = np.matmul(block, block.T, out=product) if outer else np.matmul(block.T, block, out=product)
