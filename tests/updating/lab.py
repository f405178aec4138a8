"""Small recordings, and files that grow."""

import os
from pathlib import Path

import h5py
import numpy as np
import tifffile
import zarr
from oracle import assert_exact, variances

import streampca

SOLVERS = ("auto", "covariance", "gram", "krylov", "sketch", "dask-svd")


def recording(rows, features=6, seed=0, dtype=np.float64):
    """With a decaying spectrum, an offset and a drift. `features` may be a shape."""
    rng, size = np.random.default_rng(seed), int(np.prod(features))
    rank = min(size, 400)
    values = rng.standard_normal((rows, rank)) / np.arange(1, rank + 1) @ rng.standard_normal((rank, size))
    values += 100 + np.linspace(0, 1, rows)[:, None]
    return (values * (20 if np.dtype(dtype).kind in "iu" else 1)).astype(dtype).reshape(rows, *np.atleast_1d(features))


def write(path, values, chunk=10):
    """Make or replace a file of the kind that its name says; .bin is raw."""
    path, chunks = Path(path), (chunk, *values.shape[1:])
    before = path.stat().st_mtime_ns if path.exists() else 0
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, chunks=chunks, maxshape=(None, *values.shape[1:]))
    elif path.suffix == ".zarr":
        zarr.create_array(path, data=values, chunks=chunks, overwrite=True)
    else:
        {".npy": np.save, ".tif": tifffile.imwrite, ".bin": lambda path, values: values.tofile(path)}[path.suffix](
            path, values
        )
    if path.stat().st_mtime_ns <= before:  # the filesystem's clock is coarser than a test
        touch(path)
    return str(path)


def append(path, values):
    if path.endswith(".h5"):
        with h5py.File(path, "a") as file:
            file["data"].resize(len(file["data"]) + len(values), axis=0)
            file["data"][-len(values) :] = values
        touch(path)
    elif path.endswith(".zarr"):
        zarr.open_array(path, mode="r+").append(values)
    else:
        with open(path, "ab") as file:
            values.tofile(file)


def touch(path):
    later = os.stat(path).st_mtime_ns + 10**9
    os.utime(path, ns=(later, later))


def write_frames(folder, frames, first=0):
    for number, frame in enumerate(frames, first):
        write(f"{folder}/frame{number}.tif", frame)


def fit(inputs, out="m.zarr", k=3, solver="auto", **options):
    return streampca.fit(streampca.open(inputs, **options), out, n_components=k, solver=solver)


def assert_holds(values, model="m.zarr"):
    """The stored model is that of `values`, each row once."""
    pca = streampca.load(model)
    assert pca.n_samples_seen_ == len(values)
    assert_exact(pca, values.reshape(len(values), -1))


def assert_within_bound(pca, values, weights=None):
    settings = {name: getattr(pca, name) for name in ("center", "standardize", "ddof")}
    spectrum = variances(values, weights=weights, **settings)
    truth = spectrum[: pca.n_components_]
    assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_ + 1e-12 * truth[0])
    np.testing.assert_allclose(pca.explained_variance_ / pca.explained_variance_ratio_, spectrum.sum(), rtol=1e-6)
    np.testing.assert_allclose(pca.mean_, np.average(values.astype(float), axis=0, weights=weights), rtol=1e-10)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
