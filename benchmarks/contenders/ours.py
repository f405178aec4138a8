"""streampca, through its public Python interface."""

from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.data.formats import FORMATS
from benchmarks.trial import Trial


def source(trial: Trial, parts: slice = slice(None)) -> Any:
    import streampca

    return streampca.open(inputs(trial)[parts], **trial.data.options())


def inputs(trial: Trial) -> list[str]:
    return [str(path / FORMATS[trial.data.format].pattern) for path in trial.paths]


def estimator(trial: Trial, **settings: Any) -> Any:
    import scipy.linalg  # noqa: F401 (a tiny warm-up may not reach the eigensolvers that need it)

    import streampca

    return streampca.PCA(trial.k, **settings)


def fit(trial: Trial, **settings: Any) -> np.ndarray:
    pca = estimator(trial, **settings)
    with trial.timed():
        variances = _solved(pca.fit(source(trial)))
    trial.solver, trial.note = pca.solver_, f"{pca.passes_} pass{'es' * (pca.passes_ != 1)}"
    return variances


def fit_from_disk(trial: Trial, **settings: Any) -> np.ndarray:
    """Also notes how much was really read, since a pass that the page cache serves reads nothing."""
    before = machine.bytes_from_disk()
    variances = fit(trial, **settings)
    read = trial.figures["bytes_from_disk"] = machine.bytes_from_disk() - before
    trial.note += f", {read / 1e9:.3g} GB from disk ({read / trial.data.nbytes:.1f} times the data)"
    return variances


def fit_in_memory(trial: Trial, repeat: int = 1) -> np.ndarray:
    values = trial.open()
    for _ in range(repeat):
        pca = estimator(trial)
        with trial.timed():
            variances = _solved(pca.fit(values))
    return variances


def fit_lazy(trial: Trial, labelled: bool) -> np.ndarray:
    """From a Dask array, bare or inside an xarray one."""
    import streampca

    array, pca = as_lazy(trial, labelled), estimator(trial)
    with trial.timed():
        return _solved(pca.fit(streampca.open(array, **trial.data.options())))


def as_lazy(trial: Trial, labelled: bool) -> Any:
    import dask.array

    array = dask.array.from_zarr(trial.open())
    if not labelled:
        return array
    import xarray

    return xarray.DataArray(array, dims=("time", "y", "x"))


def partial_fit(trial: Trial, batch: int) -> np.ndarray:
    values, pca = trial.open(), estimator(trial)
    with trial.timed():
        for start in range(0, len(values), batch):
            pca.partial_fit(values[start : start + batch])
        return _solved(pca)


def transform(trial: Trial, suffix: str) -> None:
    pca = _fitted(trial)
    with trial.timed():
        pca.transform(source(trial), out=trial.scratch / f"scores{suffix}")


def reconstruct(trial: Trial) -> None:
    import streampca

    model = _saved(trial)
    with trial.timed():
        streampca.reconstruct(model, inputs(trial), trial.scratch / "denoised.npy")


def save(trial: Trial) -> None:
    pca = _fitted(trial)
    with trial.timed():
        pca.save(trial.scratch / "model.zarr")


def load(trial: Trial) -> np.ndarray:
    import streampca

    model = _saved(trial)
    with trial.timed():
        return _solved(streampca.load(model))


def update(trial: Trial) -> np.ndarray:
    """Add the last file to a model of the others."""
    import streampca

    model = _saved(trial, slice(-1))
    with trial.timed():
        streampca.update(model, inputs(trial))
    return _solved(streampca.load(model))


def fit_and_save(trial: Trial) -> None:
    """The first fit that `update` builds on."""
    with trial.timed():
        _saved(trial, slice(-1))


def merge(trial: Trial) -> np.ndarray:
    first, second = _fitted(trial, slice(1)), _fitted(trial, slice(1, None))
    with trial.timed():
        return _solved(first.merge(second))


def report(trial: Trial) -> None:
    import streampca

    model, scores = _saved(trial), trial.scratch / "scores.zarr"
    streampca.load(model).transform(source(trial), out=scores)
    with trial.timed():
        streampca.report(model, trial.scratch / "report.html", scores=scores)


def _solved(pca: Any) -> np.ndarray:
    """Reads the results, since a lazy solve is part of the work."""
    _ = pca.components_
    return np.asarray(pca.explained_variance_)


def _fitted(trial: Trial, parts: slice = slice(None)) -> Any:
    pca = estimator(trial).fit(source(trial, parts))
    _solved(pca)
    return pca


def _saved(trial: Trial, parts: slice = slice(None)) -> str:
    path = str(trial.scratch / "model.zarr")
    _fitted(trial, parts).save(path)
    return path
