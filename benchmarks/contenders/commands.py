"""streampca on the command line. The time and the memory are those of the whole process, start-up included."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.contenders.ours import inputs
from benchmarks.trial import Trial

STREAMPCA = "import runpy; runpy.run_module('streampca', run_name='__main__', alter_sys=True)"
Words = Sequence[object]


def python(trial: Trial, code: str, words: Words = ()) -> None:
    record = trial.scratch / "peak"
    probe = f"import atexit, benchmarks.machine as m; atexit.register(m.record_peak_memory, {str(record)!r})"
    with trial.timed():
        _run(f"{probe}; {code}", words)
    trial.peak = int(record.read_text())


def fit(trial: Trial, flags: Words = (), solver: str = "auto", scores: bool = False) -> np.ndarray:
    model = trial.scratch / "model.zarr"
    outputs = ["--scores", trial.scratch / "scores.zarr"] if scores else []
    python(trial, STREAMPCA, [*_fit_words(trial, inputs(trial), model, solver), *outputs, *flags])
    return _variances(model)


def fit_with_throughput(trial: Trial) -> np.ndarray:
    variances = fit(trial)
    trial.note_throughput()
    return variances


def first_fit(trial: Trial) -> None:
    """The fit that `update` builds on."""
    python(trial, STREAMPCA, _fit_words(trial, inputs(trial)[:-1], trial.scratch / "model.zarr", "auto"))


def transform(trial: Trial, flags: Words = (), solver: str = "auto", suffix: str = ".zarr") -> None:
    model = _model(trial, slice(None), solver, flags)
    python(trial, STREAMPCA, ["transform", model, *inputs(trial), "-o", trial.scratch / f"scores{suffix}", *flags])


def reconstruct(trial: Trial, flags: Words = (), solver: str = "auto", suffix: str = ".zarr") -> None:
    model = _model(trial, slice(None), solver, flags)
    python(trial, STREAMPCA, ["reconstruct", model, *inputs(trial), "-o", trial.scratch / f"out{suffix}", *flags])


def update(trial: Trial, flags: Words = (), solver: str = "auto") -> np.ndarray:
    """Add the last file to a model of the others."""
    model = shutil.copytree(_model(trial, slice(-1), solver, flags), trial.scratch / "model.zarr")
    python(trial, STREAMPCA, ["update", model, *inputs(trial), *flags])
    return _variances(model)


def merge(trial: Trial, flags: Words = (), solver: str = "auto") -> np.ndarray:
    models = [_model(trial, parts, solver, flags) for parts in (slice(-1), slice(-1, None))]
    merged = trial.scratch / "merged.zarr"
    python(trial, STREAMPCA, ["merge", *models, "-o", merged, *flags])
    return _variances(merged)


def report(trial: Trial, flags: Words = (), solver: str = "auto") -> None:
    model, scores = _model(trial, slice(None), solver, flags), trial.scratch / "scores.zarr"
    _run(STREAMPCA, ["transform", model, *inputs(trial), "-o", scores])
    python(trial, STREAMPCA, ["report", model, "--scores", scores, "-o", trial.scratch / "report.html", *flags])


def _run(code: str, words: Words) -> None:
    process = subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr.strip() or f"exit status {process.returncode}")


def _fit_words(trial: Trial, paths: Words, model: Path, solver: str) -> Words:
    options = [word for name, value in trial.data.options().items() for word in (f"--{name}", value)]
    return ["fit", *paths, "-o", model, "-k", trial.k, "--solver", solver, *options]


def _model(trial: Trial, parts: slice, solver: str, flags: Words) -> Path:
    """A model to start from: fitted off the clock, once for the whole case."""
    model = trial.shared / f"{trial.paths[0].parent.name}-{parts.start}-{parts.stop}-{trial.k}-{solver}.zarr"
    if not model.exists():
        _run(STREAMPCA, [*_fit_words(trial, inputs(trial)[parts], model, solver), *flags])
    return model


def _variances(model: Path) -> np.ndarray:
    import zarr

    return zarr.open_array(model / "explained_variance", mode="r")[:]
