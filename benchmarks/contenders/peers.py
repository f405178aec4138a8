"""Other ways to fit a PCA, each written as someone who knows the library would write it.

The batch sizes are the fastest of a sweep from 8 to 128 MB on two cores. Peers that run their own threads get
single-threaded BLAS; the others get threaded BLAS.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController, threadpool_limits

from benchmarks.data.formats import FORMATS
from benchmarks.subspace import subspace_iteration
from benchmarks.trial import Trial

RESIDUAL = 1e-5
"""What streampca promises, relative to each variance. A peer that iterates may stop there too."""
SVDS_TOLERANCE = RESIDUAL**0.5  # SciPy's `svds` squares it


def batch_rows(trial: Trial, megabytes: float) -> int:
    """The rows in about so many megabytes of float64, in whole chunks."""
    chunk = trial.data.stored_chunks[0] if trial.data.chunks else 1
    return chunk * max(1, round(megabytes * 1e6 / (8 * np.prod(trial.data.shape[1:]) * chunk)))


def batches(array: Any, rows: int, least: int = 1) -> Iterator[np.ndarray]:
    """As matrices. A last batch of fewer than `least` rows joins the one before."""
    starts = range(0, max(1, array.shape[0] - least + 1), rows)
    for start in starts:
        batch = array[start : None if start == starts[-1] else start + rows]
        yield batch.reshape(len(batch), -1)


def leading(products: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The top k eigenvalues (k,) and eigenvectors (d, k)."""
    from scipy.linalg import eigh

    size = len(products)
    values, vectors = eigh(products, subset_by_index=(size - k, size - 1)) if 4 * k < size else eigh(products)
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def numpy_loop(trial: Trial, megabytes: float = 32) -> np.ndarray:
    """A float64 covariance about the first batch's mean, in one reused buffer, with threaded `syrk`."""
    with trial.timed():
        array, rows = trial.open(), batch_rows(trial, megabytes)
        n, d = array.shape
        anchor = array[: min(rows, 1024)].mean(0, dtype=np.float64)
        buffer, ones, total, products = np.empty((rows, d)), np.ones(rows), np.zeros(d), np.zeros((d, d))
        for batch in batches(array, rows):
            block = np.subtract(batch, anchor, out=buffer[: len(batch)])
            total += ones[: len(block)] @ block
            products += block.T @ block
        return leading((products - np.outer(total, total / n)) / (n - 1), trial.k)[0]


def numpy_gram(trial: Trial, dtype: str = "float64") -> np.ndarray:
    """The whole array in RAM; variances and components from its Gram matrix, all in `dtype`."""
    with trial.timed():
        matrix = _centred(trial, dtype)
        values, vectors = leading(matrix @ matrix.T, trial.k)
        _components = (vectors / np.sqrt(values)).T @ matrix
        return values / (len(matrix) - 1)


def scipy_propack(trial: Trial) -> np.ndarray:
    """The whole array in RAM as float32, loading included."""
    from scipy.sparse.linalg import svds

    with _scipy_on_one_thread(), trial.timed():
        matrix = _centred(trial, "float32")
        start = np.random.default_rng(0).standard_normal(len(matrix), np.float32)
        values = svds(matrix, trial.k, tol=SVDS_TOLERANCE, v0=start, solver="propack", return_singular_vectors="vh")[1]
        return np.sort(values)[::-1] ** 2 / (len(matrix) - 1)


def numpy_subspace(trial: Trial, megabytes: float = 128) -> np.ndarray:
    """Streamed, with float32 products, until it has the residual that streampca promises."""
    with trial.timed():
        variances, _, passes = subspace_iteration(
            trial.open(),
            trial.k,
            width=2 * trial.k + 10,
            rows=batch_rows(trial, megabytes),
            dtype=np.float32,
            residual=RESIDUAL,
        )
    trial.note = f"{passes} passes"
    return variances


def intelex_incremental(trial: Trial, megabytes: float = 128) -> np.ndarray:
    from sklearnex.preview.decomposition import IncrementalPCA

    with trial.timed():
        pca = IncrementalPCA(trial.k, copy=False)
        for batch in batches(trial.open(), batch_rows(trial, megabytes), trial.k):
            pca.partial_fit(batch.astype(np.float64))
        return pca.explained_variance_


