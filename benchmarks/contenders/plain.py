"""What a user would write in NumPy for the steps after a fit."""

from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.contenders.peers import batch_rows, batches, leading
from benchmarks.trial import Trial

BATCH_MEGABYTES = 8


def project(trial: Trial, back: bool = False) -> None:
    """Scores to a .npy file; with `back`, the reconstruction."""
    model = _model(trial)
    mean, components = model["mean"], model["components"]
    with trial.timed():
        array, start = trial.open(), 0
        shape = array.shape if back else (array.shape[0], trial.k)
        out = np.lib.format.open_memmap(trial.scratch / "out.npy", "w+", np.float32, shape)
        for batch in batches(array, batch_rows(trial, BATCH_MEGABYTES)):
            scores = (batch - mean) @ components.T
            out[start : start + len(batch)] = scores @ components + mean if back else scores
            start += len(batch)
        out.flush()


def save(trial: Trial) -> None:
    model = _model(trial)
    with trial.timed():
        machine.flush(_write(trial, model))


def load(trial: Trial) -> None:
    path = _write(trial, _model(trial))
    with trial.timed():
        dict(np.load(path))


def merge(trial: Trial) -> None:
    """Add two covariances and solve."""
    products = _model(trial)["products"]
    with trial.timed():
        leading(products + products, trial.k)


def sheet(trial: Trial) -> None:
    """The least that a report could be: a scree plot, four traces and the density of two scores."""
    from matplotlib.figure import Figure

    model = _model(trial)
    scores = (trial.open()[...] - model["mean"]) @ model["components"][:2].T
    with trial.timed():
        figure = Figure()
        scree, traces, density = figure.subplots(1, 3)
        scree.plot(model["variances"])
        traces.plot(model["components"][:4].T)
        density.hist2d(*scores.T, bins=128)
        figure.savefig(trial.scratch / "sheet.png")


def _model(trial: Trial) -> dict[str, np.ndarray]:
    """Arrays of a model's sizes. The first rows will do, since only the time to handle them counts."""
    head = trial.open()[:4096]
    products = np.cov(head, rowvar=False)
    variances, vectors = leading(products, trial.k)
    components = np.ascontiguousarray(vectors.T, np.float32)
    return {"mean": head.mean(0), "components": components, "variances": variances, "products": products}


def _write(trial: Trial, model: dict[str, np.ndarray]) -> Path:
    path = trial.scratch / "model.npz"
    np.savez(path, **model)
    return path