def sklearn_incremental(trial: Trial, rows: int) -> np.ndarray:
    from sklearn.decomposition import IncrementalPCA

    with trial.timed():
        pca = IncrementalPCA(trial.k, copy=False)
        for batch in batches(trial.open(), rows, trial.k):
            pca.partial_fit(batch.astype(np.float32, copy=False))
        return pca.explained_variance_


def sklearn_partial_fit(trial: Trial, batch: int) -> np.ndarray:
    from sklearn.decomposition import IncrementalPCA

    values, pca = trial.open(), IncrementalPCA(trial.k)
    with threadpool_limits(1), trial.timed():
        pca.partial_fit(values[: trial.k])  # it refuses a first batch of fewer than k rows
        for start in range(trial.k, len(values), batch):
            pca.partial_fit(values[start : start + batch])
        return pca.explained_variance_


def sklearn_pca(trial: Trial, solver: str = "auto") -> np.ndarray:
    """Loading included."""
    from sklearn.decomposition import PCA

    pca = PCA(trial.k, svd_solver=solver, tol=SVDS_TOLERANCE, copy=False, random_state=0)
    # The randomized solver's factorizations are large enough to gain from SciPy's threads.
    with _scipy_on_one_thread() if solver == "arpack" else nullcontext(), trial.timed():
        return pca.fit(_whole(trial, "float32")).explained_variance_


def sklearn_in_memory(trial: Trial, repeat: int = 1) -> np.ndarray:
    from sklearn.decomposition import PCA

    values = trial.open()
    for _ in range(repeat):
        with trial.timed():
            variances = PCA(trial.k, random_state=0).fit(values).explained_variance_
    return variances


def dask_covariance(trial: Trial, megabytes: float = 32) -> np.ndarray:
    """One pass in float64: a task for each block's products, and a tree to sum them."""
    import dask
    import dask.array

    with threadpool_limits(1), trial.timed():
        array = _dask_array(trial, megabytes)
        n, d = array.shape
        centred = array - trial.open()[:1024].mean(0, dtype=np.float64)
        # Dask's own `x.T @ x` is a general product, twice the work of NumPy's `syrk`.
        each = centred.map_blocks(lambda x: (x.T @ x)[None], new_axis=2, chunks=(1, d, d), dtype=np.float64)
        total, products = dask.compute(centred.sum(0), each.sum(0))
        return leading((products - np.outer(total, total / n)) / (n - 1), trial.k)[0]


def dask_ml_pca(trial: Trial, megabytes: float = 16) -> np.ndarray:
    """Its exact solver, in the float32 that the data comes in. The default solver is approximate."""
    from dask_ml.decomposition import PCA

    with threadpool_limits(1), trial.timed():
        array = _dask_array(trial, megabytes).astype(np.float32)
        return PCA(trial.k, svd_solver="full").fit(array).explained_variance_


def _scipy_on_one_thread() -> AbstractContextManager[Any]:
    """SciPy's wheel has its own BLAS, whose idle threads take cores from NumPy's, which make the large products."""
    libraries = ThreadpoolController()
    own = [library.filepath for library in libraries.lib_controllers if "scipy.libs" in library.filepath]
    return libraries.select(filepath=own).limit(limits=1)


def _whole(trial: Trial, dtype: str) -> np.ndarray:
    """All the files as one matrix. What must be joined or converted is copied there in slabs, never held twice."""
    data = trial.data
    if len(data.parts) == 1 and data.dtype == dtype:
        return trial.open()[...].reshape(data.shape[0], -1)
    matrix, start = np.empty((data.shape[0], np.prod(data.shape[1:])), dtype), 0
    for path in trial.paths:
        array = np.load(path, mmap_mode="r") if data.format == "npy" else FORMATS[data.format].open(path)
        for batch in batches(array, batch_rows(trial, 32)):
            matrix[start : start + len(batch)] = batch
            start += len(batch)
    return matrix


def _centred(trial: Trial, dtype: str) -> np.ndarray:
    matrix = _whole(trial, dtype)
    matrix -= matrix.mean(0, dtype=np.float64).astype(dtype)
    return matrix


def _dask_array(trial: Trial, megabytes: float) -> Any:
    import dask.array

    rows = max(batch_rows(trial, megabytes), 8 * trial.data.shape[1])  # a block's d × d result must be small beside it
    return dask.array.from_array(trial.open(), chunks=(rows, -1), name=False)
